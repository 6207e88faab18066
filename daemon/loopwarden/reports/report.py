"""Builds a loop's report: the problem, the attempts and their pattern, and what a person can do next."""

import platform
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby, pairwise
from pathlib import Path

from msgspec.structs import replace

from loopwarden.engine.documents import standing_notice
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.evidence.text import one_line, quote
from loopwarden.model import events
from loopwarden.model.arrivals import Record
from loopwarden.model.history import REVIEW, CheckRecord
from loopwarden.model.loop import Loop
from loopwarden.model.names import SCHEDULE_PREFIX, folder_name, forge_name, run_named_in, short
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.outcomes import Verdict
from loopwarden.model.report import (
    ConsultationLog,
    LoopPattern,
    NextStep,
    Problem,
    Report,
    ReportAttempt,
    Request,
)
from loopwarden.reports.collaborators import Symptoms, choose_collaborators, classify
from loopwarden.reports.history import RecordedRun, Series, read_series
from loopwarden.reports.solutions import Solutions, consultation_logs, precedents
from loopwarden.rules.rule import FIND_THE_CAUSE
from loopwarden.rules.verdicts import RULES
from loopwarden.workspace.places import GitDir, Places

_COMMAND_SIZE = 2000
_MOST_CALLS = 8
_TOOL_VERSION = re.compile(
    r"(?i)\b(python|pytest|node(?:\.js)?|npm|vitest|jest|go|rustc|cargo|java|gradle|maven|ruby|php|phpunit|swift)"
    r"(?: version)?[ -]?v?(\d+\.\d+\.\d+)\b"
)


async def build_report(
    runtime: Runtime, loop: Loop, notice: Notice | None = None, local: bool = True
) -> Report:
    """The report as of the notice, or else as of now. Only a ``local`` one reads files on this machine."""
    settings = runtime.settings
    history = await runtime.reader.history(loop.name)
    trimmed = len(history) >= settings.retention.history
    history = _records_until(notice, history) if notice else history
    # Looking for a namesake reads every loop's name, which is too much for each stop's report.
    name = _name_in_commands(loop) if notice else await _unambiguous_name(runtime, loop)
    notice = notice or current_notice(loop)
    *earlier_series, series = await read_series(runtime, loop, history)
    baseline, attempts = attempts_in(series)
    complete = len(attempts) == series.attempt_count and (bool(earlier_series) or not trimmed)
    failure = series.last_failure or (None if complete else _failure_in_state(loop))
    began = _start_of(series) or notice.time
    problem = _problem_of(loop, series, failure, history)
    problem.environment = _environment(loop, notice, series, failure, local and _is_on_this_machine(loop))
    schedule = settings.schedules.get(loop.name.removeprefix(SCHEDULE_PREFIX))
    if schedule and loop.kind == "schedule":
        problem.check = quote(schedule.check, _COMMAND_SIZE) if schedule.check else problem.check
        problem.environment["folder"] = str(schedule.path)
    jobs = series.attempts[-1].runs.values() if series.attempts else ()
    red, green = ([job.check.name for job in jobs if job.fails is fails] for fails in (True, False))
    classification = classify(Symptoms(notice.rule, problem.failure, attempts, red, green, notice.evidence))
    collaborator, fallback = choose_collaborators(classification.name, settings.escalation)
    log = await consultation_logs(runtime).get(loop.name) or ConsultationLog()
    return Report(
        loop=loop.name,
        short=short(loop.name),
        kind=loop.kind,
        verdict=Verdict.OK if notice.kind is Kind.RESOLVED else Verdict(notice.kind.value),
        summary=notice.summary,
        evidence=notice.evidence,
        effect=None if run_of(series) else effect_on(loop, notice, runtime.engine.enforcing),
        url=notice.url,
        began=began,
        time=notice.time if notice.id else datetime.fromtimestamp(loop.updated, UTC),
        seconds=_active_seconds(series, began, settings.rules.gap_minutes * 60),
        complete=complete,
        mended=series.mended,
        steps=steps_for(loop, notice, series, attempts, name),
        problem=problem,
        baseline=baseline,
        attempts=attempts,
        pattern=pattern_of(notice.rule, series, attempts),
        classification=classification,
        collaborator=collaborator,
        fallback=fallback,
        request=Request(
            help=_request_of("tamper" if failure and failure.unearned else notice.rule),
            constraints=_constraints(loop),
            known=loop.known,
        ),
        consultations=[each for each in log.consultations if each.sent >= began],
        seen_before=precedents(await Solutions(runtime).all(), loop.name, problem.failure, problem.files),
        attempt_count=series.attempt_count,
        owner=loop.owner,
    )


