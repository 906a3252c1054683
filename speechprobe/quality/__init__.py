"""The MOS predictor, and how well predictions agree with listeners."""
