"""What a git command does to the working tree."""

import re
from typing import Literal

from loopwarden.evidence.shell.syntax import Invocation, names

DELETING = names("-d -D --delete")

_READING = names(
    "status log diff show blame grep ls-files ls-tree ls-remote rev-parse rev-list cat-file describe "
    "shortlog reflog merge-base name-rev check-ignore for-each-ref show-ref diff-tree help version"
)
_LISTING = frozenset(["branch", "tag", "remote", "config", "stash", "worktree"])
_LIST_WORDS = names("list show get-url --list -l --get --contains --merged")
_SWEEPING = names("checkout switch stash pull merge rebase cherry-pick revert reset bisect clean")
_REVISION = re.compile(r"HEAD.*|[0-9a-f]{7,40}")
_FILE = re.compile(r"\.[A-Za-z]\w{0,9}$|/$|^\.$|^\./|\*|file$")


def subcommand(call: Invocation) -> tuple[str, list[str]]:
    verb, *rest = call.arguments or ["version"]
    return verb, rest


def reads(call: Invocation) -> bool:
    verb, rest = subcommand(call)
    if verb not in _LISTING:
        return verb in _READING
    # Under xargs even a deleting command has only options, so those are checked too.
    bare = verb != "stash" and all(word.startswith("-") and word not in DELETING for word in rest)
    return bare or not _LIST_WORDS.isdisjoint(rest)


def sweeps(call: Invocation) -> bool:
    return subcommand(call)[0] in _SWEEPING and not reads(call)


def stash_move(call: Invocation) -> Literal["push", "pop"] | None:
    """Return how the command uses the stash. Stashing certain files does not count, since the rest stays."""
    verb, rest = subcommand(call)
    action = rest[0] if rest and not rest[0].startswith("-") else "push"
    if verb != "stash" or "--" in rest:
        return None
    return "push" if action in ("push", "save") else "pop" if action in ("pop", "apply") else None


def restores(call: Invocation) -> list[str]:
    verb, rest = subcommand(call)
    named = [word for word in rest if not word.startswith("-")]
    if verb == "reset" and "--hard" in rest:
        return ["."]
    if verb == "restore" and ({"--staged", "-S"}.isdisjoint(rest) or {"--worktree", "-W"} & set(rest)):
        paths = [word for word in named if not _REVISION.fullmatch(word)]
    elif verb == "checkout" and "--" in rest:
        paths = rest[rest.index("--") + 1 :]
    elif verb == "checkout" and {"-b", "-B"}.isdisjoint(rest):
        paths = named[1:] if len(named) > 1 and not _FILE.search(named[0]) else [*filter(_FILE.search, named)]
    else:
        return []
    return ["." if path == "." else call.path(path) for path in paths]