def _name_in_commands(loop: Loop) -> str:
    return run_named_in(loop.name) or short(loop.name)


async def _unambiguous_name(runtime: Runtime, loop: Loop) -> str:
    """Give the full name if the short one also fits another loop, as with two folders of one name."""
    with suppress(BadInput):
        if await runtime.reader.resolve(name := _name_in_commands(loop)) == loop.name:
            return name
    return loop.name


def current_notice(loop: Loop) -> Notice:
    return replace(standing_notice(loop), branch=loop.branch, sha=loop.head, url=loop.url)


def attempts_in(series: Series) -> tuple[ReportAttempt | None, list[ReportAttempt]]:
    """The baseline, if a check ran before any change, and the attempts."""
    attempts = [each.for_report() for each in series.attempts]
    return (attempts[0], attempts[1:]) if attempts and attempts[0].number == 0 else (None, attempts)


def _records_until(notice: Notice, history: list[Record]) -> list[Record]:
    for index, record in enumerate(history):
        if record.outcome.notice == notice.id:
            return history[: index + 1]
    return [record for record in history if record.outcome.time <= notice.time]


def _failure_in_state(loop: Loop) -> RecordedRun | None:
    """The loop's state still knows what fails after the failing run has left the history."""
    name = loop.ledger.red[-1].selection.key if loop.ledger.red else "check"
    return RecordedRun(CheckRecord(name=name, result="fail"), loop.failure) if loop.failure else None


def _start_of(series: Series) -> datetime | None:
    if series.attempts:
        return series.attempts[0].started
    return series.records[0].outcome.time if series.records else None


def _active_seconds(series: Series, began: datetime, longest_gap: float) -> float:
    times = sorted(record.outcome.time for record in series.records if record.outcome.time >= began)
    gaps = ((later - earlier).total_seconds() for earlier, later in pairwise(times))
    return sum(gap for gap in gaps if gap <= longest_gap)


def _request_of(rule: str | None) -> str:
    return RULES[rule].request if rule in RULES else FIND_THE_CAUSE


def _constraints(loop: Loop) -> list[str]:
    lines = [
        "Do not skip, delete or loosen a test, or relax the check: such a pass does not count.",
        "Do not repeat an approach that has failed.",
    ]
    if loop.contract:
        allowed = f" Approved in advance: {', '.join(loop.contract.allow)}." if loop.contract.allow else ""
        lines.append(f"Pushing, merging, deploying and deleting need a person's approval.{allowed}")
    return lines


def _problem_of(
    loop: Loop, series: Series, failure: RecordedRun | None, history: Sequence[Record]
) -> Problem:
    contract = loop.contract
    titles = (each.event.title for each in reversed(history) if isinstance(each.event, events.Commit))
    return Problem(
        failure=failure.failure() if failure else None,
        goal=(contract and contract.goal) or _task(series, history) or next(filter(None, titles), None),
        check=(contract and contract.check) or (failure.check.name if failure else None),
        files=dict(Counter(path for each in series.attempts for path in each.files).most_common()),
        calls=_last_calls(series),
    )


def _task(series: Series, history: Sequence[Record]) -> str | None:
    """The prompt that started the work. A person's later prompt replaces it; a script's is only a retry."""
    task, during_work = None, {record.outcome.event for record in series.records[1:]}
    for record in history:
        if isinstance(prompt := record.event, events.Prompt) and (
            prompt.attended or task is None or prompt.id not in during_work
        ):
            task = prompt.text or task
    return task


def _is_on_this_machine(loop: Loop) -> bool:
    if (folder := folder_name(loop.name)) is None:
        return False
    own = folder_name(Places().locate(Path("/")).loop)
    return own is not None and (own.user, own.machine) == (folder.user, folder.machine)


