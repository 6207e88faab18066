"""Puts a loop's package together from what the daemon saw."""

from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from loopwarden.engine.documents import standing_notice
from loopwarden.engine.runtime import Runtime
from loopwarden.evidence.text import quote
from loopwarden.model.arrivals import Record
from loopwarden.model.loop import Loop
from loopwarden.model.names import SCHEDULE_PREFIX, folder_name, short
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.outcomes import Verdict
from loopwarden.model.report import Collaborator, Report, Request
from loopwarden.reports.classification import Symptoms, classify
from loopwarden.reports.guidance import guidance_for
from loopwarden.reports.ledger import OpenQuestions, ledgers
from loopwarden.reports.patterns import attempts_in, pattern_of
from loopwarden.reports.problems import problem_of
from loopwarden.reports.solutions import Solutions, precedents
from loopwarden.reports.steps import effect_on, run_of, steps_for
from loopwarden.reports.stretches import Stretch, stretches_of
from loopwarden.settings.features import OWNER, EscalationSettings
from loopwarden.workspace.places import Places

_COMMAND_SIZE = 2000


async def package_of(
    runtime: Runtime, loop: Loop, notice: Notice | None = None, local: bool = True
) -> Report:
    """As of the notice, or else as of now. Unless it is ``local``, no file of this machine is read."""
    settings = runtime.settings
    history = await runtime.archive.history(loop.name)
    trimmed = len(history) >= settings.retention.history
    history = _until(notice, history) if notice else history
    notice = notice or notice_of(loop)
    stretches = stretches_of(loop, history, settings.rules)
    stretch = stretches[-1]
    began = _beginning(stretch) or notice.time
    baseline, attempts = attempts_in(loop, stretch)
    problem = problem_of(loop, notice, stretch, history, local and _is_here(loop))
    if loop.kind == "schedule" and (
        schedule := settings.schedules.get(loop.name.removeprefix(SCHEDULE_PREFIX))
    ):
        problem.check = quote(schedule.check, _COMMAND_SIZE) if schedule.check else problem.check
        problem.environment["folder"] = str(schedule.path)
    jobs = stretch.rounds[-1].runs.values() if stretch.rounds else ()
    red, green = ([job.name for job in jobs if job.fails is fails] for fails in (True, False))
    classification = classify(Symptoms(notice.rule, problem.failure, attempts, red, green, notice.evidence))
    first, *others = settings.escalation.chosen_for(classification.name)
    ledger = await ledgers(runtime).get(loop.name) or OpenQuestions()
    return Report(
        loop=loop.name,
        short=short(loop.name),
        kind=loop.kind,
        verdict=Verdict.OK if notice.kind is Kind.RESOLVED else Verdict(notice.kind.value),
        summary=notice.summary,
        evidence=notice.evidence,
        effect=None if run_of(stretch) else effect_on(loop, notice, runtime.engine.enforcing),
        url=notice.url,
        began=began,
        time=notice.time if notice.id else _end(loop),
        seconds=_active_seconds(stretch, began, settings.rules.gap_minutes * 60),
        complete=not trimmed or len(stretches) > 1,
        mended=stretch.mended,
        steps=steps_for(loop, notice, stretch, attempts),
        problem=problem,
        baseline=baseline,
        attempts=attempts,
        pattern=pattern_of(notice.rule, stretch, attempts),
        classification=classification,
        collaborator=_collaborator(first, settings.escalation),
        fallback=_collaborator(others[0], settings.escalation) if others else None,
        request=Request(
            help=guidance_for(
                "tamper" if stretch.last_red and stretch.last_red.unearned else notice.rule
            ).help,
            constraints=_constraints(loop),
            known=loop.known,
        ),
        consultations=[each for each in ledger.consultations if each.sent >= began],
        seen_before=precedents(await Solutions(runtime).all(), loop.name, problem.failure, problem.files),
    )


def notice_of(loop: Loop) -> Notice:
    return replace(standing_notice(loop), branch=loop.branch, sha=loop.head, url=loop.url)


def _until(notice: Notice, history: list[Record]) -> list[Record]:
    for index, record in enumerate(history):
        if record.outcome.notice == notice.id:
            return history[: index + 1]
    return [record for record in history if record.outcome.time <= notice.time]


def _beginning(stretch: Stretch) -> datetime | None:
    if stretch.rounds:
        return stretch.rounds[0].started
    return stretch.records[0].outcome.time if stretch.records else None


def _end(loop: Loop) -> datetime:
    return datetime.fromtimestamp(loop.updated, UTC)


def _active_seconds(stretch: Stretch, began: datetime, longest_gap: float) -> float:
    times = sorted(record.outcome.time for record in stretch.records if record.outcome.time >= began)
    gaps = ((later - earlier).total_seconds() for earlier, later in pairwise(times))
    return sum(gap for gap in gaps if gap <= longest_gap)


def _is_here(loop: Loop) -> bool:
    if (folder := folder_name(loop.name)) is None:
        return False
    own = folder_name(Places().locate(Path("/")).loop)
    return own is not None and own[:2] == folder[:2]


def _collaborator(name: str, settings: EscalationSettings) -> Collaborator:
    if name == OWNER and name not in settings.collaborators:
        return Collaborator(name, contact="whoever started this work")
    entry = settings.collaborators[name]
    return Collaborator(name, "command" if entry.command else "person", entry.contact)


def _constraints(loop: Loop) -> list[str]:
    lines = [
        "Do not skip, delete or loosen a test, or relax the check: such a pass does not count.",
        "Do not repeat an approach that has failed.",
    ]
    if loop.contract:
        allowed = f" Approved in advance: {', '.join(loop.contract.allow)}." if loop.contract.allow else ""
        lines.append(f"Pushing, merging, deploying and deleting need a person's approval.{allowed}")
    return lines
