"""The engine loads, decides and commits. A loop's state changes in no other way."""

import asyncio
import logging
import math
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from loopwarden.engine.intake import LARGE, Packed, admit, admit_packed, reject, text_size
from loopwarden.engine.large_text import read_apart
from loopwarden.engine.loading import load_and_decide
from loopwarden.engine.pacing import Pacing
from loopwarden.engine.publish import alarm_causes, as_commit, retry_while_down
from loopwarden.engine.workers import WorkerDied
from loopwarden.errors import CannotWrite, Unreachable, explaining_os_errors
from loopwarden.model.events import Event, Sender
from loopwarden.model.jobs import forge_queue
from loopwarden.model.limits import Limits
from loopwarden.model.outcomes import Dismissal, Outcome, Status
from loopwarden.model.policy import Overrides, Policy
from loopwarden.rules.decide import Decision, Input, loops_of, mark_of
from loopwarden.settings import Settings
from loopwarden.store.protocol import Conflict, NewerFormat, Receipt, Snapshot, Store, StoreDown, Transaction

log = logging.getLogger(__name__)

BATCH = 500
LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, float("inf"))
_OFFER_SECONDS = 2.0
_PAUSE_FILE = "paused-until"

Observer = Callable[[Decision, float], None]
"""Is called with each committed decision, and the seconds that its oldest input waited."""


@dataclass(slots=True)
class Submission:
    """Inputs that are committed together, with the stream entry that they came from."""

    inputs: Sequence[Input]
    receipt: Receipt | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    """The list stays empty if another daemon acknowledged the entry first."""


@dataclass(slots=True)
class _QueuedRequest:
    submissions: Sequence[Submission]
    done: asyncio.Future[None]
    queued: float


