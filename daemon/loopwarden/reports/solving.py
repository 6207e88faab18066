"""Records how a loop's latest trouble was solved."""

from datetime import UTC, datetime

from msgspec import Struct

from loopwarden.engine.inbox import Inbox, InboxItem, item_id
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.evidence.text import one_line, quote
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.model.report import Solution
from loopwarden.reports.closing import close, close_if_settled, passed_at
from loopwarden.reports.solutions import Solutions
from loopwarden.reports.stretches import stretches_of

_TEXT_SIZE = 4000
_MOST_FOLLOW_UPS = 20


class Account(Struct, kw_only=True, forbid_unknown_fields=True):
    solution: str
    why: str = ""
    prevention: str = ""
    by: str = ""
    follow_ups: list[str] = []


class Solved(Struct, kw_only=True):
    loop: str
    verdict: Verdict
    solution: Solution
    follow_ups: list[InboxItem]


async def solve(runtime: Runtime, loop: Loop, account: Account) -> Solved:
    """It lifts nothing. Solving one trouble again replaces what was recorded for it."""
    if not account.solution.strip():
        raise BadInput("`solution` is empty: say what fixed it")
    if len(account.follow_ups) > _MOST_FOLLOW_UPS or not all(map(str.strip, account.follow_ups)):
        raise BadInput(f"`follow_ups` takes up to {_MOST_FOLLOW_UPS} texts, none of them empty")
    stretches = stretches_of(loop, await runtime.archive.history(loop.name), runtime.settings.rules)
    stretch = next((each for each in reversed(stretches) if each.troubled), stretches[-1])
    red = stretch.last_red
    solution = Solution(
        id=item_id(loop.name, stretch.records[0].outcome.event if stretch.records else ""),
        loop=loop.name,
        time=datetime.now(UTC),
        text=_kept(account.solution),
        why=_kept(account.why) or None,
        prevention=_kept(account.prevention) or None,
        by=one_line(_kept(account.by), 80) or None,
        confirmed=passed_at(loop, stretch) is not None,
        failure=red.failure() if red else None,
        files=list({path: None for each in stretch.rounds for path in each.files})[:20],
    )
    await close_if_settled(runtime, loop.name)
    await Solutions(runtime).add(solution)
    await close(runtime, loop.name, "a solution was recorded")
    inbox = Inbox(runtime.store)
    items = [await inbox.add(_follow_up(_kept(text), solution)) for text in account.follow_ups]
    return Solved(loop=loop.name, verdict=loop.standing.verdict, solution=solution, follow_ups=items)


def _kept(text: str) -> str:
    return quote(text.strip(), _TEXT_SIZE)


def _follow_up(text: str, solution: Solution) -> InboxItem:
    return InboxItem(
        id=item_id("follow-up", solution.id, text),
        kind="follow-up",
        loop=solution.loop,
        summary=text,
        evidence=[f"Follows from the solution: {one_line(solution.text, 300)}"],
    )
