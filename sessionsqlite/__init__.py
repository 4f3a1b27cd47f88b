"""OpenClaw's sessions, from legacy JSON and JSONL files into SQLite and back."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