class Engine:
    def __init__(self, store: Store, settings: Settings, site: str = "") -> None:
        self.store = store
        self.site = site
        self.paused_until = 0.0
        self.last_active = time.monotonic()
        """When the engine last showed that it does not hang. The watchdog reads this."""
        self.trouble: StoreDown | None = None
        """The error of the store, while it is down. Submitted events wait meanwhile, and are not lost."""
        self.waiting = 0
        self.pacing = Pacing()
        self.observers: list[Observer] = []
        self.overrides: Overrides = lambda loops: {}
        self._queue: deque[_QueuedRequest] = deque()
        self._has_work = asyncio.Event()
        self._likely_documents: set[str] = set()
        self._offers: set[asyncio.Future[list[Outcome]]] = set()
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self.me = settings.me
        self._patterns = settings.triage.compiled()
        without_api = (name for name, source in settings.webhooks.items() if not source.has_credentials)
        self._policy = replace(
            settings.policy(),
            reports=str(settings.reports_dir),
            site=self.site,
            me=self.me,
            queues_without_api=frozenset(forge_queue(f"{Sender.WEBHOOK}:{name}") for name in without_api),
        )

    @property
    def enforcing(self) -> bool:
        return self.settings.mode == "enforce" and time.time() >= self.paused_until

    def limits_for(self, loop: str) -> Limits:
        return replace(self._policy, overrides=self.overrides([loop])).limits_for(loop)

    def policy_for(self, inputs: Iterable[Input]) -> Policy:
        return replace(self._policy, enforce=self.enforcing, overrides=self.overrides(loops_of(inputs)))

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        self.observers.append(observer)
        try:
            yield
        finally:
            self.observers.remove(observer)

    async def submit(self, *events: Event | Dismissal | Packed) -> list[Outcome]:
        """Commits the events together, and returns their outcomes in order.

        This waits while the store is down. Cancelling the wait does not take the events back.
        """
        submission = Submission(await self.admit(events, uuid4().hex[:20], time.time()))
        await self.settle([submission])
        return submission.outcomes

    def submit_later(self, event: Event) -> None:
        """Queues a small event ahead of all later ones, for a caller that must not wait for the store."""
        self.settle([Submission([admit(event, uuid4().hex[:20], datetime.now(UTC))])])

    async def offer(self, *events: Event | Dismissal | Packed) -> list[Outcome]:
        """Works like ``submit``, but raises instead of waiting for a store that is down."""
        if self.trouble is not None:
            raise StoreDown(str(self.trouble))
        if self.waiting > self.settings.http.max_backlog:
            raise Unreachable(f"{self.waiting} events are waiting to be judged; send these again later")
        await self.store.identity()
        submitting = asyncio.ensure_future(self.submit(*events))
        self._offers.add(submitting)
        submitting.add_done_callback(self._offers.discard)
        while not (await asyncio.wait([submitting], timeout=_OFFER_SECONDS))[0]:
            if self.trouble is not None:
                raise StoreDown(
                    f"{self.trouble}; the daemon holds these events in memory and keeps trying, "
                    "so send again only those that have an id"
                )
        return submitting.result()

    async def preview(self, *events: Event | Dismissal) -> Decision:
        """Returns what would become of the events if they were new. Nothing is stored."""
        inputs = await self.admit(events, "preview", time.time())
        policy = replace(self.policy_for(inputs), reports=None)
        return (await load_and_decide(self.store.load, inputs, (), policy, set())).decision

    async def admit(
        self, events: Sequence[Event | Dismissal | Packed], spare_id: str, arrived: float
    ) -> list[Input]:
        """Prepares events for the rules. ``spare_id`` and ``arrived`` stand in for a missing id and time."""
        now = datetime.fromtimestamp(arrived, UTC)
        inputs = []
        for index, event in enumerate(events):
            if index:
                await self.pacing.give_way()
            spare = f"{spare_id}.{index}" if index else spare_id
            if isinstance(event, Packed) or text_size(event) > LARGE:
                inputs.append(await self._admit_apart(event, spare, now))
            else:
                inputs.append(admit(event, spare, now, self._patterns))
        return inputs

    async def _admit_apart(self, item: Event | Dismissal | Packed, spare_id: str, now: datetime) -> Input:
        packed = item if isinstance(item, Packed) else Packed(item, {})
        await self.pacing.give_way()
        try:
            return await read_apart(admit_packed, packed, spare_id, now, self._patterns)
        except (WorkerDied, RecursionError) as error:
            return reject(packed.event, f"its text could not be read: {error}", spare_id, now)

    def settle(self, submissions: Sequence[Submission]) -> Awaitable[None]:
        """Commits the submissions and fills in their outcomes, whether or not the result is awaited."""
        request = _QueuedRequest(submissions, asyncio.get_running_loop().create_future(), time.monotonic())
        self._queue.append(request)
        self.waiting += _count_inputs(submissions)
        self._has_work.set()
        return request.done

    async def run(self) -> None:
        while True:
            self.last_active = time.monotonic()
            if self._queue:
                await self._commit_next_batch()
                continue
            self._has_work.clear()
            await self._has_work.wait()

    def nudge(self) -> None:
        """Wakes an idle engine, so that it updates ``last_active``."""
        self._has_work.set()

    async def drain(self) -> None:
        """Waits until everything that was submitted so far is committed."""
        await self.settle([])

    async def _commit_next_batch(self) -> None:
        requests, size = [], 0
        for request in self._queue:
            requests.append(request)
            if (size := size + _count_inputs(request.submissions)) >= BATCH:
                break
        submissions = _each_entry_once(each for request in requests for each in request.submissions)
        await self._commit(submissions, requests[0].queued)
        self.waiting -= size
        for request in requests:
            self._queue.popleft()
            if not request.done.done():
                request.done.set_result(None)

    async def _commit(self, submissions: list[Submission], queued: float) -> None:
        while submissions:
            try:
                decision = await self._try_commit(submissions)
            except Conflict as conflict:
                acknowledged = set(conflict.acknowledged)
                submissions = [each for each in submissions if each.receipt not in acknowledged]
                continue
            except NewerFormat:
                raise  # A newer release has upgraded the store, so this daemon ends. No event is at fault.
            except Exception as error:
                await self._reject_faulty(submissions, queued, error)
                return
            outcomes = iter(decision.outcomes)
            for submission in submissions:
                submission.outcomes = [next(outcomes) for _ in submission.inputs]
            self._notify_observers(decision, time.monotonic() - queued)
            return

    async def _try_commit(self, submissions: list[Submission]) -> Decision:
        inputs = [item for submission in submissions for item in submission.inputs]
        policy, marks = self.policy_for(inputs), [mark_of(item) for item in inputs]

        def load(keys: Sequence[str], marks: Sequence[str]) -> Awaitable[Snapshot]:
            return retry_while_down(partial(self.store.load, keys, marks), self._set_trouble)

        decision, bodies, loaded = await load_and_decide(load, inputs, marks, policy, self._likely_documents)
        retention = self.settings.retention
        commit = as_commit(decision, retention)
        commit.writes |= alarm_causes(decision, bodies, loaded.marks, inputs, policy, retention.loops)
        commit.versions = {key: loaded.version_of(key) for key in bodies}
        commit.receipts = [submission.receipt for submission in submissions if submission.receipt]
        # A commit that timed out may have been applied, so the same commit is sent until it is answered.
        await retry_while_down(partial(self._send, commit), self._set_trouble)
        return decision

    async def _send(self, commit: Transaction) -> None:
        if self.trouble is not None:
            # If a full store refused this commit, it would block the stream entries whose removal frees room.
            commit.even_if_full = any(each.receipt for request in self._queue for each in request.submissions)
        await self.store.commit(commit)

    async def _reject_faulty(self, submissions: list[Submission], queued: float, error: Exception) -> None:
        """Finds the submission that cannot be committed and rejects it, so that it blocks no other."""
        if len(submissions) > 1:
            half = len(submissions) // 2
            await self._commit(submissions[:half], queued)
            await self._commit(submissions[half:], queued)
            return
        log.error("cannot commit an event", exc_info=error)
        (submission,) = submissions
        cause = f"a bug in loopwarden kept it from storing this event ({type(error).__name__})"
        submission.inputs = [
            Dismissal(status=Status.REJECTED, reason=cause, id=uuid4().hex[:20], time=item.time)
            for item in submission.inputs
        ]
        try:
            submission.outcomes = (await self._try_commit(submissions)).outcomes
        except Conflict:
            log.info("another daemon settled it")

    def _notify_observers(self, decision: Decision, seconds: float) -> None:
        for crash in decision.crashes:
            log.error("a rule crashed; its event was rejected", exc_info=crash)
        for observer in self.observers:
            try:
                observer(decision, seconds)
            except Exception:
                log.exception("an observer of the engine crashed")

    def _set_trouble(self, trouble: StoreDown | None) -> None:
        # Waiting for the store counts as activity, because a restart would not bring the store back.
        self.last_active = time.monotonic()
        self.trouble = trouble