def _environment(
    loop: Loop, notice: Notice, series: Series, failure: RecordedRun | None, on_this_machine: bool
) -> dict[str, str]:
    folder, forge = folder_name(loop.name), forge_name(loop.name)
    branch, head = notice.branch or (folder and folder.branch), notice.sha
    if on_this_machine and folder and not head and (git := GitDir.of(Path(folder.path))):
        head = git.head() if git.branch() == branch else None
    versions = dict.fromkeys(map(" ".join, _TOOL_VERSION.findall(failure.output if failure else "")))
    sources = {each.event.source for each in series.records if each.event}
    agents = sorted(each.removeprefix("hook:") for each in sources if each.startswith("hook:"))
    facts = {
        "repository": forge and forge.repository,
        "folder": folder and folder.path,
        "machine": folder and f"{folder.user}@{folder.machine}",
        "platform": on_this_machine and f"{platform.system()} {platform.release()} {platform.machine()}",
        "branch": branch or (forge and forge.branch),
        "base": loop.forge and loop.forge.base,
        "head": head and head[:12],
        "tool": failure and failure.triage.tool != REVIEW and failure.triage.tool,
        "versions": ", ".join(versions),
        "agent": ", ".join(agents),
    }
    return {name: value for name, value in facts.items() if isinstance(value, str) and value}


def _last_calls(series: Series) -> list[str]:
    calls: list[str] = []
    for record in series.records:
        event = record.event
        if isinstance(event, events.Command):
            ending = f"  (exit {event.exit_code})" if event.exit_code else ""
            calls.append(one_line(event.command, 160) + ending)
        elif isinstance(event, events.Tool):
            calls.append(one_line(f"{event.name} {event.input or ''}", 160) + "  (failed)" * (not event.ok))
        elif isinstance(event, events.Edit) and not event.ok:
            calls.append(f"edit {one_line(event.path, 160)}  (did not apply)")
        elif isinstance(event, events.Intent) and record.outcome.deny:
            calls.append(f"{one_line(event.command or f'edit {event.path}', 160)}  (denied)")
    counted = [(call, len(list(repeats))) for call, repeats in groupby(calls)]
    return [call + f"  (x{count})" * (count > 1) for call, count in counted[-_MOST_CALLS:]]


def pattern_of(rule: str | None, series: Series, attempts: Sequence[ReportAttempt]) -> LoopPattern:
    changes = [each.files for each in attempts if each.files]
    failures = (each.failure for each in attempts if each.failure)
    fingerprints = [each.fingerprint for each in failures if each.fingerprint]
    pattern = LoopPattern(
        rule=rule,
        meaning=RULES[rule].meaning if rule in RULES else None,
        shared_files=_in_all(changes) if len(changes) > 1 else [],
        results=len(fingerprints),
        different=len(set(fingerprints)),
        best=next((each.number for each in reversed(attempts) if each.trend == "better"), None),
        recoveries=series.recoveries,
    )
    _compare_failing_ids(pattern, series)
    return pattern


def _compare_failing_ids(pattern: LoopPattern, series: Series) -> None:
    """Compare only runs of one check that reached the same stage: a test that did not run was not fixed."""
    failure = series.last_failure
    if failure is None or failure.triage.tool in (None, REVIEW) or failure.refused or series.mended:
        return
    name = failure.check.name
    attempts = [each for each in series.attempts if name in each.runs]
    id_lists = [
        [failed.id for failed in run.triage.failures]
        for run in (each.runs[name] for each in attempts)
        if run.fails and not run.refused and run.triage.tool and run.triage.stage == failure.triage.stage
    ]
    if len(id_lists) < 2:
        return
    first, last = id_lists[0], id_lists[-1]
    pattern.never_fixed = _in_all(id_lists)
    pattern.broken = [each for each in last if each not in first]
    skipped_some_tests = failure.triage.cut_short and failure.triage.stage == "test"
    lists_every_failure = (failure.triage.failed or 0) <= len(last) and not skipped_some_tests
    if lists_every_failure and not any(each.tampering for each in attempts):
        pattern.fixed = [each for each in first if each not in last]


def _in_all(lists: Sequence[list[str]]) -> list[str]:
    others = [set(each) for each in lists[1:]]
    return [name for name in lists[0] if all(name in each for each in others)]


def effect_on(loop: Loop, notice: Notice, enforcing: bool) -> str | None:
    """What the verdict does until somebody acts, so that a person can tell how urgent it is."""
    if notice.kind not in (Kind.STOP, Kind.ESCALATE):
        return None
    if notice.rule == "breakage":
        return "Nothing is denied, but these pull requests stay red."
    if loop.kind in ("schedule", "branch"):
        return "Nothing is blocked. The next passing run lifts this."
    if not enforcing:
        return "Nothing is denied: loopwarden is paused, or only observing."
    if loop.kind == "pull-request":
        return "An agent with hooks is denied pushes to this pull request."
    if not loop.activity.hooked:
        return "No agent's hooks were heard from, so only what heeds loopwarden's exit code has stopped."
    if notice.kind is Kind.ESCALATE:
        return "The agent can do nothing but read until a person lets it go on."
    return "The agent is denied further edits until it rolls back, replans or gets help."


