"""Utterances, the readers of each layout, the audio loader and alignments."""
