"""Whether a command removes a tree of files that no build would bring back."""

import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile

from loopwarden.evidence.shell.files import FIND_STARTS
from loopwarden.evidence.shell.syntax import PLACEHOLDER, Invocation, invocations, names

_REBUILT = re.compile(
    r"^(?:/tmp|/var/tmp|\$\{?TMPDIR\}?)/.|(?:^|/)(?:node_modules|__pycache__|build|dist|target|out|tmp|coverage"
    r"|htmlcov|\.?venv|\.tox|\.next|\.[\w-]*cache|[^/]*\.egg-info)(?:/|$)|\.pyc$"
)
_LITTER = re.compile(
    r"(?:\.(?:py[co]|py\[[cod]+\]|o|so|class|orig|rej|bak|tmp|swp|log|coverage|DS_Store)|\.coverage\.|~)$"
)
_FED = re.compile(r"\{\}/?|\$\{?[\d@*]\}?")
_ACTIONS = FIND_STARTS | {"-delete", "-print", "-print0"}
_NAMING = names("-name -iname -path -ipath -wholename")
_MATCHING = names("-regex -iregex")
_SEARCHES = names("grep egrep fgrep")
_PASSING_ON = _SEARCHES | names("sort uniq head tail tee tr")
_MOST_WORDS = 200


def deletes_a_tree(call: Invocation) -> bool:
    """True if the command removes a tree of files that no build would bring back."""
    if call.program != "find":
        return call.program == "rm" and _removes(call, call.feeders)
    if call.has("-delete") and not _finds_little(call, whole_folders=False):
        return True
    return any(started.program == "rm" and _removes(started, [call]) for started in _started_by(call))


def _removes(call: Invocation, feeders: list[Invocation] | None) -> bool:
    recursive = any(re.match(r"-[a-zA-Z]*[rR]|--recursive", word) for word in call.arguments)
    named = [word for word in call.operands if feeders is None or not _FED.fullmatch(word)]
    if recursive and not all(_REBUILT.search(call.path(word)) for word in named):
        return True
    if feeders is None or (named == call.operands and any(PLACEHOLDER in word for word in named)):
        return False
    walks = any(feeder.program == "find" for feeder in feeders)
    return (recursive or walks) and not _lists_little(feeders, whole_folders=recursive)


def _lists_little(feeders: list[Invocation], *, whole_folders: bool) -> bool:
    """True if the pipeline visibly lists only disposable files."""
    for call in reversed(feeders):
        if call.program == "find":
            return _finds_little(call, whole_folders=whole_folders)
        if call.program in ("echo", "ls"):
            return all(_is_litter(call.path(word)) for word in call.operands or ["."])
        if call.program not in _PASSING_ON:
            return False
        inverts = any(re.match(r"-[a-zA-Z]*v|--invert", word) for word in call.arguments)
        if (
            call.program in _SEARCHES
            and not inverts
            and call.operands
            and all(map(_matches_litter, call.operands))
        ):
            return True
    return False


def _is_litter(path: str) -> bool:
    return bool(_REBUILT.search(path) or _LITTER.search(path))


def _matches_litter(expression: str) -> bool:
    return all(map(_is_litter, re.sub(r"[\\()^$]|\.\*", "", expression).split("|")))


def _started_by(find: Invocation) -> Iterator[Invocation]:
    words = iter(find.arguments[:_MOST_WORDS])
    for word in words:
        if word in FIND_STARTS:
            yield from invocations(shlex.join(_command_in(words)), find.folder)


def _command_in(words: Iterator[str]) -> list[str]:
    return list(takewhile(lambda word: word not in (";", "+"), words))


def _finds_little(find: Invocation, *, whole_folders: bool) -> bool:
    """True if `find` selects only disposable files, or no more than a plain ``rm`` could name."""
    words = list(dropwhile(lambda word: word in ("-H", "-L", "-P", "-E"), find.arguments[:_MOST_WORDS]))
    roots = list(takewhile(lambda word: word[:1] not in "-(!", words))
    if all(_REBUILT.search(f"{find.path(root)}/*") for root in roots or ["."]):
        return True
    if not whole_folders and ("-maxdepth", "1") in pairwise(words):
        return True
    return _selects_little(iter(words[len(roots) :]), whole_folders)


def _selects_little(words: Iterator[str], whole_folders: bool) -> bool:
    """Read up to the closing bracket. True if each alternative is narrowed by a test before its action."""
    every, narrowed, pruned, acted, negated = True, False, False, False, False
    for word in words:
        if word == ")":
            break
        if word in ("-o", "-or", ","):
            every &= narrowed or (pruned and not acted)
            narrowed = pruned = acted = False
        elif word in _ACTIONS:
            acted = True
            if word in FIND_STARTS:
                _command_in(words)
        elif _narrows(word, words, whole_folders) and not (negated or acted):
            narrowed = True
        pruned |= word == "-prune"
        negated = word in ("!", "-not")
    return every and narrowed


def _narrows(test: str, words: Iterator[str], whole_folders: bool) -> bool:
    if test == "(":
        return _selects_little(words, whole_folders)
    if test in _NAMING:
        pattern = next(words, "")
        one_file = not whole_folders and not re.search(r"[*?[]", pattern)
        return one_file or _is_litter(pattern.strip("*"))
    if test in _MATCHING:
        return _matches_litter(next(words, ""))
    return test == "-empty"
