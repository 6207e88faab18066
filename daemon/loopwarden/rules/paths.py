"""Paths as the rules keep and compare them."""

import re
from fnmatch import fnmatchcase

from loopwarden.evidence.text import clip

_PROSE = (".md", ".markdown", ".rst", ".txt", ".adoc", ".org")
_DATA = (".dat", ".bin", ".csv", ".tsv", ".in", ".out", ".log", ".txt", ".db", ".png", ".jpg", ".bmp")
_PLAN = re.compile(
    r"(?i)(?:^|[/_.-])(?:plans?|todos?|notes?|scratchpad|hand-?o(?:ver|ff)|attempts?)(?:[/_.-]|$)"
)
_SCRATCH = re.compile(
    r"(?i)(?:^|/)(?:test_)?(?:repro(?:duce|duction)?|scratch|te?mp)(?:[_-][\w-]*|\d*)\.\w+$"
)


def kept(path: str) -> str:
    return clip(path, 200)


def same_file(spelt: str, path: str) -> bool:
    """A command spells a path from its own folder, so one of the two may be the other's tail."""
    while spelt.startswith("../"):
        spelt = spelt[3:]
    if "*" in spelt:
        return fnmatchcase(path, spelt) or fnmatchcase(path, f"*/{spelt}")
    return kept(spelt) == path or spelt.endswith(f"/{path}") or path.endswith(f"/{spelt}")


def includes(spelt: str, path: str) -> bool:
    """`spelt` is that file, or a folder that holds it."""
    if spelt == "." or same_file(spelt, path) or f"/{spelt}/" in f"/{path}":
        return True
    return any(spelt.endswith(f"/{path[:at]}") for at, letter in enumerate(path) if letter == "/")


def is_prose(path: str) -> bool:
    return path.endswith(_PROSE) and not path.endswith(("requirements.txt", "CMakeLists.txt"))


def is_data(path: str) -> bool:
    return path.lower().endswith(_DATA)


def is_scratch(path: str) -> bool:
    """Its name says that it is thrown away afterwards."""
    return bool(_SCRATCH.search(path))


def is_plan(path: str) -> bool:
    return (is_prose(path) or "." not in path.rpartition("/")[2]) and bool(_PLAN.search(path))
