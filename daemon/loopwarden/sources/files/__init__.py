"""Keeps a watch running for each folder that the settings or ``watch add`` name."""

import asyncio
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput, Unreachable, explaining_os_errors
from loopwarden.settings.features import WatchSettings
from loopwarden.workspace.contents import write_whole
from loopwarden.workspace.places import Places, printable_name, real_path
from loopwarden.workspace.versions import Versions

if TYPE_CHECKING:
    from loopwarden.sources.files.watch import Watch

_EXPIRY_SECONDS = 300
_LINK_SECONDS = 1.0
# The list is in a file, not the store: it is for this machine only, and is needed if Redis is down.
_ADDED_WATCHES = "watches.json"


class WatchStatus(msgspec.Struct, kw_only=True):
    path: str
    loop: str
    origin: Literal["settings", "added"]
    check: str | None
    ready: bool
    """True once the first scan is done, so that every save from now on is seen."""
    ok: bool
    detail: str
    folders: int


class Watches:
    def __init__(self, runtime: Runtime) -> None:
        self.backups = runtime.settings.state_dir / "kept"
        """The folder where ``rollback`` keeps the files that it replaces."""
        self._runtime = runtime
        self._state_dir = real_path(runtime.settings.state_dir)
        self._file = runtime.settings.state_dir / _ADDED_WATCHES
        self._saved = self._load()
        """The watches as ``watch add`` was given them, with their links unresolved."""
        self._configured = _by_root(runtime.settings.watch)
        self._added = _by_root(self._saved)
        self._running: dict[Path, Watch] = {}
        self._changing = asyncio.Lock()
        self._start_missing()

    def statuses(self) -> list[WatchStatus]:
        return [self._status(root) for root in sorted(self._running)]

    async def add(self, settings: WatchSettings) -> WatchStatus:
        """Adding a folder again changes its settings."""
        await self.follow_links()
        name = printable_name(root := real_path(settings.path))
        if root.is_relative_to(self._state_dir):
            raise BadInput(f"{name} is in loopwarden's own state_dir, which is never watched")
        if root.exists() and not root.is_dir():
            raise BadInput(f"{name} is not a folder; watch the folder that holds it")
        if root not in self._configured:
            await self._change([*self._saved_except(root), settings])
        elif settings.model_fields_set != {"path"}:
            raise BadInput(f"{name} is watched through the settings or `serve`; change it there")
        return self._status(root)

    async def remove(self, path: Path) -> None:
        await self.follow_links()
        name = printable_name(root := real_path(path))
        if root in self._configured:
            raise BadInput(f"{name} is watched through the settings or `serve`; remove it there")
        if root not in self._added:
            raise BadInput(f"{name} is not watched; `loopwarden watch list` shows what is")
        await self._change(self._saved_except(root))

    async def follow_links(self) -> None:
        """Moves each watch to where its path leads now, since a link in the path may have been changed."""
        async with self._changing:
            configured, saved = self._runtime.settings.watch, self._saved
            if not (configured or saved or self._added):
                return
            # The paths are resolved in a thread, since a network mount can hang.
            found = await asyncio.to_thread(lambda: (_by_root(configured), _by_root(saved)))
            if found == (self._configured, self._added):
                return
            before = self._wanted()
            self._configured, self._added = found
            for root, watch in list(self._running.items()):
                if (watch.settings, watch.excluded) != (self._wanted().get(root), self._excluded(root)):
                    await self._runtime.cancel(watch.name)
                    del self._running[root]
            for root in before.keys() - self._wanted().keys():
                self._runtime.health.pop(f"watch:{root}", None)
            self._start_missing()

    def expect(self, file: Path, digest: str) -> None:
        """Announces that loopwarden itself is about to write this content, so that it is no edit."""
        for root, watch in self._running.items():
            if file.is_relative_to(root):
                watch.reporter.expect(file, digest)

    async def _change(self, saved: list[WatchSettings]) -> None:
        self._write(saved)
        self._saved = saved
        await self.follow_links()

    def _saved_except(self, root: Path) -> list[WatchSettings]:
        return [each for each in self._saved if real_path(each.path) != root]

    def _wanted(self) -> dict[Path, WatchSettings]:
        return self._added | self._configured

    def _excluded(self, root: Path) -> set[Path]:
        """Returns the folders that this watch skips: the state folder, and those with their own watch."""
        return {each for each in (self._state_dir, *self._wanted()) if root in each.parents}

    def _start_missing(self) -> None:
        self._runtime.component(Places).watched = set(self._wanted())
        for root, settings in self._wanted().items():
            if root.is_relative_to(self._state_dir):
                self._runtime.report(f"watch:{root}", False, "the state_dir is never watched", vital=False)
            elif root not in self._running:
                from loopwarden.sources.files.watch import Watch  # watchfiles is slow to import.

                watch = self._running[root] = Watch(self._runtime, settings, self._excluded(root))
                self._runtime.spawn(watch.name, watch.run, vital=False)

    def _status(self, root: Path) -> WatchStatus:
        watch = self._running[root]
        health = self._runtime.health.get(watch.name)
        return WatchStatus(
            path=printable_name(root),
            loop=self._runtime.component(Places).locate(root / "-").loop,
            origin="settings" if root in self._configured else "added",
            check=watch.settings.check,
            ready=watch.ready,
            ok=health is None or health.ok,
            detail=health.detail if health else "",
            folders=watch.folders,
        )

    def _load(self) -> list[WatchSettings]:
        try:
            return added_watches(self._runtime.settings.state_dir)
        except BadInput as error:
            self._runtime.report("watches", False, str(error), vital=False)
            return []

    def _write(self, saved: list[WatchSettings]) -> None:
        values = [each.model_dump(exclude_defaults=True) for each in saved]
        with explaining_os_errors(f"cannot write {self._file}", Unreachable):
            write_whole(self._file, json.dumps(values, indent=2, default=str).encode())
        self._runtime.health.pop("watches", None)


def added_watches(state_dir: Path) -> list[WatchSettings]:
    """Returns the watches that ``watch add`` and ``init`` have saved."""
    file = state_dir / _ADDED_WATCHES
    try:
        return [WatchSettings.model_validate(each) for each in json.loads(file.read_bytes())]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(
            f"cannot read {file} ({type(error).__name__}); run `loopwarden watch add` again"
        ) from None


def _by_root(watches: list[WatchSettings]) -> dict[Path, WatchSettings]:
    return {(root := real_path(each.path)): each.model_copy(update={"path": root}) for each in watches}


def start(runtime: Runtime) -> None:
    versions = Versions(runtime.settings.state_dir)
    runtime.provide(versions)
    watches = Watches(runtime)
    runtime.provide(watches)

    async def keep_expiring() -> None:
        try:
            while True:
                horizon = time.time() - runtime.settings.retention.loops
                await asyncio.to_thread(versions.expire, horizon)
                await asyncio.sleep(_EXPIRY_SECONDS)
        finally:
            await asyncio.to_thread(versions.close)

    async def keep_following() -> None:
        while True:
            await asyncio.sleep(_LINK_SECONDS)
            await watches.follow_links()

    runtime.spawn("links", keep_following, vital=False)
    runtime.spawn("versions", keep_expiring, vital=False)
