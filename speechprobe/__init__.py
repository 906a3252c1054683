"""What does each layer of a speech model know, and which layer should I use?

Names are imported on first use, so that ``import speechprobe`` and ``speechprobe --help`` are instant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.2.0"
