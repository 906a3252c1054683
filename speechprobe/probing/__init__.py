"""Splits, probes, controls, intervals, similarity and layer selection, on plain arrays and tables."""
