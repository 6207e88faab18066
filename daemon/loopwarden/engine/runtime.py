"""What a running daemon offers its parts, and the supervision of their tasks."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import Struct, field

from loopwarden.engine.engine import Engine
from loopwarden.engine.loop_reader import LoopReader
from loopwarden.errors import LoopwardenError, Unreachable
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.store.protocol import StoreDamaged, StoreDown

log = logging.getLogger(__name__)

T = TypeVar("T")
_STEADY_SECONDS = 3.0
_LONGEST_PAUSE = 30.0
_REDIS_REMEDIES = {
    "maxmemory": "Raise Redis's `maxmemory`, or lower `[retention]`.",
    "wait_replicas": "Bring the replicas back, or lower `redis.wait_replicas`.",
    "Sentinel": "Start the Sentinels, or correct `redis.sentinels` and the name in `redis.url`.",
    "read only replica": "Point `redis.url` at the primary, or set `redis.sentinels`.",
}


class Health(Struct):
    ok: bool
    detail: str = ""
    vital: bool = True
    """Whether the daemon is not ready without it."""
    mend: str = ""
    """What a person can do about a fault."""
    since: float = field(default_factory=time.time)
    """When ``ok`` last changed."""
    covered: bool = False
    """Another daemon does this work, so nothing is lost while this one cannot."""
    explains: tuple[str, ...] = ()
    """The parts that fail because this one does. They get no notices of their own."""


class Runtime:
    """Made anew for each load of the settings; the engine and the store outlive it.

    A part is a module with ``start(runtime)``, listed in ``service/parts.py``.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.store = engine.store
        self.settings = engine.settings
        self.site = engine.site
        """This daemon's name: the same after a restart, and different from every other's."""
        self.archive = LoopReader(engine.store)
        self.health: dict[str, Health] = {}
        self.untested: set[str] = set()
        """Parts that count as working only because nothing has tried them yet."""
        self.store_identity: str | None = None
        self._refused = False
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._parts: dict[type, Any] = {}

    def provide(self, part: object) -> None:
        """Let routes and other parts find this object by its class."""
        self._parts[type(part)] = part

    def find(self, kind: type[T]) -> T | None:
        """For a part that a relay does not run."""
        return self._parts.get(kind)

    def part(self, kind: type[T]) -> T:
        if kind not in self._parts:
            raise Unreachable(f"this daemon runs no {kind.__name__}")
        part: T = self._parts[kind]
        return part

    def expect(self, name: str) -> None:
        """Register a part that is tested only by use. Until then, a fault from before a restart stands."""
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
        """Say how a part is doing, as ``watch:PATH`` or ``sink:NAME``.

        This is all that a part has to do: the log, ``status``, ``doctor``, the digest, the metrics and the
        ``health`` notices follow from it.
        """
        before, detail = self.health.get(name), detail and mask_secrets(detail)
        since = before.since if before and before.ok == ok else time.time()
        self.health[name] = Health(ok, detail, vital, "" if ok else mend, since, covered, explains)
        self.untested.discard(name)
        if not ok and (before is None or before.ok):
            log.warning("%s: %s", name, detail)
        elif ok and before is not None and not before.ok:
            log.info("%s: working again", name)

    async def probe_store(self) -> str | None:
        """Bring the store's health up to date, and give its identity if it answers."""
        try:
            self.store_identity = await self.store.identity()
        except LoopwardenError as error:
            self._report_store(error)
            return None
        self._report_store(self.engine.trouble or await self._refusal())
        return self.store_identity

    def _report_store(self, trouble: LoopwardenError | None) -> None:
        if isinstance(trouble, StoreDamaged):
            self.report("store", False, trouble.cause, mend=trouble.mend)
            return
        if self.settings.redis.url:
            known = (remedy for words, remedy in _REDIS_REMEDIES.items() if words in str(trouble))
            mend = next(known, "Start Redis, or correct `redis.url`.")
        else:
            mend = "If its disk is full, free some room; otherwise check the file's owner and mode."
        mend = f"{mend} The daemon recovers by itself." if isinstance(trouble, StoreDown) else ""
        self.report("store", trouble is None, str(trouble or ""), mend=mend)

    def doubt_store(self) -> None:
        """A call failed. A store that is full still answers, so it now has to show that it takes a write."""
        self._refused = True

    async def _refusal(self) -> LoopwardenError | None:
        if self._refused:
            try:
                await self.store.check_writable()
            except LoopwardenError as error:
                return error
            self._refused = False
        return None

    def spawn(self, name: str, run: Callable[[], Awaitable[None]], vital: bool = True) -> None:
        """Keep a task running until it returns: after a crash or a store outage it is started again."""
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
        while True:
            began = time.monotonic()
            try:
                await run()
                self._tasks.pop(name, None)
                return
            except StoreDown:
                # The store has its own entry in the health, and it is the one to mend.
                self.doubt_store()
                pause = 0.5
            except Exception as error:
                if not isinstance(error, LoopwardenError):
                    log.exception("%s crashed", name)
                cause = (
                    str(error) if isinstance(error, LoopwardenError) else f"crashed: {type(error).__name__}"
                )
                self.report(name, False, cause, vital)
                steady = time.monotonic() - began > _STEADY_SECONDS
                pause = 0.1 if steady else min(2 * pause, _LONGEST_PAUSE)
                if recovery:
                    recovery.cancel()
                recovery = asyncio.get_running_loop().call_later(
                    pause + _STEADY_SECONDS, self._recovered, name, self.health[name]
                )
            await asyncio.sleep(pause)

    def _recovered(self, name: str, fault: Health) -> None:
        if self.health.get(name) is fault:
            self.report(name, True, vital=fault.vital)
