"""Shortens and compares the paths that a loop stores."""

from fnmatch import fnmatchcase

from loopwarden.evidence.text import clip
from loopwarden.model.names import folder_name


def shortened(path: str) -> str:
    return clip(path, 200)


def from_the_top(loop: str, path: str) -> str:
    """Make an absolute path in the loop's own folder relative to that folder."""
    home = folder_name(loop) if path.startswith("/") else None
    return path.removeprefix(f"{home.path}/") if home else path


def same_file(spelt: str, path: str) -> bool:
    """A command spells a path from its own folder, so one path may be the tail of the other."""
    while spelt.startswith("../"):
        spelt = spelt[3:]
    if "*" in spelt:
        return fnmatchcase(path, spelt) or fnmatchcase(path, f"*/{spelt}")
    return shortened(spelt) == path or spelt.endswith(f"/{path}") or path.endswith(f"/{spelt}")


def includes(spelt: str, path: str) -> bool:
    """True if ``spelt`` is that file, or a folder that holds it."""
    if spelt == "." or same_file(spelt, path) or f"/{spelt}/" in f"/{path}":
        return True
    return any(spelt.endswith(f"/{path[:at]}") for at, letter in enumerate(path) if letter == "/")
