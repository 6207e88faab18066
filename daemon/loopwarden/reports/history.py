"""Reads what was tried, and what came of it, from the records in a loop's history.

The trackers have numbered the attempts and settled each run (see ``model/history.py``). This module only
groups their records, and adds the text that a person wants to read: diffs, messages and notes.
"""

import asyncio
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby

import msgspec
from msgspec.structs import replace

from loopwarden.engine.replay import Replay
from loopwarden.engine.runtime import Runtime
from loopwarden.evidence.diffs import edit_diff, join_edits
from loopwarden.evidence.noise import plain
from loopwarden.evidence.reduce import DIFF_SIZE, reduce
from loopwarden.model import events
from loopwarden.model.arrivals import Arrival, Record
from loopwarden.model.checks import is_refusal, is_unearned
from loopwarden.model.facts import Facts
from loopwarden.model.history import AttemptRecord, CheckRecord
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Status
from loopwarden.model.report import ReportAttempt, ReportFailure
from loopwarden.model.triage import Tampering, Triage
from loopwarden.model.upgrade import read_loop
from loopwarden.settings import Settings
from loopwarden.tracking.documents import LOOP_PREFIX
from loopwarden.tracking.history import changed_files
from loopwarden.tracking.ledger import without_fixed
from loopwarden.tracking.progress import gave_up, measure, without_known

_MOST_FAILURES = 50
_MOST_FAILURES_IN_BRIEF = 5
_READ_STATUSES = (Status.COUNTED, Status.DUPLICATE)
_RECOVERIES = (events.Reset, events.Resume, events.Extend, events.Wrong)
_WORK = {"done": "an item is done", "blocked": "an item is blocked", "nothing": "no item is done"}


@dataclass
class RecordedRun:
    """A check's record, joined with the text of its event."""

    check: CheckRecord
    triage: Triage
    score: float | None = None
    lower_is_better: bool = False
    url: str | None = None
    output: str = ""
    carried: bool = False
    """It failed earlier, and a later pass of something else left it failing."""

    @property
    def fails(self) -> bool:
        return self.check.result == "fail"

    @property
    def refused(self) -> bool:
        """True if the check passed, and the driver did not accept that."""
        return self.fails and any(is_refusal(each.id) for each in self.triage.failures[:1])

    @property
    def unearned(self) -> bool:
        return is_unearned(each.id for each in self.triage.failures)

    def failure(self, brief: bool = False) -> ReportFailure:
        triage = self.triage
        return ReportFailure(
            check=self.check.name,
            tool=triage.tool,
            stage=triage.stage,
            category=triage.category,
            failures=triage.failures[: _MOST_FAILURES_IN_BRIEF if brief else _MOST_FAILURES],
            count=measure(triage).failing,
            fingerprint=triage.fingerprint,
            excerpt="" if brief else triage.excerpt or self.output,
            url=self.url,
            refused=self.refused,
            gave_up=gave_up(triage),
        )


