"""Whether one run of a check says anything about the failures of another."""

import re

from loopwarden.model.episode import RedCheck
from loopwarden.model.facts import Selection
from loopwarden.model.triage import Triage

_WORDS = re.compile(r"[^\W_]+")
_FILLER = frozenset(["py", "js", "ts", "rb", "go", "php", "test", "tests", "spec", "src"])


def related(run: Selection, result: Triage, red: RedCheck) -> bool:
    """The same tool, started by an agent both times."""
    if red.reported or not red.formal:
        return False
    if result.tool is not None and result.tool == red.tool:
        return True
    return bool(run.program) and run.program == red.selection.program and red.last.stage != "test"


def covered(run: Selection, red: RedCheck) -> list[str]:
    """Those of the failing ids that `run` ran again."""
    if run.partial and not red.selection.partial:
        return []
    scope = red.selection.targets
    wider = bool(scope) and all(_selects(run.targets, target) for target in scope)
    return [
        failing_id
        for failing_id in red.ids
        if (wider or _selects(run.targets, failing_id, *scope[:1] * (len(scope) == 1)))
        and (run.filters == red.selection.filters or _selects(run.filters, failing_id))
    ]


def _selects(limits: tuple[str, ...], *names: str) -> bool:
    """Runners spell one test as a path, a module or a title, so only the words are compared."""
    known = " ".join(names).lower()
    alternatives = (part for limit in limits for part in re.split(r" or |\|", limit.lower()))
    return not limits or any(
        all(word in known for word in _WORDS.findall(part) if word not in _FILLER) for part in alternatives
    )
