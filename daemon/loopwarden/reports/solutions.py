"""Records how a loop's trouble was solved, and offers that solution when the failure comes back.

A solution comes from ``loopwarden solve``, or from a collaborator's answer that a true pass followed.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from loopwarden.engine.consumers import acknowledge, consume
from loopwarden.engine.documents import Collection, notice_in
from loopwarden.engine.inbox import Inbox, InboxItem, item_id
from loopwarden.engine.publish import notice_id, publish_once
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.evidence.text import one_line, quote
from loopwarden.model.forge_state import head_state
from loopwarden.model.loop import Loop
from loopwarden.model.notices import SEEN_BEFORE, Kind, Notice
from loopwarden.model.outcomes import Verdict
from loopwarden.model.report import Consultation, ConsultationLog, Precedent, ReportFailure, Solution
from loopwarden.model.triage import Failed
from loopwarden.reports.history import Series, read_series
from loopwarden.reports.render import origin_of, solution_lines
from loopwarden.store.protocol import NOTICES, Entry, Receipt

_MOST_STORED = 1000
_MOST_OFFERED = 3
_MOST_FAILING_IDS = 10
_MOST_FOLLOW_UPS = 20
_TEXT_SIZE = 4000
_FEWEST_SHARED_WORDS = 5
_SHARE_OF_WORDS = 0.75
_CONSUMER_GROUP = "solutions"
_TROUBLE_NOTICES = (Kind.FAILURE, Kind.WARN, Kind.STOP, Kind.ESCALATE)
_LIKENESSES = ("the same failure", "the same test or diagnostic", "a similar message", "the same file")


class Solutions:
    def __init__(self, runtime: Runtime) -> None:
        ttl = runtime.settings.escalation.keep_solutions
        self._stored = Collection(runtime.store, "solution", Solution, ttl)

    async def all(self) -> list[Solution]:
        """The newest comes first."""
        return sorted((await self._stored.all()).values(), key=lambda each: each.time, reverse=True)

    async def add(self, solution: Solution) -> None:
        """Every report reads all solutions, so store only as much of the failure as matching needs."""
        if failure := solution.failure:
            named = [Failed(each.id, each.message[:300]) for each in failure.failures[:_MOST_FAILING_IDS]]
            solution = replace(solution, failure=replace(failure, failures=named, excerpt=""))
        await self._stored.put(solution.id, solution)
        for oldest in (await self.all())[_MOST_STORED:]:
            await self._stored.put(oldest.id, None)


class SolveRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    solution: str
    why: str = ""
    prevention: str = ""
    by: str = ""
    follow_ups: list[str] = []


class SolveResult(Struct, kw_only=True):
    loop: str
    verdict: Verdict
    solution: Solution
    follow_ups: list[InboxItem]


async def solve(runtime: Runtime, loop: Loop, request: SolveRequest) -> SolveResult:
    """Record the solution of the loop's latest trouble, in place of any earlier one. No verdict is lifted."""
    if not request.solution.strip():
        raise BadInput("`solution` is empty: say what fixed it")
    if len(request.follow_ups) > _MOST_FOLLOW_UPS or not all(map(str.strip, request.follow_ups)):
        raise BadInput(f"`follow_ups` takes up to {_MOST_FOLLOW_UPS} texts, none of them empty")
    all_series = await read_series(runtime, loop)
    series = next((each for each in reversed(all_series) if each.troubled), all_series[-1])
    failure = series.last_failure
    solution = Solution(
        id=item_id(loop.name, series.records[0].outcome.event if series.records else ""),
        loop=loop.name,
        time=datetime.now(UTC),
        text=_excerpt(request.solution),
        why=_excerpt(request.why) or None,
        prevention=_excerpt(request.prevention) or None,
        by=one_line(_excerpt(request.by), 80) or None,
        confirmed=passed_at(loop, series) is not None,
        failure=failure.failure() if failure else None,
        files=list({path: None for each in series.attempts for path in each.files})[:20],
    )
    await close_if_settled(runtime, loop.name)
    await Solutions(runtime).add(solution)
    await close_consultation(runtime, loop.name, "a solution was recorded")
    inbox = Inbox(runtime.store)
    items = [await inbox.add(_follow_up(_excerpt(text), solution)) for text in request.follow_ups]
    return SolveResult(loop=loop.name, verdict=loop.standing.verdict, solution=solution, follow_ups=items)


def _excerpt(text: str) -> str:
    return quote(text.strip(), _TEXT_SIZE)


def _follow_up(text: str, solution: Solution) -> InboxItem:
    return InboxItem(
        id=item_id("follow-up", solution.id, text),
        kind="follow-up",
        loop=solution.loop,
        summary=text,
        evidence=[f"Follows from the solution: {one_line(solution.text, 300)}"],
    )


def passed_at(loop: Loop, series: Series) -> datetime | None:
    """A forge's jobs report one by one, and the diff comes later still, so the whole head must be green."""
    if loop.forge and (head_state(loop) != "green" or loop.standing.verdict.severity):
        return None
    return series.mended


def consultation_logs(runtime: Runtime) -> Collection[ConsultationLog]:
    return Collection(runtime.store, "consultations", ConsultationLog, runtime.settings.retention.loops)


