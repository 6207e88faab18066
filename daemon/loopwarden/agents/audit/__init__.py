"""Says what would have come of past sessions.

This process reads them in order, since a session can repeat or continue an earlier one. Workers judge them.
"""

import os
import pickle
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from loopwarden.agents.audit.judging import (
    AuditAlarm,
    AuditLine,
    AuditReceipt,
    Judged,
    SessionJudge,
    SessionSummary,
    Standing,
    Unreadable,
)
from loopwarden.agents.audit.playback import PastSession
from loopwarden.agents.transcripts import Recording
from loopwarden.agents.transcripts.reader import UNDATED, ReadProgress, SeenIds
from loopwarden.engine.workers import Worker, WorkerDied
from loopwarden.model.bounded import touch
from loopwarden.model.events import Event
from loopwarden.settings import Settings
from loopwarden.workspace.places import printable_name
from loopwarden.workspace.repository_rules import RepositoryRules

__all__ = ["Audit", "AuditAlarm", "AuditLine", "AuditReceipt", "SessionSummary", "Unreadable"]

_MAX_SCRIPTS = 100
_MOST_WORKERS = 3
"""Reading is about a third of the work, so it cannot keep more of them busy."""
_BATCH_STEPS, _BATCH_BYTES = 250, 2**20
_BATCHES_AHEAD = 16
"""How far the reading may run ahead of the output. It bounds the memory."""


class _History(NamedTuple):
    """A loop so far. The next run of a script in the same folder continues from it."""

    loop_id: str
    ended: datetime = UNDATED
    judged: Future[Judged] | None = None


class _HandedOver(NamedTuple):
    """Steps of one session that a worker has been given."""

    file: Path
    judged: Future[Judged]
    folder: str | None = None
    """With the faults in reading the session, this is given only in its last batch."""
    faults: Sequence[Unreadable] = ()


class _Lane:
    """A worker, with a thread that hands it one batch after another."""

    def __init__(self, judge: SessionJudge) -> None:
        self.worker, self.thread = Worker.forked(judge.judge), ThreadPoolExecutor(1)
        self._given: deque[Future[Judged]] = deque(maxlen=_BATCHES_AHEAD)

    def load(self) -> int:
        return sum(not each.done() for each in self._given)

    def submit(
        self, steps: list[bytes], after: Future[Judged] | None, new: SessionSummary | None
    ) -> Future[Judged]:
        """The steps follow those of ``after``. With ``new``, they begin that session, in the same loop."""

        def judge() -> Judged:
            before = after.result().standing if after else None
            standing = Standing(new, before.documents if before else {}) if new else before
            judged: Judged = self.worker.call(standing, steps)
            return judged

        self._given.append(judged := self.thread.submit(judge))
        return judged


