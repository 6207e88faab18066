"""The settings: flags win over the environment, which wins over the TOML file."""

from loopwarden.settings.loading import load_settings
from loopwarden.settings.root import Settings

__all__ = ["Settings", "load_settings"]
