"""The results of `run`, `select` and `compare`, with their tables, figures and page."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["figures", "tables"])
