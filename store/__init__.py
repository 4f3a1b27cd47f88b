"""One SQLite file set: check it, salvage it, repair it, back it up."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
