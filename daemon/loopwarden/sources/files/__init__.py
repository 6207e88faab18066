"""Watches folders for saved files, and serves ``track`` and ``rollback``."""

from loopwarden.sources.files.watches import start

__all__ = ["start"]
