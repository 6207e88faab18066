"""One start of a card, which drives its runs and puts its questions to a person."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopwarden.cards.files import Approvals, CardFile
from loopwarden.cards.state import (
    ANSWER,
    CardQuestion,
    CardState,
    Counters,
    PlanInputs,
    RunEntry,
    Wake,
    WakeQueue,
    write_json,
)
from loopwarden.client import Client
from loopwarden.driver.daemon_api import close_run, loop_status, with_retries
from loopwarden.driver.drive import drive
from loopwarden.driver.model import (
    RUN_EXIT_CODES,
    ApprovalAnswer,
    Candidate,
    Listener,
    Note,
    Progress,
    RunPlan,
    RunResult,
    RunStarted,
)
from loopwarden.driver.records import Runs, jsonable
from loopwarden.engine.inbox import Answer, InboxItem, escalation_item, item_id
from loopwarden.evidence.diffs import cut_diff
from loopwarden.evidence.noise import plain as without_colour
from loopwarden.evidence.quoting import abridged
from loopwarden.evidence.text import one_line
from loopwarden.model.events import Gate
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.settings import Settings
from loopwarden.settings.section import parse_duration

_POLL_SECONDS = 1.0
_NEXT_WAKE = re.compile(r"^[\s*_`>-]*NEXT-WAKE:[\s*_`]*(\d[\w. ]*?)[*_`. \r]*$", re.MULTILINE | re.IGNORECASE)
_LONGEST_WAIT = 7 * 86400.0


class CardResult(Struct, frozen=True):
    verdict: Verdict
    """The verdict is ``ok`` after a watch card's good run, and when there was nothing to resume."""
    summary: str
    rule: str | None = None
    result: RunResult | None = None
    output: str = ""
    """The output of a failing exit check."""

    @property
    def exit_code(self) -> int:
        return RUN_EXIT_CODES[self.verdict]


NOTHING_TO_RESUME = CardResult(Verdict.OK, "there is nothing to carry on")


def still_waiting(question: CardQuestion) -> CardResult:
    return CardResult(Verdict.ESCALATE, f"it still waits for a person: {question.asked.summary}")


def _can_go_on(status: LoopStatus) -> bool:
    """True if the halt was lifted, and the run has an iteration left or was cleaned up."""
    if status.verdict.halts or not (status.run and status.contract):
        return not status.verdict.halts
    return bool(status.contract.met) or status.run.state == "closed" or status.run.used < status.contract.max


