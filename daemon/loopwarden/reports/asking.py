"""Asks a collaborator that is a command, and hands its answer to the stuck agent."""

import asyncio
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from loopwarden.engine.publish import notice_id, publish_once
from loopwarden.engine.runtime import Runtime
from loopwarden.evidence.noise import plain
from loopwarden.evidence.quoting import duration
from loopwarden.evidence.text import one_line, quote
from loopwarden.model.loop import Loop
from loopwarden.model.names import folder_name
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.report import Consultation, Report
from loopwarden.reports.closing import close_if_settled
from loopwarden.reports.ledger import OpenQuestion, OpenQuestions, ledgers
from loopwarden.reports.rendering import as_prompt
from loopwarden.workspace.commands import CommandResult, run_command

RULE = "collaborator"

_AT_ONCE = 2
_MOST_STARTS = 2
_MOST_KEPT = 5
_ANSWER_SIZE = 8000
_MOST_BYTES = 4 * 1024 * 1024
_LOOK_EVERY_SECONDS = 60
_FOLDER_PREFIX = "loopwarden-ask-"


class Asker:
    """A request is stored before its command starts, so a restart takes it up again."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settings = runtime.settings.escalation
        self._ledgers = ledgers(runtime)
        self._news = asyncio.Event()
        self._places = asyncio.Semaphore(_AT_ONCE)

    async def consider(self, notice: Notice, package: Report) -> None:
        """Makes a request, if the settings want one and none is under way."""
        chosen, folder = package.collaborator, folder_name(notice.loop)
        if notice.kind not in self._settings.ask_on or chosen.kind != "command":
            return
        if folder and _FOLDER_PREFIX in folder.path:
            return  # a collaborator that gets stuck itself must not call the next
        await close_if_settled(self._runtime, notice.loop)
        question = OpenQuestion(
            site=self._runtime.site,
            prompt=await asyncio.to_thread(as_prompt, package),
            report=notice.report or "",
            fallback=package.fallback.name
            if package.fallback and package.fallback.kind == "command"
            else None,
            failure=package.problem.failure,
            files=list(package.problem.files)[:20],
        )
        request = Consultation(id=notice.id, collaborator=chosen.name, sent=datetime.now(UTC))
        await self._ledgers.update(
            notice.loop, lambda old: _opened(old or OpenQuestions(), request, question, package)
        )
        self._news.set()

    async def run(self) -> None:
        tending: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                self._news.clear()
                for name in [name for name, task in tending.items() if task.done()]:
                    tending.pop(name).result()
                for name, ledger in (await self._ledgers.all()).items():
                    if ledger.question and ledger.question.site == self._runtime.site and name not in tending:
                        tending[name] = asyncio.create_task(self._tend(name))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), _LOOK_EVERY_SECONDS)
        finally:
            for task in tending.values():
                task.cancel()
            await asyncio.gather(*tending.values(), return_exceptions=True)

    async def _tend(self, name: str) -> None:
        await close_if_settled(self._runtime, name)
        while (ledger := await self._ledgers.get(name)) and ledger.question:
            request = ledger.consultations[-1]
            if request.state != "sent":
                return await self._hand_over(name, request, ledger.question)
            async with self._places:
                await self._ask(name, request, ledger.question)
        return None

    async def _ask(self, name: str, request: Consultation, question: OpenQuestion) -> None:
        entry = self._settings.collaborators.get(request.collaborator)
        answer, fault = "", "its command is no longer in the settings"
        if question.starts >= _MOST_STARTS:
            fault = "the daemon was restarted while it worked, twice"
        elif entry and entry.command:
            await self._ledgers.update(name, _started)
            answer, fault = self._read(await _run(entry.command, name, question, self._settings.timeout))
        await self._ledgers.update(name, lambda old: old and _ended(old, request, answer, fault))

    def _read(self, finished: CommandResult) -> tuple[str, str]:
        """The answer, or why there is none."""
        text = quote(plain(finished.output).strip(), _ANSWER_SIZE)
        if finished.flooded:
            return "", "it flooded its output"
        if finished.timed_out:
            return "", f"no answer within {duration(self._settings.timeout)}"
        if finished.exit_code:
            return "", f"it exited with {finished.exit_code}: {one_line(text[-300:], 300)}".removesuffix(": ")
        return text, "" if text else "it printed nothing"

    async def _hand_over(self, name: str, request: Consultation, question: OpenQuestion) -> None:
        loop = await self._runtime.archive.loop(name) or Loop(name=name)
        notice = Notice(
            id=notice_id(RULE, request.id, request.collaborator),
            time=request.answered or request.sent,
            loop=name,
            kind=Kind.FEEDBACK,
            rule=RULE,
            summary=f"{request.collaborator} was asked about this, and has answered",
            evidence=[request.answer or ""],
            next=_NEXT.get(loop.standing.verdict, "") + "It is a solution only once the check passes.",
            report=question.report or None,
            branch=loop.branch,
            sha=loop.head,
            url=loop.url,
        )
        await publish_once(self._runtime.store, notice, self._runtime.settings.retention.loops)


_NEXT: dict[str, str] = {
    "stop": 'If it holds up, record it with `loopwarden reset --how help --reason "..."`, and try it. ',
    "escalate": "A person must `loopwarden resume` the loop before the advice can be tried. ",
}


async def _run(command: str, loop: str, question: OpenQuestion, timeout: float) -> CommandResult:
    """In an empty folder: in the loop's own, an agent would be under the very stop that it is asked about."""
    folder = folder_name(loop)
    variables = {"LOOPWARDEN_STUCK_LOOP": loop, "LOOPWARDEN_REPORT": question.report, "LOOPWARDEN_LOOP": ""}
    variables |= {"LOOPWARDEN_STUCK_FOLDER": folder.path} if folder else {}
    with tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, ignore_cleanup_errors=True) as scratch:
        prompt = question.prompt.encode(errors="replace")
        return await run_command(
            command, cwd=scratch, timeout=timeout, env=variables, stdin=prompt, most_bytes=_MOST_BYTES
        )


def _opened(
    ledger: OpenQuestions, request: Consultation, question: OpenQuestion, package: Report
) -> OpenQuestions:
    if any(each.id == request.id for each in ledger.consultations):
        return ledger
    if ledger.question:
        last = ledger.consultations[-1]
        ends = (each.started + timedelta(seconds=each.seconds) for each in package.attempts)
        if last.answered is None or all(end < last.answered for end in ends):
            return ledger  # nothing has been tried since it was asked
        last.state, last.ending = "closed", "the loop got stuck again"
    return OpenQuestions([*ledger.consultations, request][-_MOST_KEPT:], question)


def _started(ledger: OpenQuestions | None) -> OpenQuestions | None:
    if ledger and ledger.question:
        ledger.question.starts += 1
    return ledger


def _ended(ledger: OpenQuestions, request: Consultation, answer: str, fault: str) -> OpenQuestions:
    last, question, now = ledger.consultations[-1], ledger.question, datetime.now(UTC)
    if question is None or last != request:
        return ledger
    if answer:
        last.state, last.answered, last.answer = "answered", now, answer
        return ledger
    last.state, last.ending = "closed", fault
    if question.fallback is None:
        return OpenQuestions(ledger.consultations)
    ledger.consultations.append(Consultation(id=last.id, collaborator=question.fallback, sent=now))
    question.fallback, question.starts = None, 0
    return ledger
