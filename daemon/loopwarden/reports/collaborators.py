"""Gets help for a stuck loop: the class of its problem picks a collaborator, and a command is asked.

The command runs in an empty folder, with LOOPWARDEN_STUCK_LOOP, LOOPWARDEN_REPORT and, for a folder's loop,
LOOPWARDEN_STUCK_FOLDER set. Two run at once at most, and one that a restart cuts short is run once more.
"""

import asyncio
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from loopwarden.engine.publish import notice_id
from loopwarden.engine.runtime import Runtime
from loopwarden.evidence.noise import plain
from loopwarden.evidence.quoting import duration
from loopwarden.evidence.text import one_line, quote
from loopwarden.model.history import REVIEW
from loopwarden.model.loop import Loop
from loopwarden.model.names import folder_name
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.report import (
    Classification,
    Collaborator,
    Consultation,
    ConsultationLog,
    OpenQuestion,
    ProblemClass,
    Report,
    ReportAttempt,
    ReportFailure,
)
from loopwarden.reports.render import as_prompt
from loopwarden.reports.solutions import close_if_settled, consultation_logs, publish_feedback
from loopwarden.settings.features import OWNER, EscalationSettings
from loopwarden.workspace.commands import CommandResult, run_command

RULE = "collaborator"

_MOST_RUNNING = 2
_MOST_STARTS = 2
_MOST_CONSULTATIONS = 5
_ANSWER_SIZE = 8000
_MOST_OUTPUT_BYTES = 4 * 1024 * 1024
_POLL_SECONDS = 60
_FOLDER_PREFIX = "loopwarden-ask-"
_NEXT_STEP_BY_VERDICT: dict[str, str] = {
    "stop": 'If it holds up, record it with `loopwarden reset --how help --reason "..."`, and try it. ',
    "escalate": "A person must `loopwarden resume` the loop before the advice can be tried. ",
}

_MANY_FILES = 6
_ONLY_THE_CODE = "the code fails its check, and nothing points outside the code"
_SYSTEM = re.compile(r"(?i)\b(windows|macos|darwin|ubuntu|linux|alpine|freebsd|arm64|aarch64|ios|android)\b")
_CLASS_BY_RULE: dict[str, tuple[ProblemClass, str]] = {
    "infrastructure": ("platform", "the machinery fails, not the code"),
    "waiting": ("platform", "something outside the code does not finish"),
    "gate": ("domain", "it takes a decision that only a person may make"),
    "dialogue": ("domain", "what is wanted is not agreed"),
    "chatter": ("domain", "what is wanted is not agreed"),
}
_ARCHITECTURE_RULES = {
    "blast-radius": "each attempt reaches into more files",
    "respawn": "the same failure outlives one pull request after another",
}
_CLASS_BY_PHRASE: tuple[tuple[ProblemClass, str, str], ...] = (
    (
        "architecture",
        "a cycle or a lock between parts",
        r"circular (import|dependenc|reference)|(import|dependency) cycle|cyclic (import|dependenc)"
        r"|deadlock|data race|race condition",
    ),
    (
        "compatibility",
        "versions or dependencies that do not fit",
        r"ModuleNotFoundError|cannot import name|cannot find module|ERESOLVE|ResolutionImpossible|peer dep"
        r"|no matching (distribution|version)|version (conflict|mismatch)|incompatible (with|version)"
        r"|requires (python|node|go|rustc|java)\b|deprecat(ed|ion)|module '[\w.]+' has no attribute"
        r"|NoSuchMethodError|UnsupportedClassVersion|ERR_REQUIRE_ESM|GLIBC_\d",
    ),
    (
        "platform",
        "the operating system or the environment",
        r"permission denied|EACCES|EPERM\b|command not found|exec format error|WinError"
        r"|address already in use|EADDRINUSE|cannot open shared object|connection refused|ECONNREFUSED"
        r"|read-only file system|unsupported (platform|architecture)|too many open files",
    ),
    (
        "performance",
        "time or memory",
        r"timed out|TimeoutError|timeout (of|after|exceeded|>)|exceeded timeout|deadline exceeded|too slow"
        r"|out of memory|OutOfMemory|MemoryError|memory leak|\blatency\b|\bthroughput\b",
    ),
    (
        "domain",
        "an unclear requirement",
        r"business (rule|logic)|(unclear|ambiguous|conflicting) (requirement|spec)"
        r"|(requirements?|spec\w*) (is|are) (unclear|ambiguous)",
    ),
)


class Symptoms(NamedTuple):
    rule: str | None
    failure: ReportFailure | None
    attempts: Sequence[ReportAttempt]
    red_jobs: Sequence[str] = ()
    green_jobs: Sequence[str] = ()
    evidence: Sequence[str] = ()


