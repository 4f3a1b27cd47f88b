"""Recovery worktrees: find an agent run's changes, and merge or keep them safely."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