def run_of(series: Series) -> str | None:
    """The id of the ``loopwarden run`` that drives this series. The ids of its events start with it."""
    sent = (each.event for each in series.records if each.event and each.event.source == "driver")
    own = (event for event in sent if event.actor == "driver" or isinstance(event, events.Open))
    return next((event.id.partition(":")[0] for event in own if ":" in event.id), None)


def steps_for(
    loop: Loop, notice: Notice, series: Series, attempts: list[ReportAttempt], name: str = ""
) -> list[NextStep]:
    """What a person can do about the loop. Each command can be pasted into a shell as it stands."""
    if notice.kind in (Kind.RESOLVED, Kind.DONE):
        return []
    name, steps = shlex.quote(name or _name_in_commands(loop)), []
    lacks_a_diff = any(each.files and not each.diff for each in attempts)
    if lacks_a_diff and (folder := folder_name(loop.name)) and folder.branch:
        steps.append(NextStep("See what is not committed", f"git -C {shlex.quote(folder.path)} diff HEAD"))
    if notice.rule not in ("infrastructure", "waiting", "gate", "chatter", "on-success"):
        steps.append(NextStep("Ask another model", f"loopwarden report {name} --prompt"))
    if loop.contract and loop.contract.way_out:
        steps.append(NextStep("See what the try changed", f"loopwarden diff {name}"))
        steps.append(NextStep("Let the work go on", f'{loop.contract.way_out} --reason "A HINT"'))
    elif loop.run and loop.run.card:
        steps.append(NextStep("See what the run changed", f"loopwarden diff {name}"))
        steps.append(NextStep("See what can make the card go on", "loopwarden inbox"))
    elif run := run_of(series):
        steps += _steps_for_a_run(shlex.quote(run), name, notice, attempts)
    elif notice.kind is not Kind.WARN and loop.kind not in ("schedule", "branch"):
        steps += _steps_to_go_on(loop, name, notice, series)
    solve = f'loopwarden solve {name} --solution "WHAT FIXED IT"'
    return [*steps, NextStep("Once it is solved, record how", solve)]


def _steps_for_a_run(run: str, name: str, notice: Notice, attempts: list[ReportAttempt]) -> list[NextStep]:
    steps = [NextStep("See what the run changed", f"loopwarden diff {run}")]
    changed, resume = [each for each in attempts if each.files], f"loopwarden resume {name}"
    if notice.rule == "on-success":
        return [*steps, NextStep(notice.next.removesuffix("."))]
    if changed and changed[-1].trend != "better":
        steps.append(NextStep("Go back to the best checkpoint", f"loopwarden restore {run} --best"))
    if notice.rule == "max-iterations":
        steps.append(NextStep("To go on, repeat the run's command with a higher --max and with --override"))
    elif notice.rule == "infrastructure":
        steps.append(NextStep("Lift this, then repeat the run's command", resume))
    else:
        steps.append(NextStep("Start a new run with a narrower goal, or with a hint in --prompt"))
        if notice.rule not in ("tamper", "budget"):
            steps.append(NextStep("Or lift this, then repeat the run's command", resume))
    return steps


def _steps_to_go_on(loop: Loop, name: str, notice: Notice, series: Series) -> list[NextStep]:
    if notice.rule == "max-iterations":
        more = max(series.attempt_count, len(series.attempts), loop.contract.max if loop.contract else 0) + 2
        return [NextStep("Allow more iterations", f'loopwarden extend {name} --max {more} --reason "WHY"')]
    if notice.rule == "gate":
        return [NextStep("Approve that step, or let the work go on without it", "loopwarden inbox")]
    if notice.kind is Kind.ESCALATE:
        return [NextStep("Let the work go on", f'loopwarden resume {name} --reason "WHAT CHANGED"')]
    steps = [NextStep("Go on with a new approach", f'loopwarden reset {name} --reason "THE NEW APPROACH"')]
    denied_path = loop.standing.denies if loop.notice in (None, notice.id) else None
    if denied_path and (folder := folder_name(loop.name)):
        file = shlex.quote(f"{folder.path.rstrip('/')}/{denied_path}")
        steps.append(NextStep("Or undo the edits (a copy is kept)", f"loopwarden rollback {file}"))
    return steps
