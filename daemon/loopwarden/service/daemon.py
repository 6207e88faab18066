"""Starts, reloads and stops the daemon or a relay."""

import asyncio
import gc
import linecache
import logging
import os
import signal
import sys
import time
import typing
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from aiohttp import web

from loopwarden import locations
from loopwarden.engine.engine import Engine, restore_pause
from loopwarden.engine.publish import retry_while_down
from loopwarden.engine.runtime import Health, Runtime
from loopwarden.errors import BadSettings, Unreachable
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.model.notices import Notice
from loopwarden.service import systemd
from loopwarden.service.health_notices import send_last_notice
from loopwarden.service.listeners import listen_on_port, listen_on_socket, note_request
from loopwarden.service.state_folder import access_token, lock_state_folder, relay_name, site_name
from loopwarden.settings import Settings
from loopwarden.store.protocol import FORMAT, NOTICES, StoreDown
from loopwarden.web.app import make_app
from loopwarden.web.dashboard_port import reopen_port
from loopwarden.web.routes import RELAY_ROUTES, ROUTES, Host
from loopwarden.workspace.places import Places

log = logging.getLogger(__name__)

# Each of these modules has `start(runtime)`, and they start in this order.
COMPONENTS = (
    "workspace.repository_rules",
    "engine.housekeeping",
    "reports.component",
    "sinks.component",
    "sources.files",
    "agents.hooks",
    "engine.consumers",
    "forges.verification",
    "forges.intake",
    "forges.jobs",
    "forges.polling",
    "sources.schedules",
    "driver.presence",
    "cards",
    "service.health_notices",
)
RELAY_COMPONENTS = ("forges.verification", "service.health_notices")
# These components change the whole team's store by the settings of whichever daemon runs them.
_NOT_FOR_A_GUEST = ("engine.housekeeping", "engine.consumers")
_ONLY_FOR_A_FORGE = ("forges.intake", "forges.jobs", "forges.polling")
_NEEDED_BY_A_RELAY = ("redis.url", "http.listen", "webhooks")
_NEED_A_RESTART = ("state_dir", "redis", "http.listen")
_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}
_GRACE_SECONDS = 10.0
_FOLDER_CHECK_SECONDS = 1.0
_AFTER_A_LOST_FOLDER = (
    "If the folder was moved, move it back. The next command or hook starts a new daemon, "
    "and `loopwarden import FILE` fills an empty store from a backup."
)


async def serve(load: Callable[[], Settings], show: Callable[[Notice], None]) -> None:
    """Runs the daemon until it is told to stop. ``load`` is called again on SIGHUP."""
    settings = load()
    async with AsyncExitStack() as stack:
        holds_lock = stack.enter_context(lock_state_folder(settings.state_dir))
        locations.shutdown_marker(settings.state_dir).unlink(missing_ok=True)
        process = _DaemonProcess(stack, settings, site_name(settings.state_dir), COMPONENTS)
        await process.upgrade_store()
        restore_pause(process.engine)
        process.host.token = access_token(settings.state_dir)
        await process.show_notices(show)
        runner = await process.start(ROUTES)
        await reopen_port(process.host)
        socket = locations.socket_path(settings.state_dir)
        # Once the folder is lost, a socket at this path is the next daemon's.
        stack.callback(lambda: socket.unlink(missing_ok=True) if holds_lock() else None)
        await listen_on_socket(runner, socket)
        store = "Redis" if settings.redis.url else "SQLite"
        where = " and ".join(filter(None, [str(socket), process.host.address]))
        log.info("ready: %s store, %s mode, listening on %s", store, settings.mode, where)
        watching = process.background(_watch_state_folder(process.host, runner, socket, holds_lock))
        await process.run(load)
        if watching.done():
            cause = f"the state folder {settings.state_dir} or its daemon.lock was deleted, moved or replaced"
            await send_last_notice(process.host.runtime, "state_dir", cause, _AFTER_A_LOST_FOLDER)
            raise Unreachable(f"{cause}, so the daemon has stopped. {_AFTER_A_LOST_FOLDER}")


