"""MOS prediction from the layers of any encoder."""
