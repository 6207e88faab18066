"""One start of a card: its state, its line to the daemon and to the person, and the runs that it makes."""

import asyncio
import contextlib
import re
import time
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from loopwarden.cards.approvals import Approvals
from loopwarden.cards.documents import write_json
from loopwarden.cards.reading import CardFile
from loopwarden.cards.state import CardQuestion, CardState, Counters, PlanInputs, RunEntry
from loopwarden.cards.wakes import ANSWER, Wake, Wakes
from loopwarden.client import Client
from loopwarden.driver.daemon_api import with_retries
from loopwarden.driver.drive import drive
from loopwarden.driver.model import ApprovalAnswer, Candidate, Listener, Note, RunPlan, RunResult
from loopwarden.driver.records import Runs, jsonable
from loopwarden.engine.inbox import Action, Answer, InboxItem, item_id
from loopwarden.evidence.diffs import cut_diff
from loopwarden.evidence.noise import plain as without_colour
from loopwarden.evidence.quoting import abridged
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.settings import Settings
from loopwarden.settings.section import parse_duration

_ASKING_SECONDS = 1.0
_NEXT_WAKE = re.compile(r"^[\s*_`>-]*NEXT-WAKE:[\s*_`]*(\d[\w. ]*?)[*_`. \r]*$", re.MULTILINE | re.IGNORECASE)
_LONGEST_WAIT = 7 * 86400.0


class Ending(Struct, frozen=True):
    verdict: Verdict
    """``ok`` after a watch card's good run, and when there was nothing to carry on."""
    summary: str
    rule: str | None = None
    result: RunResult | None = None
    output: str = ""
    """Of an exit check that fails."""

    @property
    def exit_code(self) -> int:
        return {Verdict.STOP: 2, Verdict.ESCALATE: 3}.get(self.verdict, 0)


NOTHING_TO_CARRY_ON = Ending(Verdict.OK, "there is nothing to carry on")


def still_waiting(question: CardQuestion) -> Ending:
    return Ending(Verdict.ESCALATE, f"it still waits for a person: {question.asked.summary}")