@dataclass
class RecordedAttempt:
    """An attempt's latest record, joined with what its events say."""

    record: AttemptRecord
    started: datetime
    ended: datetime
    plan: str | None = None
    """The reason given for the recovery that led to this attempt."""
    files: dict[str, None] = field(default_factory=dict)
    edit_diffs: list[tuple[str, str]] = field(default_factory=list)
    """Each edit's path and diff."""
    commit_diff: str | None = None
    sha: str | None = None
    account: str | None = None
    work: str | None = None
    tampering: list[Tampering] = field(default_factory=list)
    logged: list[events.Attempt] = field(default_factory=list)
    runs: dict[str, RecordedRun] = field(default_factory=dict)
    """The latest run of each check, in the order in which they ran."""

    @property
    def failed_runs(self) -> list[RecordedRun]:
        """The run that tells the most comes last."""
        failed = [run for run in self.runs.values() if run.fails]
        return sorted(
            failed, key=lambda run: (not run.check.script, bool(run.triage.tool), bool(run.triage.excerpt))
        )

    def add_run(self, run: RecordedRun) -> None:
        name = run.check.name
        if earlier := self.runs.pop(name, None):
            run.url = run.url or earlier.url
        self.runs = {key: each for key, each in self.runs.items() if key not in run.check.cleared}
        self.runs[name] = run

    def for_report(self) -> ReportAttempt:
        failed = self.failed_runs
        diff = self.commit_diff or join_edits(self.edit_diffs, DIFF_SIZE)
        weakened = self.tampering or any(run.unearned for run in failed)
        attempt = ReportAttempt(
            number=self.record.number,
            started=self.started,
            seconds=max(0.0, (self.ended - self.started).total_seconds()),
            approach=_joined([entry.approach for entry in self.logged]) or self.plan,
            hypothesis=_joined([entry.hypothesis for entry in self.logged]),
            learning=_joined([entry.learning for entry in self.logged]),
            account=self.account,
            work=self.work,
            files=list(self.files),
            diff=plain(diff).strip("\n") or None,
            sha=self.sha,
            trend=None if weakened else self.record.trend,
            tampering=self.tampering,
            unchanged=self.record.unchanged,
            timed_out=self.record.timed_out,
        )
        if self.runs:
            run = (failed or list(self.runs.values()))[-1]
            attempt.result, attempt.passed, attempt.score = run.check.result, run.triage.passed, run.score
            attempt.failing, attempt.lower_is_better = _count_failing(failed), run.lower_is_better
            attempt.failure = run.failure(brief=True) if failed and not run.carried else None
            if run.carried:
                attempt.passed, attempt.score, attempt.not_rerun = None, None, True
        if self.logged and (attempt.result is None or self.logged[-1].result == "partial"):
            attempt.result = self.logged[-1].result
        return attempt


@dataclass
class Series:
    """All that was tried since the checks last passed, as far as the history still holds it."""

    records: list[Record] = field(default_factory=list)
    attempts: list[RecordedAttempt] = field(default_factory=list)
    """The baseline comes first, if there is one."""
    attempt_count: int = 0
    """How many attempts there were, whether or not the history still holds them."""
    failing: set[str] = field(default_factory=set)
    """The names of the checks whose failure no run has cleared."""
    recoveries: list[str] = field(default_factory=list)
    mended: datetime | None = None
    """When a true pass ended the series."""

    @property
    def last_failure(self) -> RecordedRun | None:
        """The failure that the series is about, even if it has passed since. A check outranks a script."""
        runs = [run for attempt in self.attempts for run in attempt.failed_runs]
        runs = [run for run in runs if run.check.name in self.failing] or runs
        return next(reversed([run for run in runs if not run.check.script] or runs), None)

    @property
    def troubled(self) -> bool:
        return bool(self.last_failure) or any(each.outcome.verdict.severity for each in self.records)


async def read_series(runtime: Runtime, loop: Loop, records: Sequence[Record] | None = None) -> list[Series]:
    """The series in these records, or else in the loop's whole history: oldest first, and at least one."""
    given, records = records, await runtime.reader.history(loop.name) if records is None else records
    if any(each.event and each.outcome.status is Status.COUNTED and not each.attempt for each in records):
        whole = records if given is None else await runtime.reader.history(loop.name)
        records = await asyncio.to_thread(_track_again, loop, whole, records, runtime.settings)
    records = [each for each in records if each.event and each.outcome.status in _READ_STATUSES]
    by_series = groupby(_with_final_numbers(records), key=lambda pair: pair[1].series)
    return [_SeriesReader(loop).read(list(pairs)) for _, pairs in by_series] or [Series()]


def _with_final_numbers(records: Sequence[Record]) -> list[tuple[Record, AttemptRecord]]:
    """Pair each record with its attempt. A number that fell later also holds for the records before it."""
    pairs, attempt = [], next((each.attempt for each in records if each.attempt), AttemptRecord())
    for record in records:
        attempt = record.attempt or attempt
        pairs.append((record, attempt))
    lowest: dict[int, int] = {}
    for _, attempt in reversed(pairs):
        attempt.number = min(attempt.number, lowest.get(attempt.series, attempt.number))
        lowest[attempt.series] = attempt.number
    return pairs