async def _watch_state_folder(
    host: Host, runner: web.AppRunner, socket: Path, holds_lock: Callable[[], bool]
) -> None:
    """Makes a deleted socket again. If the folder is gone, this stops the daemon, as no command could."""
    while holds_lock():
        with suppress(OSError, BadSettings):
            if not socket.exists():
                await listen_on_socket(runner, socket)
                log.warning("%s was deleted, and has been made again", socket)
        await asyncio.sleep(_FOLDER_CHECK_SECONDS)
    host.stopping.set()


async def relay(load: Callable[[], Settings]) -> None:
    """Runs only the webhook receiver, which needs no state folder."""
    settings = load()
    if missing := [key for key in _NEEDED_BY_A_RELAY if not attrgetter(key)(settings)]:
        raise BadSettings(f"{locations.config_file() or 'settings'}: a relay needs {' and '.join(missing)}")
    async with AsyncExitStack() as stack:
        process = _DaemonProcess(stack, settings, relay_name(str(settings.http.listen)), RELAY_COMPONENTS)
        await process.upgrade_store()
        await process.start(RELAY_ROUTES)
        log.info("ready: relaying webhooks from %s to Redis", process.host.address)
        await process.run(load)


class _DaemonProcess:
    def __init__(
        self, stack: AsyncExitStack, settings: Settings, site: str, components: Sequence[str]
    ) -> None:
        configure_logs(settings.log_level)
        self.engine = engine = Engine(settings.open_store(), settings, site)
        stack.push_async_callback(engine.store.close)
        _free_what_imports_left()
        self.host = Host(Runtime(engine))
        engine.observers.append(self.host.stats.add)
        self._stack = stack
        self._components = components
        self._engine_task = self.background(engine.run())
        events = asyncio.get_running_loop()
        events.add_signal_handler(signal.SIGTERM, self.host.stopping.set)
        events.add_signal_handler(signal.SIGINT, self.host.stopping.set)
        events.add_signal_handler(signal.SIGHUP, self.host.reloading.set)

    async def upgrade_store(self) -> None:
        """Raises if the store has a newer format. If it is down, the components upgrade it once it is up."""
        with suppress(StoreDown):
            found = await self.engine.store.format()
            await self.engine.store.identity()
            if found < FORMAT:
                log.warning("upgraded the store from format %d to %d", found, FORMAT)

    async def show_notices(self, show: Callable[[Notice], None]) -> None:
        reader, last = self.host.runtime.reader, None

        async def follow(after: str | None) -> None:
            while True:
                try:
                    after = after or await reader.end(NOTICES)
                    async for entry_id, notice in reader.notices_after(after, follow=True):
                        after = entry_id
                        show(notice)
                except StoreDown:
                    await retry_while_down(self.engine.store.identity)

        with suppress(StoreDown):
            last = await reader.end(NOTICES)
        self.background(follow(last))

    async def start(self, routes: tuple[str, ...]) -> web.AppRunner:
        self._stack.push_async_callback(self._finish_work)
        await prepare_components(self.host.runtime, self._components)
        app = make_app(self.host, routes)
        app.middlewares.append(note_request)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        self.host.listen = partial(listen_on_port, runner)
        if listen := self.engine.settings.http.listen:
            self.host.address = await self.host.listen(listen)
        start_components(self.host.runtime, self._components)
        return runner

    async def run(self, load: Callable[[], Settings]) -> None:
        # The objects from start-up live for ever. Freezing them shortens every later garbage collection.
        gc.collect()
        gc.freeze()
        self.background(feed_watchdog(self.engine))
        systemd.notify("READY=1")
        stopping = self.background(self.host.stopping.wait())
        while True:
            reloading = asyncio.create_task(self.host.reloading.wait())
            await asyncio.wait([stopping, reloading, self._engine_task], return_when=asyncio.FIRST_COMPLETED)
            reloading.cancel()
            if self._engine_task.done():
                self._engine_task.result()
            if stopping.done():
                break
            self.host.reloading.clear()
            await self._reload(load)
        systemd.notify("STOPPING=1")
        log.info("stopping")

    async def _reload(self, load: Callable[[], Settings]) -> None:
        old = self.engine.settings
        try:
            new = load()
            if changed := [key for key in _NEED_A_RESTART if attrgetter(key)(old) != attrgetter(key)(new)]:
                raise BadSettings(f"a change of {' and '.join(changed)} needs a restart")
        except BadSettings as error:
            log.error("the settings were not reloaded, and the old ones stay: %s", error)
            mend = "Run `loopwarden config reload` once that is mended, or restart the daemon."
            self.host.runtime.health["settings"] = Health(False, str(error), vital=False, mend=mend)
            return
        configure_logs(new.log_level)
        self.engine.configure(new)
        runtime = Runtime(self.engine)
        await prepare_components(runtime, self._components)
        await self.host.runtime.close()
        self.host.runtime = runtime
        start_components(self.host.runtime, self._components)
        log.info("reloaded the settings")

    async def _finish_work(self) -> None:
        await self.host.runtime.close()
        if self._engine_task.done():
            return
        try:
            await asyncio.wait_for(self.engine.drain(), 1.0 if self.engine.trouble else _GRACE_SECONDS)
        except TimeoutError:
            if self.engine.waiting:
                log.error("%d events could not be stored before stopping", self.engine.waiting)

    def background(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(work)
        # The stack runs these in reverse order: it cancels the task, and then waits for it.
        self._stack.push_async_callback(asyncio.wait, [task])
        self._stack.callback(task.cancel)
        return task


def _free_what_imports_left() -> None:
    """The components are imported next, and take this room. Python would not give it back to the system."""
    typing.clear_overloads()  # The Redis client has thousands, which only a type checker reads.
    linecache.clearcache()
    gc.collect()


async def feed_watchdog(engine: Engine) -> None:
    """Feeds systemd's watchdog only while the engine responds, so that a daemon that hangs is restarted."""
    while allowed := systemd.watchdog_seconds():
        asked = time.monotonic()
        engine.nudge()
        await asyncio.sleep(allowed / 4)
        if engine.last_active >= asked:
            systemd.notify("WATCHDOG=1")


async def prepare_components(runtime: Runtime, components: Sequence[str]) -> None:
    """Stores what must be in place before the first event is accepted under these settings."""
    if "sinks.component" in components:
        await import_module("loopwarden.sinks.component").subscribe(runtime)


def start_components(runtime: Runtime, components: Sequence[str]) -> None:
    runtime.provide(Places())
    runtime.spawn("store", runtime.watch_store)
    redis = runtime.settings.redis
    left_out = set(_NOT_FOR_A_GUEST if redis.url and redis.guest else ())
    left_out.update(() if runtime.settings.webhooks else _ONLY_FOR_A_FORGE)
    for name in components:
        if name not in left_out:
            import_module(f"loopwarden.{name}").start(runtime)


class _LogFormatter(logging.Formatter):
    def __init__(self, journal: bool) -> None:
        super().__init__("%(message)s" if journal else "%(asctime)s %(levelname)-7s %(message)s", "%F %T")
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        text = mask_secrets(super().format(record))
        lines = ["".join(each if each.isprintable() else " " for each in line) for line in text.splitlines()]
        # The journal adds the time itself, and reads each line's priority from its prefix.
        prefix = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 2)}>" if self._journal else ""
        return "\n".join(prefix + line for line in lines)


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    stderr = os.fstat(2)
    is_journal = os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"
    handler.setFormatter(_LogFormatter(is_journal))
    # Libraries log addresses that hold tokens, so only their warnings get through.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("loopwarden").setLevel(level.upper())
