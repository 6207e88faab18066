"""Offers an earlier solution as soon as a loop's notice shows that the same failure is back."""

from collections.abc import Sequence
from datetime import UTC, datetime

from loopwarden.engine.consumers import acknowledge, consume
from loopwarden.engine.documents import notice_in
from loopwarden.engine.publish import notice_id, publish_once
from loopwarden.engine.runtime import Runtime
from loopwarden.model.notices import SEEN_BEFORE, Kind, Notice
from loopwarden.model.report import Solution
from loopwarden.reports.solutions import SAME_FAILURE, Solutions, precedents
from loopwarden.reports.stretches import stretches_of
from loopwarden.reports.wording import origin_of, solution_lines
from loopwarden.store.protocol import NOTICES, Entry, Receipt

_GROUP = "solutions"
_TROUBLES = (Kind.FAILURE, Kind.WARN, Kind.STOP, Kind.ESCALATE)


async def offer_solutions(runtime: Runtime) -> None:
    async def handle(entries: Sequence[Entry]) -> None:
        troubles = {}
        for entry in entries:
            if (notice := notice_in(entry)) and notice.kind in _TROUBLES:
                troubles[notice.loop] = entry.arrived
        solutions = await Solutions(runtime).all() if troubles else []
        for name, arrived in troubles.items():
            if earlier := [each for each in solutions if each.time.timestamp() <= arrived]:
                await _offer(runtime, name, earlier)
        await acknowledge(runtime.store, [Receipt(NOTICES, _GROUP, entry.id) for entry in entries])

    await consume(runtime.store, NOTICES, _GROUP, runtime.site, handle)


async def _offer(runtime: Runtime, name: str, solutions: list[Solution]) -> None:
    """A mere likeness is left to the package: it is not worth an interruption."""
    loop = await runtime.archive.loop(name)
    if loop is None or loop.failure is None:
        return
    stretch = stretches_of(loop, await runtime.archive.history(name), runtime.settings.rules)[-1]
    if (red := stretch.last_red) is None:
        return
    began = stretch.rounds[0].started
    earlier = [each for each in solutions if each.loop != name or each.time < began]
    found = precedents(earlier, name, red.failure())
    if not found or found[0].likeness != SAME_FAILURE:
        return
    solution = found[0].solution
    # A trimmed history moves the stretch's start, so the day stands for it.
    occasion = f"{SEEN_BEFORE}\n{name}\n{solution.id}\n{began:%F}"
    notice = Notice(
        id=notice_id(occasion),
        time=datetime.now(UTC),
        loop=name,
        kind=Kind.FEEDBACK,
        rule=SEEN_BEFORE,
        summary=f"this failure was solved before ({origin_of(solution)})",
        evidence=[solution_lines(solution)],
        next="See whether the same cause is back before you try anything else.",
        branch=loop.branch,
        sha=loop.head,
        url=loop.url,
    )
    await publish_once(runtime.store, notice, runtime.settings.retention.loops)
