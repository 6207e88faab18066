"""Real saves in watched folders, ``track`` and ``rollback``."""

from loopwarden.sources.files.watches import start

__all__ = ["start"]