def _track_again(
    loop: Loop, whole: Sequence[Record], records: Sequence[Record], settings: Settings
) -> list[Record]:
    """Release 0.1.0 stored no checks and no attempts, so the trackers make them in a replay."""
    inputs: list[events.Event | Arrival] = []
    if loop.contract and not any(isinstance(each.event, events.Open) for each in whole):
        inputs.append(events.Open(loop=loop.name, max=loop.contract.max))
    for record in whole:
        if record.event and record.outcome.status is Status.COUNTED:
            # The facts are read again from the excerpts, but the stored triage was made from the whole text.
            event, facts = reduce(replace(record.event, loop=loop.name))
            facts.triage = (record.facts and record.facts.triage) or facts.triage
            inputs.append(Arrival(event, facts, record.outcome.time))
    replay = Replay(settings)
    lines = [line for each in replay.play(inputs) for line in each.history.get(loop.name, ())]
    replayed = {new.outcome.event: new for new in map(msgspec.json.Decoder(Record).decode, lines)}
    # The iterations that the loop counted and the replay did not see came before the oldest record.
    state = replay.documents.get(LOOP_PREFIX + loop.name)
    trimmed = max(0, _iterations(loop) - _iterations(read_loop(state))) if state else 0
    attempts = [each.attempt for each in replayed.values() if each.attempt]
    for attempt in attempts:
        attempt.number += trimmed if attempt.series == attempts[0].series else 0
    pairs = ((old, replayed.get(old.outcome.event) or Record(old.outcome)) for old in records)
    return [replace(old, checks=new.checks, attempt=new.attempt) for old, new in pairs]


def _iterations(loop: Loop) -> int:
    return loop.course.used if loop.course else loop.iterations


