"""Cuts a loop's history into stretches of trouble, and each stretch into rounds.

A stretch is longer than an episode: whoever takes over wants to know all that was tried since the check last
passed, also before a recovery or a small step forward.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from loopwarden.model import events
from loopwarden.model.arrivals import Record
from loopwarden.model.facts import Facts
from loopwarden.model.limits import Limits
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.reports.rounds import Round
from loopwarden.reports.runs import Run, run_in

_AT_EASE = (Verdict.OK, Verdict.DONE)


@dataclass
class Stretch:
    records: list[Record] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    red: dict[str, Run] = field(default_factory=dict)
    """The checks that still fail at its end."""
    recoveries: list[str] = field(default_factory=list)
    mended: datetime | None = None
    """When a true pass ended it."""

    @property
    def last_red(self) -> Run | None:
        """The failure that it is about, whether or not that has passed since."""
        runs = [run for each in self.rounds for run in each.red]
        standing = [run for run in runs if run.name in self.red] or runs
        return next((run for run in reversed(standing) if run.formal), standing[-1] if standing else None)

    @property
    def troubled(self) -> bool:
        return bool(self.last_red) or any(each.outcome.verdict.severity for each in self.records)


def stretches_of(loop: Loop, records: Sequence[Record], limits: Limits) -> list[Stretch]:
    """Oldest first; there is always one."""
    reader = _Reader(loop, limits, any(run_in(record, loop.known) for record in records))
    for record in records:
        reader.take(record)
    return reader.stretches


def _account_in(commit: events.Commit) -> str | None:
    return commit.title if commit.source == "driver" else None


class _Reader:
    def __init__(self, loop: Loop, limits: Limits, sees_runs: bool) -> None:
        self.stretches = [Stretch()]
        self._loop = loop
        self._by_head = loop.kind in ("pull-request", "branch")
        self._lapse_seconds = limits.lapse_hours * 3600
        self._sees_runs = sees_runs
        self._plan: str | None = None

    @property
    def _stretch(self) -> Stretch:
        return self.stretches[-1]

    @property
    def _round(self) -> Round | None:
        return self._stretch.rounds[-1] if self._stretch.rounds else None

    def take(self, record: Record) -> None:
        event, status = record.event, record.outcome.status
        if status is Status.DUPLICATE and isinstance(event, events.Edit):
            self._add_text(event)
        if status is not Status.COUNTED or event is None:
            return
        if isinstance(event, events.Open) or self._has_lapsed(record) or self._moves_on(record):
            self._begin_stretch()
        self._take_change(record, record.facts or Facts())
        if run := run_in(record, self._loop.known):
            self._take_run(record, run)
        self._take_word(record)
        self._stretch.records.append(record)
        if record.outcome.verdict not in _AT_EASE:
            self._stretch.mended = None

    def _has_lapsed(self, record: Record) -> bool:
        if self._loop.kind != "observed" or not self._stretch.records:
            return False
        last = self._stretch.records[-1].outcome
        idle = (record.outcome.time - last.time).total_seconds()
        return idle > self._lapse_seconds and last.verdict is not Verdict.ESCALATE

    def _moves_on(self, record: Record) -> bool:
        """With nothing failing, a commit ends the work in hand; so does a prompt, unless it came as help."""
        stretch = self._stretch
        if self._loop.kind != "observed" or stretch.red or record.outcome.verdict not in _AT_EASE:
            return False
        event = record.event
        return isinstance(event, events.Commit) or (isinstance(event, events.Prompt) and not stretch.troubled)

    def _take_change(self, record: Record, facts: Facts) -> None:
        event, time = record.event, record.outcome.time
        if isinstance(event, events.Edit) and event.ok:
            # With no check in sight, or no text, coming back to a file is all that tells two tries apart.
            blind = not self._loop.contract and (not self._sees_runs or event.new is None)
            again = blind and self._round is not None and event.path in self._round.files
            changing = self._open_round(time, anew=again)
            changing.edits.append(event)
            changing.add_change([event.path], facts)
        elif isinstance(event, events.Command) and event.writes:
            self._open_round(time).add_change(event.writes, facts)
        elif isinstance(event, events.Commit) and (self._by_head or event.diff or _account_in(event)):
            changing = self._head(event.sha, time) if self._by_head else self._open_round(time)
            changing.account = _account_in(event)
            changing.sha, changing.commit_diff = event.sha, event.diff or changing.commit_diff
            changing.add_change(facts.files, facts)

    def _take_run(self, record: Record, run: Run) -> None:
        event, time = record.event, record.outcome.time
        if not run.reported and (self._loop.contract or not (run.formal or run.fails or self._stretch.red)):
            return
        if not run.formal and not run.fails and run.name not in self._stretch.red:
            return
        tried = self._round_of(event, run, time)
        tried.add_run(run)
        tried.ended = time
        stretch = self._stretch
        if run.fails:
            stretch.red[run.name], stretch.mended = run, None
        elif record.outcome.rule != "tamper":
            stretch.red = {name: red for name, red in stretch.red.items() if not run.mends(red)}
            if not stretch.red and record.outcome.verdict in _AT_EASE:
                stretch.mended = stretch.mended or time

    def _round_of(self, event: events.Event | None, run: Run, time: datetime) -> Round:
        if self._by_head and (sha := getattr(event, "sha", None)):
            return self._head(sha, time)
        number = event.iteration if isinstance(event, events.Check) else None
        latest = self._round
        renumbered = number is not None and latest is not None and latest.iteration not in (None, number)
        relapse = run.fails and self._stretch.mended is not None
        if latest is None or renumbered or relapse or self._loop.kind == "schedule":
            latest = self._open_round(time, anew=True)
        latest.iteration = latest.iteration if number is None else number
        return latest

    def _take_word(self, record: Record) -> None:
        event = record.event
        if isinstance(event, events.Attempt):
            latest = self._round
            if latest is None or latest.entry or not latest.changes:
                latest = self._open_round(record.outcome.time, anew=True)
            latest.entry, latest.ended = event, record.outcome.time
        elif isinstance(event, events.Reset | events.Resume | events.Extend | events.Wrong):
            self._stretch.recoveries.append(record.outcome.reason)
            self._plan = event.reason or None

    def _add_text(self, edit: events.Edit) -> None:
        """A second source's sight of a save can have the text that the first lacked."""
        edits = self._round.edits if self._round else []
        if edits and edits[-1].path == edit.path and edits[-1].new is None:
            edits[-1] = edit

    def _head(self, sha: str, time: datetime) -> Round:
        if self._round is None or self._round.sha != sha:
            self._open_round(time, anew=True).sha = sha
        return self._stretch.rounds[-1]

    def _open_round(self, time: datetime, anew: bool = False) -> Round:
        if self._stretch.mended:
            self._begin_stretch()
        latest = self._round
        if latest is None or anew or latest.is_over:
            # In a declared loop the work starts when the last check ends, whenever its change is seen.
            follows = latest is not None and self._loop.contract is not None
            latest = Round(latest.ended if latest and follows else time, time, plan=self._plan)
            self._stretch.rounds.append(latest)
            self._plan = None
        latest.ended = time
        return latest

    def _begin_stretch(self) -> None:
        if self._stretch.records:
            self.stretches.append(Stretch())
        self._plan = None
