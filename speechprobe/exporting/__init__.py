"""Predictors with their encoders, for use without speechprobe."""
