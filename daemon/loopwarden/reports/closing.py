"""Closes a request to a collaborator once the trouble is over. Only a true pass makes a solution of it."""

from datetime import datetime

from loopwarden.engine.runtime import Runtime
from loopwarden.model.forge_state import head_state
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.model.report import Consultation, Solution
from loopwarden.reports.ledger import OpenQuestions, ledgers
from loopwarden.reports.solutions import Solutions
from loopwarden.reports.stretches import Stretch, stretches_of


def passed_at(loop: Loop, stretch: Stretch) -> datetime | None:
    """A forge's jobs report one by one, and its diff comes later still, so there the rules have the say."""
    if loop.forge and (head_state(loop) != "green" or loop.standing.verdict.severity):
        return None
    return stretch.mended


async def close_if_settled(runtime: Runtime, name: str) -> None:
    ledger = await ledgers(runtime).get(name)
    if ledger is None or ledger.question is None:
        return
    request, question = ledger.consultations[-1], ledger.question
    loop = await runtime.archive.loop(name) or Loop(name=name)
    stretches = stretches_of(loop, await runtime.archive.history(name), runtime.settings.rules)
    own = _asked_about(request, stretches)
    passed = passed_at(loop, own)
    solved = bool(passed and request.answered and passed >= request.answered)
    if passed:
        ending = "the check passed after this answer" if solved else "the check passed without it"
    elif (own is not stretches[-1] and not own.mended) or loop.standing.verdict is Verdict.DONE:
        ending = "the work ended without a pass"
    else:
        return
    if passed and solved and request.answer:
        solution = Solution(
            id=request.id,
            loop=name,
            time=passed,
            text=request.answer,
            by=request.collaborator,
            confirmed=True,
            failure=question.failure,
            files=question.files,
        )
        await Solutions(runtime).add(solution)
    await close(runtime, name, ending, solved=solved, only=request.id)


def _asked_about(request: Consultation, stretches: list[Stretch]) -> Stretch:
    """If the notice has left the history, the oldest stretch that reaches past the request."""
    named = [each for each in stretches if any(line.outcome.notice == request.id for line in each.records)]
    later = [each for each in stretches if each.records and each.records[-1].outcome.time >= request.sent]
    return (named or later or stretches[-1:])[0]


async def close(runtime: Runtime, name: str, ending: str, solved: bool = False, only: str = "") -> None:
    def closed(ledger: OpenQuestions | None) -> OpenQuestions | None:
        if ledger is None or ledger.question is None or only not in ("", ledger.consultations[-1].id):
            return ledger
        last = ledger.consultations[-1]
        last.state, last.ending, last.solved = "closed", ending, solved
        return OpenQuestions(ledger.consultations)

    await ledgers(runtime).update(name, closed)
