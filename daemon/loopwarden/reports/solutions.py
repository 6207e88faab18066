"""Recorded solutions, and which of them fit a failure."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from loopwarden.engine.documents import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.model.report import Precedent, ReportFailure, Solution
from loopwarden.model.triage import Failed

_MOST_KEPT = 1000
_MOST_OFFERED = 3
_MOST_NAMED = 10
_FEWEST_WORDS = 5
_ALIKE = 0.75
SAME_FAILURE = "the same failure"
_LIKENESSES = (SAME_FAILURE, "the same test or diagnostic", "a similar message", "the same file")


class Solutions:
    def __init__(self, runtime: Runtime) -> None:
        self._shelf = Collection(
            runtime.store, "solution", Solution, runtime.settings.escalation.keep_solutions
        )

    async def all(self) -> list[Solution]:
        """The newest first."""
        return sorted((await self._shelf.all()).values(), key=lambda each: each.time, reverse=True)

    async def add(self, solution: Solution) -> None:
        """Every package reads them all, so only as much of the failure is kept as matching needs."""
        if failure := solution.failure:
            named = [Failed(each.id, each.message[:300]) for each in failure.failures[:_MOST_NAMED]]
            solution = replace(solution, failure=replace(failure, failures=named, excerpt=""))
        await self._shelf.put(solution.id, solution)
        for oldest in (await self.all())[_MOST_KEPT:]:
            await self._shelf.put(oldest.id, None)


def precedents(
    solutions: Iterable[Solution], loop: str, failure: ReportFailure | None, files: Iterable[str] = ()
) -> list[Precedent]:
    """The closest first. Files are a sign only where no failure was seen, and only within one loop."""
    found = []
    for solution in solutions:
        if failure and solution.failure:
            signs = [*_signs(failure, solution.failure), False]
        else:
            signs = [False, False, False, solution.loop == loop and not set(solution.files).isdisjoint(files)]
        if any(signs):
            found.append((signs.index(True), not solution.confirmed, solution))
    found.sort(key=lambda each: each[:2])
    return [Precedent(solution, _LIKENESSES[rank]) for rank, _, solution in found[:_MOST_OFFERED]]


def _signs(now: ReportFailure, then: ReportFailure) -> tuple[bool, bool, bool]:
    ids = {each.id for each in now.failures}
    return (
        now.fingerprint is not None and now.fingerprint == then.fingerprint,
        now.tool is not None and now.tool == then.tool and any(each.id in ids for each in then.failures),
        any(_alike(one.message, other.message) for one in now.failures[:5] for other in then.failures[:5]),
    )


def _alike(one: str, other: str) -> bool:
    """A short message, such as ``assert 1 == 2``, is like too many others to say anything."""
    first, second = (set(re.findall(r"[^\W\d]\w+", text.lower())) for text in (one, other))
    return len(first & second) >= max(_FEWEST_WORDS, _ALIKE * len(first | second))