class _SeriesReader:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._series = Series()
        self._plan: str | None = None
        self._latest: dict[str, RecordedRun] = {}
        self._early_runs: dict[str, list[RecordedRun]] = {}
        """Results that came before their commit, by its short sha."""

    def read(self, pairs: Sequence[tuple[Record, AttemptRecord]]) -> Series:
        series = self._series
        for record, state in pairs:
            if record.outcome.status is Status.DUPLICATE:
                self._add_missing_diff(record)
                continue
            self._take(record, state)
            if current := self._current(state):
                current.record = state
            series.records.append(record)
            series.attempt_count = state.number
            # A verdict that release 0.1.0 stored stands, even if a replay would lift it.
            mended = state.mended and (
                not record.outcome.verdict.severity or record.outcome.rule == "on-success"
            )
            series.mended = (series.mended or record.outcome.time) if mended else None
        return series

    def _take(self, record: Record, state: AttemptRecord) -> None:
        event, facts, time = record.event, record.facts or Facts(), record.outcome.time
        is_head = isinstance(event, events.Commit) and (self._loop.forge or event.source == "driver")
        if (files := changed_files(event, facts)) or (is_head and state.number):
            self._add_change(self._extend(state, time), event, facts, files)
        for check in record.checks:
            self._add_run(record, state, _run_in(record, check, self._loop.known))
        if isinstance(event, events.Attempt):
            self._extend(state, time).logged.append(event)
        elif isinstance(event, events.Check) and event.work:
            self._extend(state, time).work = event.output or _WORK[event.work]
        elif isinstance(event, _RECOVERIES):
            self._series.recoveries.append(record.outcome.reason)
            self._plan = event.reason or None

    def _current(self, state: AttemptRecord) -> RecordedAttempt | None:
        attempts = self._series.attempts
        return attempts[-1] if attempts and attempts[-1].record.number == state.number else None

    def _extend(self, state: AttemptRecord, time: datetime) -> RecordedAttempt:
        """The attempt with this number, which has now lasted until ``time``."""
        attempts = self._series.attempts
        if self._current(state) is None:
            # In a declared loop the work starts when the last check ends, whenever its change is seen.
            started = attempts[-1].ended if attempts and self._loop.contract else time
            attempts.append(RecordedAttempt(state, started, time, self._plan))
            self._plan = None
        attempts[-1].ended = time
        return attempts[-1]

    def _add_change(
        self, attempt: RecordedAttempt, event: events.Event | None, facts: Facts, files: list[str]
    ) -> None:
        attempt.files.update(dict.fromkeys(files))
        attempt.tampering += [each for each in facts.tampering if each not in attempt.tampering]
        if isinstance(event, events.Edit):
            attempt.edit_diffs.append((event.path, _diff_of(event, facts)))
        elif isinstance(event, events.Commit):
            attempt.sha, attempt.commit_diff = event.sha, event.diff or attempt.commit_diff
            attempt.account = event.title if event.source == "driver" else None
            for run in self._early_runs.pop(event.sha[:7], ()):
                attempt.add_run(run)

    def _add_run(self, record: Record, state: AttemptRecord, run: RecordedRun) -> None:
        series = self._series
        series.failing -= set(run.check.cleared)
        if run.fails:
            series.failing.add(run.check.name)
        sha = getattr(record.event, "sha", None) if self._loop.forge else None
        head = current.sha if (current := self._current(state)) else None
        if sha and head and sha[:7] != head[:7]:
            self._early_runs.setdefault(sha[:7], []).append(run)
            return
        attempt = self._extend(state, record.outcome.time)
        attempt.sha = attempt.sha or sha
        attempt.add_run(run)
        self._latest[run.check.name] = run
        if not run.fails:
            self._carry_failures(attempt, run.check)

    def _carry_failures(self, attempt: RecordedAttempt, passed: CheckRecord) -> None:
        """An attempt does not pass while the ledger holds that something else fails."""
        attempt.runs = {name: run for name, run in attempt.runs.items() if not run.carried}
        for name in passed.still_failing:
            run = self._latest.get(name) or RecordedRun(CheckRecord(name=name, result="fail"), Triage())
            left = without_fixed(run.triage, passed.fixed)
            if name not in attempt.runs or left != run.triage:
                attempt.runs[name] = self._latest[name] = dataclasses.replace(run, triage=left, carried=True)

    def _add_missing_diff(self, record: Record) -> None:
        """When two sources report one save, the second may have the text that the first lacked."""
        edit, attempts = record.event, self._series.attempts
        if isinstance(edit, events.Edit) and attempts and attempts[-1].edit_diffs[-1:] == [(edit.path, "")]:
            attempts[-1].edit_diffs[-1] = edit.path, _diff_of(edit, record.facts or Facts())


def _run_in(record: Record, check: CheckRecord, known: list[str]) -> RecordedRun:
    event, triage = record.event, check.triage or (record.facts and record.facts.triage) or Triage()
    # A failure may have been declared known after this run.
    triage = without_known(triage, known)
    run = RecordedRun(replace(check, result="pass") if triage.result == "pass" else check, triage)
    if isinstance(event, events.Check):
        run.score, run.lower_is_better, run.url = event.score, event.lower_is_better, event.url
    if isinstance(event, events.Check | events.Log | events.Command | events.Tool):
        run.output = event.output or ""
    return run


def _diff_of(edit: events.Edit, facts: Facts) -> str:
    return facts.diff or edit_diff(edit.path, edit.old or "", edit.new or "")


def _count_failing(failed: list[RecordedRun]) -> int | None:
    """Count over all jobs. The cells of a matrix that fail alike count once."""
    if not failed:
        return 0
    count = measure(failed[-1].triage).failing
    ids = {each.id for run in failed if run.triage.tool for each in run.triage.failures}
    return None if count is None else max(count, len(ids))


def _joined(texts: list[str]) -> str | None:
    return "; ".join(filter(None, texts)) or None
