"""Runs the daemon's components, and keeps track of which of them work."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from loopwarden.engine.documents import LoopReader
from loopwarden.engine.engine import Engine
from loopwarden.errors import LoopwardenError, Unreachable
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.store.protocol import NewerFormat, Snapshot, StoreDamaged, StoreDown

log = logging.getLogger(__name__)

T = TypeVar("T")
FAULTS_KEY = "faults"
REFRESH_SECONDS = 60.0
"""How often a process that has faults writes them to the board again, to show that it still runs."""
GENERAL_MEND = "The daemon keeps trying; its log has more."
_MEND_REDIS = "Start Redis, or correct `redis.url`."
_MEND_SQLITE = "If its disk is full, free some room; otherwise check the file's owner and mode."
_STALE_SECONDS = 5 * REFRESH_SECONDS
_PROBE_SECONDS = 2.0
_STEADY_SECONDS = 3.0
"""A task that has run for this long after a crash counts as working again."""
_LONGEST_RESTART_SECONDS = 30.0


class Health(Struct):
    ok: bool
    detail: str = ""
    vital: bool = True
    """True if the daemon is not ready without this component."""
    mend: str = ""
    """What a person can do about a fault."""
    since: float = field(default_factory=time.time)
    """When ``ok`` last changed."""
    covered: bool = False
    """True if another daemon does this work, so that nothing is lost while this one cannot."""
    explains: tuple[str, ...] = ()
    """The components that fail because this one does. They get no notices of their own."""


class Runtime:
    """What a component gets from the daemon. A reload makes a new runtime, with the same engine and store.

    A component is a module with ``start(runtime)``, listed in ``service/daemon.py``.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.store = engine.store
        self.settings = engine.settings
        self.site = engine.site
        """This daemon's name. It stays the same after a restart, and no other daemon has it."""
        self.reader = LoopReader(engine.store)
        self.health: dict[str, Health] = {}
        self.untested: set[str] = set()
        """The components that count as working only because nothing has used them yet."""
        self.store_identity: str | None = None
        self._must_probe_writes = False
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._provided: dict[type, Any] = {}

    def provide(self, component: object) -> None:
        """Lets routes and other components find this object by its class."""
        self._provided[type(component)] = component

    def find(self, kind: type[T]) -> T | None:
        """Returns None for a component that this process does not run, as on a relay."""
        return self._provided.get(kind)

    def component(self, kind: type[T]) -> T:
        if (component := self.find(kind)) is None:
            raise Unreachable(f"this daemon runs no {kind.__name__}")
        return component

    def expect(self, name: str) -> None:
        """Registers a component that only use can test. Until then, a fault from before a restart stands."""
        self.health[name] = Health(True, vital=False)
        self.untested.add(name)

    def report(
        self,
        name: str,
        ok: bool,
        detail: str = "",
        vital: bool = True,
        *,
        mend: str = "",
        covered: bool = False,
        explains: tuple[str, ...] = (),
    ) -> None:
        """Records the health of a component, whose name looks like ``watch:PATH`` or ``sink:NAME``.

        The log, ``status``, ``doctor``, the digest, the metrics and the ``health`` notices all read this.
        """
        before, detail = self.health.get(name), detail and mask_secrets(detail)
        since = before.since if before and before.ok == ok else time.time()
        self.health[name] = Health(ok, detail, vital, "" if ok else mend, since, covered, explains)
        self.untested.discard(name)
        if not ok and (before is None or before.ok):
            log.warning("%s: %s", name, detail)
        elif ok and before is not None and not before.ok:
            log.info("%s: working again", name)

    async def watch_store(self) -> None:
        while True:
            if self.settings.redis.url:
                # Other programs can fill Redis, and its replicas can fail, while this daemon is idle.
                self.doubt_store()
            await self.probe_store()
            await asyncio.sleep(_PROBE_SECONDS)

    def doubt_store(self) -> None:
        """Makes the next probe try a write too, because a store that is full still answers reads."""
        self._must_probe_writes = True

    async def probe_store(self) -> str | None:
        """Updates the store's health, and returns its identity if it answers."""
        identity, error = None, None
        try:
            identity = self.store_identity = await self.store.identity()
            if self._must_probe_writes and self.engine.trouble is None:
                await self.store.check_writable()
                self._must_probe_writes = False
        except LoopwardenError as refusal:
            error = refusal
        self._report_store(error or self.engine.trouble)
        return identity

    def _report_store(self, error: LoopwardenError | None) -> None:
        detail, mend = str(error or ""), ""
        if isinstance(error, StoreDamaged):
            detail, mend = error.cause, error.mend
        elif isinstance(error, StoreDown):
            usual = _MEND_REDIS if self.settings.redis.url else _MEND_SQLITE
            mend = f"{error.mend or usual} The daemon recovers by itself."
        self.report("store", error is None, detail, mend=mend)

    def spawn(self, name: str, run: Callable[[], Awaitable[None]], vital: bool = True) -> None:
        """Runs a task until it returns. After a crash or an outage of the store, it is started again."""
        if name in self._tasks:
            raise ValueError(f"{name} is running already")
        self.health.setdefault(name, Health(True, vital=vital))
        self._tasks[name] = asyncio.create_task(self._supervise(name, run, vital), name=name)

    async def cancel(self, name: str) -> None:
        if task := self._tasks.pop(name, None):
            task.cancel()
            await asyncio.wait([task])
        self.health.pop(name, None)

    async def close(self) -> None:
        await asyncio.gather(*(self.cancel(name) for name in list(self._tasks)))

    async def _supervise(self, name: str, run: Callable[[], Awaitable[None]], vital: bool) -> None:
        pause, recovery = 0.1, None
        # A cancelled task whose clean-up fails raises that error instead, and must not be started again.
        while self._tasks.get(name) is asyncio.current_task():
            began = time.monotonic()
            try:
                await run()
                self._tasks.pop(name, None)
                return
            except StoreDown:
                # The fault is the store's, so it is reported there and not for this task.
                self.doubt_store()
                pause = 0.5
            except Exception as error:
                cause = str(error)
                if not isinstance(error, LoopwardenError):
                    log.exception("%s crashed", name)
                    cause = f"crashed: {type(error).__name__}"
                self.report(name, False, cause, vital)
                steady = time.monotonic() - began > _STEADY_SECONDS
                pause = 0.1 if steady else min(2 * pause, _LONGEST_RESTART_SECONDS)
                if recovery:
                    recovery.cancel()
                recovery = asyncio.get_running_loop().call_later(
                    pause + _STEADY_SECONDS, self._report_recovery, name, self.health[name]
                )
            await asyncio.sleep(pause)

    def _report_recovery(self, name: str, fault: Health) -> None:
        if self.health.get(name) is fault:
            self.report(name, True, vital=fault.vital)


