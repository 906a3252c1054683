"""The statistics that compare TTS and restoration systems."""