def classify(symptoms: Symptoms) -> Classification:
    """The first sign that fits gives the class. The class is a guess, so it comes with its reason.

    The signs are the rule, the jobs, English phrases in the failure or the last learning, and the shape of
    the attempts, in that order.
    """
    if found := _by_rule(symptoms) or _by_jobs(symptoms) or _by_phrase(symptoms) or _by_attempts(symptoms):
        return found
    if symptoms.failure and (symptoms.failure.failures or symptoms.failure.excerpt):
        return Classification("implementation", _ONLY_THE_CODE)
    return Classification("implementation", "nothing was seen that points to another class")


def _by_rule(symptoms: Symptoms) -> Classification | None:
    if symptoms.rule in _CLASS_BY_RULE:
        return Classification(*_CLASS_BY_RULE[symptoms.rule])
    if symptoms.failure and symptoms.failure.category == "infrastructure":
        return Classification(*_CLASS_BY_RULE["infrastructure"])
    if symptoms.failure and symptoms.failure.tool == REVIEW:
        return Classification("domain", "a reviewer, not a check, is unsatisfied")
    return None


def _by_jobs(symptoms: Symptoms) -> Classification | None:
    red = [set(_SYSTEM.findall(job.lower())) for job in symptoms.red_jobs]
    green = {system for job in symptoms.green_jobs for system in _SYSTEM.findall(job.lower())}
    if red and green and all(systems - green for systems in red):
        reason = "it fails on some systems and passes on others"
        return Classification("platform", reason, symptoms.red_jobs[0])
    return None


def _by_phrase(symptoms: Symptoms) -> Classification | None:
    for source, text in _texts(symptoms):
        for name, subject, phrases in _CLASS_BY_PHRASE:
            if match := re.search(phrases, text, re.IGNORECASE):
                line = text[max(0, match.start() - 60) :]
                return Classification(name, f"{source} speaks of {subject}", one_line(line, 160))
    return None


def _texts(symptoms: Symptoms) -> Iterator[tuple[str, str]]:
    """Search messages, and never ids: a test named ``test_timed_out`` can fail for any reason."""
    if failure := symptoms.failure:
        messages = [each.message for each in failure.failures[:5] if each.message]
        yield from (("the failure", text) for text in messages or failure.excerpt.splitlines())
    elif symptoms.rule == "repeat":
        yield from (("the repeated call", text) for text in symptoms.evidence)
    learnings = [each.learning for each in symptoms.attempts if each.learning]
    yield from (("what was last learnt", text) for text in learnings[-1:])


def _by_attempts(symptoms: Symptoms) -> Classification | None:
    if symptoms.rule in _ARCHITECTURE_RULES:
        return Classification("architecture", _ARCHITECTURE_RULES[symptoms.rule])
    failures = [each.failure for each in symptoms.attempts if each.failure]
    files = {path for each in symptoms.attempts if each.failure for path in each.files}
    if len(failures) >= 3 and len(files) >= _MANY_FILES:
        return Classification("architecture", f"changes in {len(files)} files have not mended it")
    id_sets = {frozenset(each.id for each in failure.failures) for failure in failures}
    if symptoms.rule == "oscillation" and len(id_sets) > 1:
        return Classification("architecture", "mending one failure brings another back")
    return None


def choose_collaborators(
    problem_class: ProblemClass, settings: EscalationSettings
) -> tuple[Collaborator, Collaborator | None]:
    """The first choice, and the fallback."""

    def named(name: str) -> Collaborator:
        if name == OWNER and name not in settings.collaborators:
            return Collaborator(name, contact="whoever started this work")
        entry = settings.collaborators[name]
        return Collaborator(name, "command" if entry.command else "person", entry.contact)

    first, *others = settings.chosen_for(problem_class)
    return named(first), named(others[0]) if others else None


