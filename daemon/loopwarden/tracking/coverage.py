"""Decides whether one run of a check says anything about the failures of another."""

import re

from loopwarden.evidence.runs import kind_of
from loopwarden.model.checks import TrackedCheck
from loopwarden.model.facts import Selection
from loopwarden.model.triage import Triage

_WORDS = re.compile(r"[^\W_]+")
_PARTS = re.compile(r"\w+")
_NODE_ID = re.compile(r"\S+\.py(?:::|$)|\w+(?:\.\w+)*\.test_\w+(?:\.|$)")
_FILLER = frozenset(["py", "js", "ts", "rb", "go", "php", "test", "tests", "spec", "src"])
_SUITE = re.compile(r"\btests?[:_-](?!all\b|ci\b|cov|run\b|verbose\b)([\w:-]+)(?: |$)")


def is_same(one: Selection, other: Selection) -> bool:
    return one.key == other.key and _place(one) == _place(other)


def is_comparable(run: Selection, result: Triage, red: TrackedCheck) -> bool:
    """True unless the two are known to be different tools, different suites or different packages."""
    if _place(run) not in ("", _place(red.selection)) and _place(red.selection):
        return False
    suites = {
        found[1] for each in (run, red.selection) if not each.program and (found := _SUITE.search(each.key))
    }
    if len(suites) > 1:
        return False
    if red.last.stage != "test" and red.tool and red.tool == result.tool:
        return True
    if run.program and red.selection.program and "tests" not in red.failing_kinds:
        return run.program == red.selection.program
    same_tool = None in (result.tool, red.tool) or result.tool == red.tool or red.last.stage != "test"
    # pytest and unittest can run each other's tests, and the number of passes shows whether they did.
    as_many = (result.passed or 0) >= (red.last.passed or 0) + (red.last.failing or 0)
    same_tool |= {result.tool, red.tool} == {"pytest", "unittest"} and as_many
    return same_tool and not set(red.failing_kinds).isdisjoint(run.kinds)


def clears(run: Selection, result: Triage, red: TrackedCheck) -> bool:
    """True if a comparable run shows that nothing of the failure is left."""
    if result.result != "pass" and (red.last.stage == "test" or kind_of(result) != "tests"):
        return False
    if red.last.stage == "build" and kind_of(result) == "tests":
        return "lint" not in red.failing_kinds  # Tests ran, so the code compiles.
    return not set(red.failing_kinds).isdisjoint(run.kinds) and _includes(run, red.selection)


def rerun(run: Selection, result: Triage, red: TrackedCheck) -> list[str]:
    """List the failing tests that a comparable run ran again and reported on."""
    lists_all = (result.failed or 0) <= len(result.failures) and not result.cut_short
    if kind_of(result) != "tests" or red.last.stage != "test" or not _names_tests(red) or not lists_all:
        return []
    if run.partial and not red.selection.partial:
        return []
    scope = red.selection.targets
    wider = bool(scope) and all(_targets(run.targets, target) for target in scope)
    if _place(run) != _place(red.selection) and _place(run):
        run = Selection(key=run.key, targets=run.targets or (_place(run),), filters=run.filters)
    return [
        failing_id
        for failing_id in red.ids
        if (wider or _targets(run.targets, failing_id, *scope[:1] * (len(scope) == 1)))
        and (run.filters == red.selection.filters or _selects(run.filters, failing_id))
    ]


def may_include(run: Selection, result: Triage, red: TrackedCheck) -> bool:
    """True if neither the ids nor the selections tell whether the run included what failed."""
    if red.is_script or run.partial:
        return False
    if "ci" in run.kinds or (red.last.stage == "build" and "build" in run.kinds and red.tool == "go"):
        return True
    if set(red.failing_kinds).isdisjoint(run.kinds) or not (red.reported or is_comparable(run, result, red)):
        return False
    return run.is_whole or not _names_tests(red) or result.result != "pass"


def _names_tests(red: TrackedCheck) -> bool:
    return red.tool is not None and bool(red.ids) and red.ids != [red.tool] and red.last.stage == "test"


def _place(selection: Selection) -> str:
    """Give the last part of the run's folder, which is the same however the folder was reached."""
    return selection.folder.rpartition("/")[2]


def _includes(run: Selection, other: Selection) -> bool:
    if (run.partial and not other.partial) or _place(run) not in ("", _place(other)):
        return False
    targets = not run.targets or (
        other.targets and all(_targets(run.targets, each) for each in other.targets)
    )
    return bool(targets) and run.filters in ((), other.filters)


def _targets(targets: tuple[str, ...], name: str, *more: str) -> bool:
    """Paths and node ids match by whole parts, so ``test_total`` is not ``test_total_with_tax``."""
    if not _NODE_ID.match(name) or any("*" in each for each in targets):
        return _selects(targets, name, *more)
    parts = set(_PARTS.findall(" ".join([name, *more])))
    return not targets or any(_FILLER.union(parts).issuperset(_PARTS.findall(each)) for each in targets)


def _selects(limits: tuple[str, ...], *names: str) -> bool:
    """Runners spell one test as a path, a module or a title, so only the words are compared."""
    known = " ".join(names).lower()
    alternatives = (part for limit in limits for part in re.split(r" or |\|", limit.lower()))
    return not limits or any(
        all(word in known for word in _WORDS.findall(part) if word not in _FILLER) for part in alternatives
    )
