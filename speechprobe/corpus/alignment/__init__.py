"""Words and phones in time: the built-in aligner, users' TextGrids, and English pronunciations."""