class CollaboratorRunner:
    """Asks the collaborators that are commands. Each question is stored first, so it survives a restart."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settings = runtime.settings.escalation
        self._logs = consultation_logs(runtime)
        self._new_question = asyncio.Event()
        self._slots = asyncio.Semaphore(_MOST_RUNNING)

    async def consider(self, notice: Notice, report: Report) -> None:
        """Store a question about this notice, if the settings want one and none is under way."""
        chosen, fallback, folder = report.collaborator, report.fallback, folder_name(notice.loop)
        if notice.kind not in self._settings.ask_on or chosen.kind != "command":
            return
        if folder and _FOLDER_PREFIX in folder.path:
            return  # A collaborator that gets stuck itself must not call on the next one.
        await close_if_settled(self._runtime, notice.loop)
        question = OpenQuestion(
            site=self._runtime.site,
            prompt=await asyncio.to_thread(as_prompt, report),
            report=notice.report or "",
            fallback=fallback.name if fallback and fallback.kind == "command" else None,
            failure=report.problem.failure,
            files=list(report.problem.files)[:20],
        )
        consultation = Consultation(id=notice.id, collaborator=chosen.name, sent=datetime.now(UTC))
        await self._logs.update(
            notice.loop, lambda log: _with_question(log or ConsultationLog(), consultation, question, report)
        )
        self._new_question.set()

    async def run(self) -> None:
        """Keep one task running for each loop in which this daemon has an open question."""
        tasks: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                self._new_question.clear()
                for name in [name for name, task in tasks.items() if task.done()]:
                    tasks.pop(name).result()
                for name, log in (await self._logs.all()).items():
                    if log.question and log.question.site == self._runtime.site and name not in tasks:
                        tasks[name] = asyncio.create_task(self._get_answer(name))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._new_question.wait(), _POLL_SECONDS)
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)

    async def _get_answer(self, name: str) -> None:
        await close_if_settled(self._runtime, name)
        while (log := await self._logs.get(name)) and log.question:
            consultation = log.consultations[-1]
            if consultation.state != "sent":
                await self._publish_answer(name, consultation, log.question)
                return
            async with self._slots:
                await self._ask(name, consultation, log.question)

    async def _ask(self, name: str, consultation: Consultation, question: OpenQuestion) -> None:
        entry = self._settings.collaborators.get(consultation.collaborator)
        answer, fault = "", "its command is no longer in the settings"
        if question.starts >= _MOST_STARTS:
            fault = "the daemon was restarted while it worked, twice"
        elif entry and entry.command:
            await self._logs.update(name, _with_another_start)
            answer, fault = self._answer_in(await _run(entry.command, name, question, self._settings.timeout))
        await self._logs.update(name, lambda log: log and _with_result(log, consultation, answer, fault))

    def _answer_in(self, result: CommandResult) -> tuple[str, str]:
        """The answer, or else the reason why there is none."""
        text = quote(plain(result.output).strip(), _ANSWER_SIZE)
        if result.flooded:
            return "", "it flooded its output"
        if result.timed_out:
            return "", f"no answer within {duration(self._settings.timeout)}"
        if result.exit_code:
            return "", f"it exited with {result.exit_code}: {one_line(text[-300:], 300)}".removesuffix(": ")
        return text, "" if text else "it printed nothing"

    async def _publish_answer(self, name: str, consultation: Consultation, question: OpenQuestion) -> None:
        loop = await self._runtime.reader.loop(name) or Loop(name=name)
        next_step = _NEXT_STEP_BY_VERDICT.get(loop.standing.verdict, "")
        notice = Notice(
            id=notice_id(RULE, consultation.id, consultation.collaborator),
            time=consultation.answered or consultation.sent,
            loop=name,
            kind=Kind.FEEDBACK,
            rule=RULE,
            summary=f"{consultation.collaborator} was asked about this, and has answered",
            evidence=[consultation.answer or ""],
            next=f"{next_step}It is a solution only once the check passes.",
            report=question.report or None,
        )
        await publish_feedback(self._runtime, loop, notice)


async def _run(command: str, loop: str, question: OpenQuestion, timeout: float) -> CommandResult:
    """The command runs in an empty folder. In the loop's own folder, the stop would deny its calls too."""
    folder = folder_name(loop)
    variables = {"LOOPWARDEN_STUCK_LOOP": loop, "LOOPWARDEN_REPORT": question.report, "LOOPWARDEN_LOOP": ""}
    variables |= {"LOOPWARDEN_STUCK_FOLDER": folder.path} if folder else {}
    with tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, ignore_cleanup_errors=True) as scratch:
        prompt = question.prompt.encode(errors="replace")
        return await run_command(
            command, cwd=scratch, timeout=timeout, env=variables, stdin=prompt, most_bytes=_MOST_OUTPUT_BYTES
        )


def _with_question(
    log: ConsultationLog, consultation: Consultation, question: OpenQuestion, report: Report
) -> ConsultationLog:
    if any(each.id == consultation.id for each in log.consultations):
        return log
    if log.question:
        last = log.consultations[-1]
        ends = (each.started + timedelta(seconds=each.seconds) for each in report.attempts)
        if last.answered is None or all(end < last.answered for end in ends):
            return log  # Nobody has tried the last answer yet.
        last.state, last.ending = "closed", "the loop got stuck again"
    return ConsultationLog([*log.consultations, consultation][-_MOST_CONSULTATIONS:], question)


def _with_another_start(log: ConsultationLog | None) -> ConsultationLog | None:
    if log and log.question:
        log.question.starts += 1
    return log


def _with_result(
    log: ConsultationLog, consultation: Consultation, answer: str, fault: str
) -> ConsultationLog:
    """Store the answer. If there is none, pass the question on to the fallback."""
    last, question, now = log.consultations[-1], log.question, datetime.now(UTC)
    if question is None or last != consultation:
        return log
    if answer:
        last.state, last.answered, last.answer = "answered", now, answer
        return log
    last.state, last.ending = "closed", fault
    if question.fallback is None:
        return ConsultationLog(log.consultations)
    log.consultations.append(Consultation(id=last.id, collaborator=question.fallback, sent=now))
    question.fallback, question.starts = None, 0
    return log
