"""Encoders behind one interface, pooling over time, and the tuned kernels."""
