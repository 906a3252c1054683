"""Quality metrics, the MOS predictor, and the comparison of systems."""
