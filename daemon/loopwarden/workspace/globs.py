"""Patterns in the syntax of ``.gitignore``."""

from collections.abc import Iterable

from pathspec import GitIgnoreSpec


def spec_of(globs: Iterable[str]) -> GitIgnoreSpec:
    """Left to choose, pathspec takes re2 if that is installed, which raises on a name that is not UTF-8."""
    return GitIgnoreSpec.from_lines(globs, backend="simple")