class Fault(Struct, kw_only=True):
    part: str
    site: str
    since: datetime
    detail: str
    mend: str


class SiteFaults(Struct, kw_only=True):
    failing: list[Fault] = []
    announced: list[Fault] = []
    """The faults that have had a notice, and are still owed one of their recovery."""
    guest: bool = False
    updated: float = 0.0
    """The time of the last write, by the store's clock."""


class FaultBoard(Struct):
    """The one document in which every daemon and relay on a store lists its faults."""

    sites: dict[str, SiteFaults] = {}

    @classmethod
    def read(cls, loaded: Snapshot) -> "FaultBoard":
        return msgspec.json.decode(loaded.body_of(FAULTS_KEY) or b"{}", type=cls)

    def others(self, site: str, now: float) -> list[SiteFaults]:
        """Returns the other processes that still run, but no guest: its faults concern only its owner."""
        return [
            each
            for name, each in self.sites.items()
            if name != site and not each.guest and now - each.updated < _STALE_SECONDS
        ]


def own_faults(runtime: Runtime) -> list[Fault]:
    """Returns this process's faults, less those that another fault explains."""
    failing = {name: each for name, each in runtime.health.items() if not (each.ok or each.covered)}
    explained = {name for each in failing.values() for name in each.explains}
    return [
        Fault(
            part=name,
            site=runtime.site,
            since=datetime.fromtimestamp(each.since, UTC),
            detail=each.detail,
            mend=each.mend or GENERAL_MEND,
        )
        for name, each in failing.items()
        if name not in explained
    ]


async def all_faults(runtime: Runtime) -> list[Fault]:
    """Returns this process's faults and then, if the store answers, those of the others that share it."""
    faults = own_faults(runtime)
    if runtime.settings.redis.url and not any(fault.part == "store" for fault in faults):
        with suppress(StoreDown, NewerFormat):
            board = FaultBoard.read(await runtime.store.load([FAULTS_KEY]))
            others = board.others(runtime.site, await runtime.store.now())
            faults += [fault for each in others for fault in each.failing]
    return faults