@dataclass(frozen=True, kw_only=True)
class CardRun:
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
    def only_carries_on(self) -> bool:
        return self.wake is not None and self.wake.cause == ANSWER

    def save(self) -> None:
        write_json(self.file.state_file, self.state)

    def say(self, text: str) -> None:
        self.listen(Note(text))

    def require_approval(self) -> None:
        """Asked before each piece of work, so that changing or revoking the card ends a long list."""
        Approvals(self.settings.state_dir).require(self.file.path)

    async def drive(self, plan: RunPlan) -> RunResult:
        approve = self._ask_a_person if self.file.card.verification.person else None
        result = await drive(plan, self.settings, client=self.client, listen=self.listen, approve=approve)
        last = result.checkpoints[-1]
        self.heed_pace(f"{last.verified.output}\n{last.agent_said}")
        return result

    async def spent_by(self, loop: str) -> Counters:
        return msgspec.convert(await with_retries(lambda: self.client.get("/v1/spent", loop=loop)), Counters)

    async def entry_for(self, result: RunResult, item: str | None = None) -> RunEntry:
        spent = await self.spent_by(result.loop)
        spent.iterations = result.iterations
        spent.seconds = round(sum(each.seconds for each in result.checkpoints), 1)
        return RunEntry(
            run=result.run,
            item=item,
            verdict=result.verdict,
            rule=result.rule,
            summary=result.summary,
            spent=spent,
            best=result.best,
            rules=[each.rule for each in result.checkpoints if each.rule],
            failing=[each.verified.failing[:20] for each in result.checkpoints[1:]],
            report=result.report,
        )

    def heed_pace(self, said: str) -> None:
        if self.file.card.trigger.kind == "self-paced" and (
            named := _NEXT_WAKE.findall(without_colour(said))
        ):
            with contextlib.suppress(ValueError):
                self.pace(time.time() + min(max(parse_duration(named[-1]), 1.0), _LONGEST_WAIT))

    def pace(self, due: float) -> None:
        Wakes(Approvals(self.settings.state_dir).folder(self.file.path)).pace(due)

    async def standing(self, loop: str) -> LoopStatus:
        return msgspec.convert(
            await with_retries(lambda: self.client.get("/v1/check", loop=loop)), LoopStatus
        )

    async def emit(self, loop: str, **fields: object) -> None:
        event = {"loop": loop, "source": "driver", "actor": f"card:{self.file.card.name}", **fields}
        await with_retries(lambda: self.client.emit([event]))

    async def put_aside(self, result: RunResult, reason: str) -> None:
        """A try that another has replaced must not keep calling for a person."""
        if result.verdict.halts:
            await self.emit(result.loop, type="resume", id=f"{result.run}:aside", reason=reason)

    async def ask(self, question: CardQuestion) -> None:
        """It is in the state file first, and is put again at each start until it has its answer."""
        self.state.questions.append(question)
        self.save()
        await self._put(question.asked)

    async def escalate(self, loop: str, attempt: PlanInputs | None = None) -> Ending:
        standing = await self.standing(loop)
        first: Action = "extend" if standing.rule == "max-iterations" else "resume"
        asked = InboxItem(
            id=item_id(loop, standing.since.timestamp(), self.file.key),
            kind="gate" if standing.rule == "gate" else "escalation",
            loop=loop,
            summary=f"{self.file.card.name}: {standing.summary}",
            actions=["approve", first, "dismiss"] if standing.rule == "gate" else [first, "dismiss"],
            report=standing.report,
            max=standing.contract.max if standing.contract else None,
        )
        for waiting in (await with_retries(lambda: self.client.get("/v1/inbox")))["items"]:
            if waiting["loop"] == loop and waiting["kind"] == asked.kind:
                asked.id, asked.evidence = waiting["id"], waiting["evidence"]
        await self.ask(CardQuestion(asked=asked, rule=standing.rule, attempt=attempt))
        return Ending(Verdict.ESCALATE, standing.summary, standing.rule)

    async def answers(self) -> list[tuple[CardQuestion, Answer]]:
        """The questions that are settled. The caller takes each off the state as it acts on it."""
        settled = []
        for question in self.state.questions:
            asked = question.asked
            answer = (await self._put(asked)).answer
            of_a_loop = asked.kind in ("escalation", "gate") and question.item is None
            if not answer and of_a_loop and not (await self.standing(asked.loop)).verdict.halts:
                await self.withdraw(asked)
                answer = Answer(action="resume", reason="it was lifted outside the inbox")
            if answer:
                settled.append((question, answer))
        return settled

    async def begin_version(self) -> None:
        """A newly approved text is the answer to what held up the whole card, and starts its work anew."""
        state = self.state
        if state.digest == self.file.digest:
            return
        for question in [each for each in state.questions if each.item is None]:
            await self.withdraw(question.asked)
            if (await self.standing(question.asked.loop)).verdict.halts:
                await self.emit(
                    question.asked.loop, type="resume", reason="a new version of the card was approved"
                )
            state.questions.remove(question)
        state.digest, state.attempt = self.file.digest, None

    async def withdraw(self, asked: InboxItem) -> None:
        await with_retries(lambda: self.client.post(f"/v1/inbox/{asked.id}/withdraw"))

    async def _put(self, asked: InboxItem) -> InboxItem:
        body: dict[str, Any] = jsonable(asked) | {"owner": self.file.key}
        return msgspec.convert(await with_retries(lambda: self.client.post("/v1/inbox", body)), InboxItem)

    async def _ask_a_person(self, candidate: Candidate) -> ApprovalAnswer:
        asked = InboxItem(
            id=item_id(candidate.run, candidate.iteration, candidate.diff),
            kind="approval",
            loop=candidate.loop,
            summary=f"{self.file.card.name}: a change passes every check, and waits for your approval",
            evidence=[cut_diff(candidate.diff, 20_000), abridged(candidate.output, 2000)],
            actions=["approve", "retry", "dismiss"],
        )
        self.say(f"waiting for a person: loopwarden inbox show {asked.id}")
        while not (answer := (await self._put(asked)).answer):
            await asyncio.sleep(_ASKING_SECONDS)
        return ApprovalAnswer(answer.action == "approve", answer.reason)
