"""Load, decide, commit: the only way in which a loop's state changes."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from loopwarden.engine.alarms import alarms_in
from loopwarden.engine.commits import as_commit, until_stored
from loopwarden.engine.intake import admit, text_size
from loopwarden.errors import Unreachable
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Outcome, Status
from loopwarden.model.policy import Overrides, Policy
from loopwarden.rules.decide import Decision, Input, decide, documents_for, loops_of, mark_of
from loopwarden.settings import Settings
from loopwarden.store.protocol import ABSENT, Commit, Conflict, Receipt, Store, StoreDown, Write

log = logging.getLogger(__name__)

BATCH = 500
_PATIENCE_SECONDS = 2.0
_TEXT_FOR_A_THREAD = 256 * 1024


@dataclass(slots=True)
class Submission:
    """Inputs that are committed together, with the stream entry that they came from."""

    inputs: Sequence[Input]
    receipt: Receipt | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    """Stays empty if another daemon settled the entry first."""


@dataclass(slots=True)
class _Request:
    deliveries: Sequence[Submission]
    done: asyncio.Future[None]
    queued: float


class Engine:
    def __init__(self, store: Store, settings: Settings, site: str = "") -> None:
        self.store = store
        self.site = site
        self.paused_until = 0.0
        self.turned = time.monotonic()
        """When the engine last came round, with work or without."""
        self.trouble: StoreDown | None = None
        """Set while the store cannot be used. What was submitted waits, and is not lost."""
        self.waiting = 0
        self.observers: list[Callable[[Decision, float], None]] = []
        """Told of each committed decision, and of the seconds that its oldest input waited."""
        self.overrides: Overrides = lambda loops: {}
        self._queue: deque[_Request] = deque()
        self._work = asyncio.Event()
        self._offers: set[asyncio.Future[list[Outcome]]] = set()
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self._patterns = settings.triage.compiled()

    @property
    def enforcing(self) -> bool:
        return self.settings.mode == "enforce" and time.time() >= self.paused_until

    def policy_for(self, inputs: Iterable[Input]) -> Policy:
        settings, overrides = self.settings, self.overrides(loops_of(inputs))
        return Policy(settings.rules, self.enforcing, str(settings.reports_dir), self.site, overrides)

    async def submit(self, *events: Event | Dismissal) -> list[Outcome]:
        """Commit the events together, and give their outcomes in order.

        It waits while the store is down. Cancelling the wait does not take the events back.
        """
        delivery = Submission(await self.admit(events, uuid4().hex[:20], time.time()))
        await self.settle([delivery])
        return delivery.outcomes

    async def offer(self, *events: Event | Dismissal) -> list[Outcome]:
        """``submit`` for a caller who would rather be refused than wait for the store."""
        if self.trouble is not None:
            raise StoreDown(str(self.trouble))
        if self.waiting > self.settings.http.max_backlog:
            raise Unreachable(f"{self.waiting} events are waiting to be judged; send these again later")
        await self.store.identity()
        submitting = asyncio.ensure_future(self.submit(*events))
        self._offers.add(submitting)
        submitting.add_done_callback(self._offers.discard)
        while not (await asyncio.wait([submitting], timeout=_PATIENCE_SECONDS))[0]:
            if self.trouble is not None:
                raise StoreDown(
                    f"{self.trouble}; the daemon holds these events in memory and keeps trying, "
                    "so send again only those that have an id"
                )
        return submitting.result()

    async def admit(self, events: Sequence[Event | Dismissal], spare_id: str, arrived: float) -> list[Input]:
        now = datetime.fromtimestamp(arrived, UTC)

        def admit_all() -> list[Input]:
            return [
                admit(event, f"{spare_id}.{index}" if index else spare_id, now, self._patterns)
                for index, event in enumerate(events)
            ]

        if sum(map(text_size, events)) > _TEXT_FOR_A_THREAD:
            return await asyncio.to_thread(admit_all)
        return admit_all()

    async def settle(self, deliveries: Sequence[Submission]) -> None:
        """Commit the deliveries, and fill in their outcomes."""
        await self.enqueue(deliveries)

    def enqueue(self, deliveries: Sequence[Submission]) -> Awaitable[None]:
        """``settle`` for a caller with other work: they are committed whether or not this is awaited."""
        request = _Request(deliveries, asyncio.get_running_loop().create_future(), time.monotonic())
        self._queue.append(request)
        self.waiting += _size(deliveries)
        self._work.set()
        return request.done

    async def run(self) -> None:
        while True:
            self.turned = time.monotonic()
            if self._queue:
                await self._turn()
                continue
            self._work.clear()
            await self._work.wait()

    def nudge(self) -> None:
        """Have an idle engine come round once, which shows in ``turned``."""
        self._work.set()

    async def drain(self) -> None:
        """Wait until everything submitted so far is committed."""
        await self.settle([])

    async def _turn(self) -> None:
        requests: list[_Request] = []
        size = 0
        for request in self._queue:
            requests.append(request)
            if (size := size + _size(request.deliveries)) >= BATCH:
                break
        deliveries = _each_entry_once(each for request in requests for each in request.deliveries)
        await self._commit(deliveries, requests[0].queued)
        self.waiting -= size
        for request in requests:
            self._queue.popleft()
            if not request.done.done():
                request.done.set_result(None)

    async def _commit(self, deliveries: list[Submission], queued: float) -> None:
        while deliveries:
            try:
                decision = await self._attempt(deliveries)
            except Conflict as conflict:
                settled = set(conflict.acknowledged)
                deliveries = [each for each in deliveries if each.receipt not in settled]
                continue
            except Exception as error:
                await self._isolate(deliveries, queued, error)
                return
            outcomes = iter(decision.outcomes)
            for delivery in deliveries:
                delivery.outcomes = [next(outcomes) for _ in delivery.inputs]
            self._tell_observers(decision, time.monotonic() - queued)
            return

    async def _attempt(self, deliveries: list[Submission]) -> Decision:
        inputs = [item for delivery in deliveries for item in delivery.inputs]
        policy = self.policy_for(inputs)
        keys, marks = list(documents_for(inputs)), [mark_of(item) for item in inputs]
        while True:
            loaded = await until_stored(partial(self.store.load, keys, marks), self._note_trouble)
            found = [loaded.documents.get(key) for key in keys]
            bodies = {key: each.body if each else None for key, each in zip(keys, found, strict=True)}
            decision = decide(bodies, loaded.marks, inputs, policy)
            if not decision.missing:
                break
            keys += decision.missing
        commit = as_commit(decision, self.settings.retention)
        for key, body in alarms_in(decision, bodies, loaded.marks, inputs, policy).items():
            commit.writes[key] = Write(body, self.settings.retention.loops)
        commit.versions = {
            key: each.version if each else ABSENT for key, each in zip(keys, found, strict=True)
        }
        commit.receipts = [delivery.receipt for delivery in deliveries if delivery.receipt]
        await until_stored(partial(self._send, commit), self._note_trouble)
        return decision

    async def _send(self, commit: Commit) -> None:
        """A commit that timed out may have been applied, so that same commit is sent until it is answered."""
        if self.trouble is not None:
            # Refused by a full store, it would hold up the stream entries whose removal frees the room.
            commit.even_if_full = any(each.receipt for request in self._queue for each in request.deliveries)
        await self.store.commit(commit)

    async def _isolate(self, deliveries: list[Submission], queued: float, error: Exception) -> None:
        """Find the delivery that cannot be committed and reject it, so that it blocks no other."""
        if len(deliveries) > 1:
            half = len(deliveries) // 2
            await self._commit(deliveries[:half], queued)
            await self._commit(deliveries[half:], queued)
            return
        log.error("cannot commit an event", exc_info=error)
        (delivery,) = deliveries
        cause = f"a bug in loopwarden kept it from storing this event ({type(error).__name__})"
        delivery.inputs = [
            Dismissal(status=Status.REJECTED, reason=cause, id=uuid4().hex[:20], time=item.time)
            for item in delivery.inputs
        ]
        try:
            delivery.outcomes = (await self._attempt(deliveries)).outcomes
        except Conflict:
            log.info("another daemon settled it")

    def _tell_observers(self, decision: Decision, seconds: float) -> None:
        for crash in decision.crashes:
            log.error("a rule crashed; its event was rejected", exc_info=crash)
        for observer in self.observers:
            try:
                observer(decision, seconds)
            except Exception:
                log.exception("an observer of the engine crashed")

    def _note_trouble(self, trouble: StoreDown | None) -> None:
        # Waiting for the store is turning: a restart would not bring it back.
        self.turned = time.monotonic()
        self.trouble = trouble


def _each_entry_once(deliveries: Iterable[Submission]) -> list[Submission]:
    """A reader that was started again, as by a reload, takes up entries that are still queued here."""
    first: dict[object, Submission] = {}
    for delivery in deliveries:
        first.setdefault(delivery.receipt or id(delivery), delivery)
    return list(first.values())


def _size(deliveries: Sequence[Submission]) -> int:
    return sum(len(delivery.inputs) for delivery in deliveries)