@contextmanager
def _lanes(judge: SessionJudge) -> Iterator[list[_Lane]]:
    """One for each core that this process may use."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # The workers end first, so that no thread still waits for one.
    with ExitStack() as threads, ExitStack() as workers:
        lanes = []
        for _ in range(min(cores, _MOST_WORKERS)):
            lanes.append(lane := _Lane(judge))
            threads.enter_context(lane.thread)
            workers.callback(lane.worker.end)
        yield lanes


class Audit:
    def __init__(self, settings: Settings, since: datetime, progress: ReadProgress) -> None:
        self._judge = SessionJudge(settings, since)
        self._repositories = RepositoryRules(
            settings, lambda file, fault: progress.skip(file, fault) if fault else None, any_machine=True
        )
        self._since = since
        self._progress = progress
        self._seen = SeenIds()
        self._scripts: dict[str, _History] = {}

    def findings(self, sessions: Iterable[Recording]) -> Generator[AuditLine, None, None]:
        """Yield each session's alarms and receipts, and then its summary. No other thread may be running."""
        yield from self.unreadable()
        with _lanes(self._judge) as lanes:
            batches = (
                batch for each in sessions for batch in self._hand_over(each, min(lanes, key=_Lane.load))
            )
            crashes: dict[str, None] = {}
            for batch in _when_due(batches):
                try:
                    judged = batch.judged.result()
                except WorkerDied as error:
                    raise WorkerDied(f"the audit stopped at {printable_name(batch.file)}: {error}") from None
                yield from judged.lines
                crashes |= dict.fromkeys(judged.crashes)
                if batch.folder is not None:
                    if (summary := judged.standing.summed_up(batch.folder)).started:
                        yield summary
                    yield from batch.faults
                    yield from (
                        Unreadable(file=summary.file, reason=each, count=0, lines=[]) for each in crashes
                    )
                    crashes = {}

    def events(self, sessions: Iterable[Recording]) -> Iterator[Event]:
        """Yield the events that ``findings`` would judge. Their secrets are not masked yet."""
        for recording in sessions:
            history = self._history_of(recording)
            last = recording.header.started
            for entry, events in PastSession(recording, history.loop_id).play(self._seen, self._progress):
                last = entry.time
                yield from events if last >= self._since else ()
            self._remember(recording, history._replace(ended=last))

    def unreadable(self) -> Iterator[Unreadable]:
        for each in self._progress.collect():
            file = printable_name(each.file)
            yield Unreadable(file=file, reason=each.reason, count=each.count, lines=each.lines)

    def _hand_over(self, recording: Recording, lane: _Lane) -> Iterator[_HandedOver]:
        history = self._history_of(recording)
        session, judged, ended = PastSession(recording, history.loop_id), history.judged, history.ended
        file, client = printable_name(recording.file), recording.reader.client.name
        new: SessionSummary | None = SessionSummary(file=file, session=recording.header.id, client=client)
        steps: list[bytes] = []
        size, loops = 0, set[str]()
        for entry, events in session.play(self._seen, self._progress):
            if unseen := {event.loop for event in events} - loops:
                self._repositories.for_loops(
                    unseen
                )  # A faulty file of rules is reported here, and so only once.
                loops |= unseen
            try:
                steps.append(pickle.dumps((entry, events)))
            except RecursionError:
                steps.append(pickle.dumps((entry, [])))
                self._progress.skip(recording.file, "a call is nested too deeply to be judged")
            ended, size = entry.time, size + len(steps[-1])
            if len(steps) >= _BATCH_STEPS or size >= _BATCH_BYTES:
                yield _HandedOver(recording.file, judged := lane.submit(steps, judged, new))
                steps, size, new = [], 0, None
        judged = lane.submit(steps, judged, new)
        self._remember(recording, _History(history.loop_id, ended, judged))
        folder = printable_name(session.home.root) if session.home else recording.header.folder
        yield _HandedOver(recording.file, judged, folder, list(self.unreadable()))

    def _history_of(self, recording: Recording) -> _History:
        """When a script starts the agent repeatedly, its sessions form one loop, as with live hooks."""
        header = recording.header
        earlier = self._scripts.get(header.folder) if _is_scripted_run(recording) else None
        if earlier and earlier.ended <= header.started:
            return earlier
        return _History(blake2b(bytes(recording.file) + header.id.encode(), digest_size=4).hexdigest())

    def _remember(self, recording: Recording, history: _History) -> None:
        if _is_scripted_run(recording):
            touch(self._scripts, recording.header.folder, history, _MAX_SCRIPTS)
        else:
            self._scripts.pop(recording.header.folder, None)


def _is_scripted_run(recording: Recording) -> bool:
    return recording.header.scripted and bool(recording.header.folder) and not recording.is_named


def _when_due(batches: Iterable[_HandedOver]) -> Iterator[_HandedOver]:
    """Yield each batch, in order, once it is judged or the reading is far enough ahead of it."""
    waiting: deque[_HandedOver] = deque()
    for batch in batches:
        waiting.append(batch)
        while waiting and (len(waiting) >= _BATCHES_AHEAD or waiting[0].judged.done()):
            yield waiting.popleft()
    yield from waiting
