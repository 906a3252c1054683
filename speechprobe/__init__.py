"""What does each layer of a speech model know, and which layer should I use?

Names are imported on first use, so that ``import speechprobe`` and ``speechprobe --help`` are instant.
"""

import os

import lazy_loader

# ONNX Runtime, which Piper and some metrics load, reports to Microsoft unless this is set before it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.2.0"