@dataclass(frozen=True, kw_only=True)
class CardRun:
    """Drives the runs of one start, saves the card's state, and puts questions to a person."""

    file: CardFile
    state: CardState
    settings: Settings
    client: Client
    wake: Wake | None
    listen: Listener

    @property
    def runs(self) -> Runs:
        return Runs(self.settings.state_dir)

    @property
    def only_resumes(self) -> bool:
        return self.wake is not None and self.wake.cause == ANSWER

    def save(self) -> None:
        write_json(self.file.state_file, self.state)

    def require_approval(self) -> None:
        """Called before each piece of work, so changing or revoking the card ends a long list."""
        Approvals(self.settings.state_dir).require(self.file.path)

    async def drive(self, plan: RunPlan) -> RunResult:
        approve = self._ask_for_approval if self.file.card.verification.person else None

        def listen(progress: Progress) -> None:
            if isinstance(progress, RunStarted) and not plan.work_item:
                self.state.loop = progress.loop
                self.save()
            self.listen(progress)

        result = await drive(plan, self.settings, client=self.client, listen=listen, approve=approve)
        last = result.checkpoints[-1]
        self.obey_next_wake(f"{last.verified.output}\n{last.agent_said}")
        return result

    async def entry_for(self, result: RunResult, item: str | None = None) -> RunEntry:
        names = ("run", "verdict", "rule", "summary", "best", "report")
        fields = {name: getattr(result, name) for name in names}
        spent, gate = await self.spent_by(result.loop), await self.gate_of(result)
        return RunEntry.of(result.checkpoints, spent, item=item, gate=gate, **fields)

    def obey_next_wake(self, output: str) -> None:
        """Schedules a self-paced card by the last ``NEXT-WAKE:`` line of the output."""
        waits = _NEXT_WAKE.findall(without_colour(output))
        if waits and self.file.card.trigger.kind == "self-paced":
            with contextlib.suppress(ValueError):
                self.set_due(time.time() + min(max(parse_duration(waits[-1]), 1.0), _LONGEST_WAIT))

    def set_due(self, due: float) -> None:
        WakeQueue(Approvals(self.settings.state_dir).folder(self.file.path)).set_due(due)

    async def status(self, loop: str) -> LoopStatus:
        return await with_retries(lambda: loop_status(self.client, loop))

    async def spent_by(self, loop: str) -> Counters:
        return msgspec.convert(await with_retries(lambda: self.client.spent(loop)), Counters)

    async def gate_of(self, result: RunResult) -> Gate | None:
        return (await self.status(result.loop)).gate if result.rule == "gate" else None

    async def emit(self, loop: str, **fields: object) -> None:
        event = {"loop": loop, "source": "driver", "actor": f"card:{self.file.card.name}", **fields}
        await with_retries(lambda: self.client.emit([event]))

    async def release(self, result: RunResult, reason: str) -> None:
        """Lifts the halt of a try that another has replaced, so it stops calling for a person."""
        if result.verdict.halts:
            await self.emit(result.loop, type="resume", id=f"{result.run}:aside", reason=reason)
        await self.close(result.loop, reason)

    async def close(self, loop: str, reason: str) -> None:
        await with_retries(lambda: close_run(self.client, loop, reason))

    async def give_up(self, reason: str, questions: Iterable[CardQuestion] = ()) -> None:
        """Closes the runs of these set-aside questions, and the latest run if nothing can take it up."""
        state = self.state
        for question in list(questions):
            await self._withdraw(question.asked)
            await self.close(question.asked.loop, reason)
            state.set_aside.remove(question)
        kept = {each.asked.loop for each in (*state.questions, *state.set_aside) if each.item is None}
        if state.loop and state.loop not in kept:
            await self.close(state.loop, reason)
        state.loop = None

    async def ask(self, question: CardQuestion) -> None:
        """Saves the question first. Each later start puts it in the inbox again until it has an answer."""
        asked, status = question.asked, await self.status(question.asked.loop)
        if status.contract and status.contract.work_item:
            # The daemon has said nothing of the item's tries, and announces the halt only now.
            words = {
                "summary": one_line(asked.summary, 800),
                "command": f"loopwarden inbox {asked.actions[0]} {asked.id}",
            }
            await self.emit(asked.loop, type="handover", id=f"handover:{asked.id}", **words)
            asked.report = (await self.status(asked.loop)).report
        asked.gate, state = question.gate, self.state
        state.set_aside = [
            each for each in state.set_aside if each.item is None or each.item != question.item
        ]
        if asked.kind == "stopped":
            state.put_aside(question)
        else:
            state.questions.append(question)
        self.save()
        await self._answer_to(asked)

    async def escalate(self, loop: str, attempt: PlanInputs | None = None) -> CardResult:
        """Asks about a halted loop. A stop holds nothing up, so the card's next start begins a new run."""
        status = await self.status(loop)
        occasion = status.run.occasion if status.run else None
        asked = escalation_item(item_id(loop, status.since.timestamp(), occasion, self.file.key), status)
        if attempt is None and asked.kind == "stopped":  # A pass cannot be set aside.
            asked.kind = "escalation"
        asked.summary = f"{self.file.card.name}: {asked.summary}"
        if status.rule == "on-success":
            asked.actions = ["retry", "dismiss"]
        # The inbox already lists the escalation, and a person may have noted its id.
        for listed in await with_retries(self.client.inbox):
            if listed["loop"] == loop and listed["kind"] == asked.kind:
                asked.id = listed["id"]
        await self.ask(CardQuestion(asked=asked, rule=status.rule, attempt=attempt, gate=status.gate))
        return CardResult(Verdict.ESCALATE, status.summary, status.rule)

    async def take_answers(self) -> AsyncIterator[tuple[CardQuestion, Answer]]:
        """Takes each answered question off the state as it is yielded, so a crash loses no later one."""
        state, answered = self.state, []
        for question in state.set_aside:
            if (answer := await self._answer_to(question.asked)) and answer.action != "dismiss":
                answered.append((question, answer))
        for question in state.questions:
            asked = question.asked
            answer = await self._answer_to(asked)
            about_a_loop = asked.kind in ("escalation", "gate") and question.item is None
            if not answer and about_a_loop and _can_go_on(status := await self.status(asked.loop)):
                await self._withdraw(asked)
                answer = Answer(action="resume", reason=status.run.note if status.run else "")
            if answer:
                answered.append((question, answer))
        for question, answer in answered:
            (state.questions if question in state.questions else state.set_aside).remove(question)
            if answer.action == "dismiss" and (question.attempt or question.item is not None):
                state.put_aside(replace(question, asked=replace(question.asked, answer=answer)))
            yield question, answer

    async def adopt_new_version(self) -> None:
        """A newly approved text settles the questions that held up the whole card, and starts afresh."""
        state, reason = self.state, "a new version of the card was approved"
        if state.digest == self.file.digest:
            return
        for question in [each for each in state.questions if each.item is None]:
            await self._withdraw(question.asked)
            if (await self.status(question.asked.loop)).verdict.halts:
                await self.emit(question.asked.loop, type="resume", reason=reason)
            await self.close(question.asked.loop, reason)
            state.questions.remove(question)
        await self.give_up(reason, (each for each in state.set_aside if each.item is None))
        state.digest, state.attempt = self.file.digest, None

    async def _withdraw(self, asked: InboxItem) -> None:
        await with_retries(lambda: self.client.withdraw_from_inbox(asked.id))

    async def _answer_to(self, asked: InboxItem) -> Answer | None:
        """Adds the item to the inbox if it is not there yet, and returns its answer if it has one."""
        item = jsonable(asked) | {"owner": self.file.key}
        return msgspec.convert(await with_retries(lambda: self.client.add_to_inbox(item)), InboxItem).answer

    async def _ask_for_approval(self, candidate: Candidate) -> ApprovalAnswer:
        asked = InboxItem(
            id=item_id(candidate.run, candidate.iteration, candidate.diff),
            kind="approval",
            loop=candidate.loop,
            summary=f"{self.file.card.name}: a change passes every check, and waits for your approval",
            evidence=[cut_diff(candidate.diff, 20_000), abridged(candidate.output, 2000)],
            actions=["approve", "retry", "dismiss"],
        )
        self.listen(Note(f"waiting for a person: loopwarden inbox show {asked.id}"))
        while not (answer := await self._answer_to(asked)):
            await asyncio.sleep(_POLL_SECONDS)
        return ApprovalAnswer(answer.action == "approve", answer.reason)