def _each_entry_once(submissions: Iterable[Submission]) -> list[Submission]:
    """After a reload, a stream's new reader submits entries that are still queued from the old reader."""
    first: dict[object, Submission] = {}
    for submission in submissions:
        first.setdefault(submission.receipt or id(submission), submission)
    return list(first.values())


def _count_inputs(submissions: Sequence[Submission]) -> int:
    return sum(len(submission.inputs) for submission in submissions)


def pause(engine: Engine, seconds: float | None) -> None:
    """Has the engine judge but deny nothing, also after a restart. None pauses until ``unpause``."""
    engine.paused_until = math.inf if seconds is None else time.time() + seconds
    file = engine.settings.state_dir / _PAUSE_FILE
    with explaining_os_errors(f"paused, but a restart would end it: cannot write {file}", CannotWrite):
        file.write_text(str(engine.paused_until))


def unpause(engine: Engine) -> None:
    engine.paused_until = 0.0
    file = engine.settings.state_dir / _PAUSE_FILE
    failure = f"unpaused, but a restart would pause again: cannot remove {file}"
    with explaining_os_errors(failure, CannotWrite):
        file.unlink(missing_ok=True)


def restore_pause(engine: Engine) -> None:
    with suppress(FileNotFoundError, ValueError):
        engine.paused_until = float((engine.settings.state_dir / _PAUSE_FILE).read_text())


def describe_pause(engine: Engine) -> dict[str, object]:
    paused = time.time() < engine.paused_until
    timed = paused and math.isfinite(engine.paused_until)
    until = datetime.fromtimestamp(engine.paused_until, UTC) if timed else None
    return {"paused": paused, "paused_until": until}


class EngineStats:
    """An observer that counts what the engine has committed, for the metrics."""

    def __init__(self) -> None:
        self.events: Counter[str] = Counter()
        self.notices: Counter[str] = Counter()
        self.crashes = 0
        self.latencies = [0] * len(LATENCY_BOUNDS)
        self.seconds = 0.0

    def add(self, decision: Decision, seconds: float) -> None:
        self.events.update(outcome.status for outcome in decision.outcomes)
        self.notices.update(notice.kind for notice in decision.notices)
        self.crashes += len(decision.crashes)
        self.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += len(decision.outcomes)
        self.seconds += seconds * len(decision.outcomes)
