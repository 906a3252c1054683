"""Tables, figures and the HTML report, drawn from saved results."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["figures", "tables"])
