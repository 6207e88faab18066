"""Decides which files a watch ignores: what git ignores, tools' caches, and editors' temporary files."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from loopwarden.text import decode
from loopwarden.workspace import git
from loopwarden.workspace.git import gitignore_spec
from loopwarden.workspace.places import GitDir

CACHES = (
    "node_modules/",
    "__pycache__/",
    ".venv/",
    ".tox/",
    ".nox/",
    ".pytest_cache/",
    ".mypy_cache/",
    ".ruff_cache/",
    ".hypothesis/",
    ".gradle/",
    ".idea/",
    "*.pyc",
    ".coverage",
    "*.bak",
    "*.orig",
    "*.rej",
)
"""These are ignored even without a ``.gitignore``, unless git tracks them."""

_TEMPORARY = re.compile(
    r"""
      \.(git|hg|svn|jj) | \.DS_Store | \.nfs[0-9a-f]+ | \.fuse_hidden.*
    | .*~ | \..*\.sw[a-px] | 4913                       # Vim
    | \.conform\.\d+\..* | \.null-ls_\d+_.*             # Neovim's formatters
    | \.\#.* | \#.*\# | flycheck_.* | .*_flymake\..*    # Emacs
    | ~\$.* | .*\.\w+\.save(\.\d+)?                     # Office, nano
    | .*___jb_(tmp|old|bak)___                          # JetBrains
    | .*\.(tmp|temp|crswap|kate-swp|vsctmp) | \.goutputstream-.* | \.~lock\..*\#
    | .*\.tmp[.-]?[0-9][0-9a-f.-]* | \.tmp\w{6} | sed[A-Za-z0-9]{6}   # editors that save by renaming
    """,
    re.VERBOSE | re.DOTALL,
)


class IgnorePattern(NamedTuple):
    """One line of a ``.gitignore``. Unlike pathspec, and like git, it does not match a match's children."""

    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool
    anchored: bool
    any_depth: bool

    def matches(self, relative: str, is_folder: bool) -> bool:
        parent, _, name = relative.rpartition("/")
        subject = relative if self.anchored else name
        if (self.folders_only and not is_folder) or not self.regex.search(subject):
            return False
        return not (self.anchored and parent and not self.any_depth and self.regex.search(parent))


Layer = tuple[str, list[IgnorePattern]]
"""A folder's path with its trailing slash, and the patterns that apply from there, in reverse order."""


@dataclass(frozen=True, slots=True)
class IgnoreRules:
    """The rules in force in one folder. Paths are absolute, and a folder's ends in a slash."""

    from_settings: tuple[Layer, ...] = ()
    """The watch's ``ignore`` setting, which outranks git."""
    layers: tuple[Layer, ...] = ()
    """The ``.gitignore`` files, innermost first."""
    forced: frozenset[str] = frozenset()
    """Files that git tracks although a pattern matches, and the folders that lead to them."""

    @classmethod
    def for_watch(cls, root: Path, patterns: Iterable[str]) -> "IgnoreRules":
        return cls(_layer(root, patterns), _layer(root, CACHES))

    def in_repository(self, root: Path, folder: GitDir) -> "IgnoreRules":
        """Returns the rules for the top of a worktree, where outer ``.gitignore`` files stop applying."""
        configured = os.fsdecode(git.query(root, "config", "--path", "core.excludesFile") or b"").strip()
        global_file = root / configured if configured else _config_home() / "git/ignore"
        patterns = [*CACHES, *_lines(global_file), *_lines(folder.common / "info/exclude")]
        extra = [f"--exclude={each}" for each in CACHES]
        forced = set()
        tracked_but_ignored = "ls-files", "--cached", "--ignored", "--exclude-standard", *extra, "-z"
        for name in git.query_names(root, *tracked_but_ignored):
            forced.add(str(root / name))
            forced.update(f"{root / parent}/" for parent in Path(name).parents[:-1])
        return IgnoreRules(self.from_settings, _layer(root, patterns), frozenset(forced))

    def inside(self, folder: Path) -> "IgnoreRules":
        """Returns these rules with that folder's ``.gitignore`` added."""
        layer = _layer(folder, _lines(folder / ".gitignore"))
        return replace(self, layers=layer + self.layers) if layer else self

    def ignores(self, path: str, tracked: bool = False) -> bool:
        is_folder, name = path.endswith("/"), path.rstrip("/").rpartition("/")[2]
        if _TEMPORARY.fullmatch(name) and (name.startswith(".") if is_folder else not tracked):
            return True
        if _matches(self.from_settings, path):
            return True
        if tracked or path in self.forced:
            return False
        return _matches(self.layers, path) or self._is_in_an_ignored_folder(path)

    def _is_in_an_ignored_folder(self, path: str) -> bool:
        """An ignored folder is entered only for its tracked files. The others in it stay ignored."""
        while (path := path.rstrip("/").rpartition("/")[0] + "/") in self.forced:
            if _matches(tuple(layer for layer in self.layers if len(layer[0]) < len(path)), path):
                return True
        return False


def _matches(layers: tuple[Layer, ...], path: str) -> bool:
    for folder, patterns in layers:
        relative = path.removeprefix(folder).rstrip("/")
        for pattern in patterns:
            if pattern.matches(relative, path.endswith("/")):
                return pattern.ignores
    return False


def _layer(folder: Path, lines: Iterable[str]) -> tuple[Layer, ...]:
    patterns = [pattern for line in lines if (pattern := _pattern(line))]
    return ((f"{str(folder).rstrip('/')}/", patterns[::-1]),) if patterns else ()


@cache
def _pattern(line: str) -> IgnorePattern | None:
    """Returns None for a comment, and for a malformed line, which git skips too."""
    line = line if line.endswith("\\ ") else line.rstrip()
    glob = f"{line}/*" if line.endswith("/**") else line.removesuffix("/")
    try:
        (parsed,) = gitignore_spec([glob]).patterns
    except (ValueError, re.error):
        return None
    if parsed.include is None or parsed.regex is None:
        return None
    anchored, any_depth = "/" in glob, glob.endswith("/**/*")
    return IgnorePattern(parsed.regex, parsed.include, line.endswith("/"), anchored, any_depth)


def _lines(file: Path) -> list[str]:
    try:
        return decode(file.read_bytes(), "surrogateescape").splitlines() if file.is_file() else []
    except (OSError, UnicodeError):
        return []


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111