async def close_if_settled(runtime: Runtime, name: str) -> None:
    """Close the open consultation if its trouble is over. If a true pass followed its answer, store that."""
    log = await consultation_logs(runtime).get(name)
    if log is None or log.question is None:
        return
    consultation, question = log.consultations[-1], log.question
    loop = await runtime.reader.loop(name) or Loop(name=name)
    all_series = await read_series(runtime, loop)
    series = _series_asked_about(consultation, all_series)
    passed = passed_at(loop, series)
    solved = bool(passed and consultation.answered and passed >= consultation.answered)
    if passed:
        ending = "the check passed after this answer" if solved else "the check passed without it"
    elif (series is not all_series[-1] and not series.mended) or loop.standing.verdict is Verdict.DONE:
        ending = "the work ended without a pass"
    else:
        return
    if passed and solved and consultation.answer:
        solution = Solution(
            id=consultation.id,
            loop=name,
            time=passed,
            text=consultation.answer,
            by=consultation.collaborator,
            confirmed=True,
            failure=question.failure,
            files=question.files,
        )
        await Solutions(runtime).add(solution)
    await close_consultation(runtime, name, ending, solved=solved, only=consultation.id)


def _series_asked_about(consultation: Consultation, all_series: list[Series]) -> Series:
    """If the notice has left the history, take the oldest series that lasted until the question was sent."""
    for series in all_series:
        if any(record.outcome.notice == consultation.id for record in series.records):
            return series
    later = (
        each for each in all_series if each.records and each.records[-1].outcome.time >= consultation.sent
    )
    return next(later, all_series[-1])


async def close_consultation(
    runtime: Runtime, name: str, ending: str, solved: bool = False, only: str = ""
) -> None:
    """If ``only`` gives an id, a consultation with any other id stays open."""

    def closed(log: ConsultationLog | None) -> ConsultationLog | None:
        if log is None or log.question is None or only not in ("", log.consultations[-1].id):
            return log
        last = log.consultations[-1]
        last.state, last.ending, last.solved = "closed", ending, solved
        return ConsultationLog(log.consultations)

    await consultation_logs(runtime).update(name, closed)


def precedents(
    solutions: Iterable[Solution], loop: str, failure: ReportFailure | None, files: Iterable[str] = ()
) -> list[Precedent]:
    """The solutions that fit best. Shared files count only within one loop, and where no failure is known."""
    found = []
    for solution in solutions:
        if failure and (earlier := solution.failure):
            matches = [
                _is_same_failure(failure, earlier),
                _shares_an_id(failure, earlier),
                _shares_a_message(failure, earlier),
            ]
        else:
            shares_a_file = solution.loop == loop and not set(solution.files).isdisjoint(files)
            matches = [False, False, False, shares_a_file]
        if any(matches):
            found.append((matches.index(True), not solution.confirmed, solution))
    found.sort(key=lambda each: each[:2])
    return [Precedent(solution, _LIKENESSES[rank]) for rank, _, solution in found[:_MOST_OFFERED]]


def _is_same_failure(now: ReportFailure, earlier: ReportFailure | None) -> bool:
    return earlier is not None and now.fingerprint is not None and now.fingerprint == earlier.fingerprint


def _shares_an_id(now: ReportFailure, earlier: ReportFailure) -> bool:
    shared = {each.id for each in now.failures} & {each.id for each in earlier.failures}
    return now.tool is not None and now.tool == earlier.tool and bool(shared)


def _shares_a_message(now: ReportFailure, earlier: ReportFailure) -> bool:
    """A short message, such as ``assert 1 == 2``, resembles too many others to count."""
    new_messages, old_messages = (
        [set(re.findall(r"[^\W\d]\w+", each.message.lower())) for each in failure.failures[:5]]
        for failure in (now, earlier)
    )
    return any(
        len(new & old) >= max(_FEWEST_SHARED_WORDS, _SHARE_OF_WORDS * len(new | old))
        for new in new_messages
        for old in old_messages
    )


async def offer_solutions(runtime: Runtime) -> None:
    """Follow the notices, and offer a solution as soon as one shows that its failure is back."""

    async def handle(entries: Sequence[Entry]) -> None:
        troubled_at = {}
        for entry in entries:
            if (notice := notice_in(entry)) and notice.kind in _TROUBLE_NOTICES:
                troubled_at[notice.loop] = entry.arrived
        solutions = await Solutions(runtime).all() if troubled_at else []
        for name, arrived in troubled_at.items():
            if earlier := [each for each in solutions if each.time.timestamp() <= arrived]:
                await _offer(runtime, name, earlier)
        await acknowledge(runtime.store, [Receipt(NOTICES, _CONSUMER_GROUP, entry.id) for entry in entries])

    await consume(runtime.store, NOTICES, _CONSUMER_GROUP, runtime.site, handle)


async def _offer(runtime: Runtime, name: str, solutions: list[Solution]) -> None:
    """Only the very same failure is worth a notice. A similar one is left to the report."""
    loop = await runtime.reader.loop(name)
    if loop is None or loop.failure is None:
        return
    series = (await read_series(runtime, loop))[-1]
    if (run := series.last_failure) is None:
        return
    failure, began = run.failure(), series.attempts[0].started
    earlier = [each for each in solutions if each.loop != name or each.time < began]
    found = precedents([each for each in earlier if _is_same_failure(failure, each.failure)], name, failure)
    if not found:
        return
    solution = found[0].solution
    notice = Notice(
        # Trimming the history moves the start of the series, so the id holds only its day.
        id=notice_id(SEEN_BEFORE, name, solution.id, f"{began:%F}"),
        time=datetime.now(UTC),
        loop=name,
        kind=Kind.FEEDBACK,
        rule=SEEN_BEFORE,
        summary=f"this failure was solved before ({origin_of(solution)})",
        evidence=[solution_lines(solution)],
        next="See whether the same cause is back before you try anything else.",
    )
    await publish_feedback(runtime, loop, notice)


async def publish_feedback(runtime: Runtime, loop: Loop, notice: Notice) -> None:
    """Publish the notice once, with the loop's branch, commit and address."""
    notice = replace(notice, branch=loop.branch, sha=loop.head, url=loop.url, owner=loop.owner)
    await publish_once(runtime.store, notice, runtime.settings.retention.loops)
