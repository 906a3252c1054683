"""Jobs, cached steps, workers and the run record. Nothing here knows about speech."""
