"""``export`` and ``import``: a backup of the store, which also moves it between SQLite and Redis."""

import asyncio
import shutil
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click

from loopwarden import system_daemon
from loopwarden.autostart import has_a_daemon
from loopwarden.cli import example, json_option
from loopwarden.cli.display import print_json
from loopwarden.client import Client
from loopwarden.errors import UsageError, explaining_os_errors
from loopwarden.settings import Settings, load_settings
from loopwarden.store import protocol
from loopwarden.store.backup import export_store, import_store
from loopwarden.store.protocol import Store
from loopwarden.workspace.contents import PRIVATE, replacing

Counts = Counter[type[protocol.Record]]

_NAMES: dict[type[protocol.Record], str] = {
    protocol.SavedDocument: "documents",
    protocol.SavedMark: "marks",
    protocol.SavedHistory: "histories",
    protocol.SavedTimer: "timers",
    protocol.SavedEntry: "entries",
}


@click.command(
    "export", epilog=example("loopwarden export backup.jsonl", "loopwarden export | gzip > backup.gz")
)
@click.argument("file", default="-")
@json_option
def export(file: str, as_json: bool) -> None:
    """Write a backup of the store to a file or standard output.

    Daemons may go on running: the backup is the store as it was at one instant. It holds loops,
    outcomes, notices and waiting work, but not the settings, nor the reports and snapshots on disk.
    """
    settings = _settings()
    with _destination(file) as output:
        counts = asyncio.run(_transfer(settings, export_store, output))
    if file != "-" or not as_json:
        _summarise("Exported", counts, as_json)


@click.command(
    "import",
    epilog=example(
        "loopwarden import backup.jsonl",
        "loopwarden export | LOOPWARDEN_REDIS__URL=redis://localhost loopwarden import -",
    ),
)
@click.argument("file")
@json_option
def import_(file: str, as_json: bool) -> None:
    """Fill an empty store from a backup.

    It takes the whole backup or nothing. Stop the daemon first. If FILE is -, it reads standard input.
    """
    settings = _settings()
    with _source(file) as backup:
        if Client(settings.state_dir).running():
            raise UsageError(
                f"a daemon is running for {settings.state_dir}; stop it with `loopwarden shutdown` first"
            )
        counts = asyncio.run(_transfer(settings, import_store, backup))
    _summarise("Imported", counts, as_json)


def _settings() -> Settings:
    settings = load_settings()
    is_the_systems = not settings.redis.url and system_daemon.is_meant(settings.state_dir)
    # The caller's own store would be an empty one, and its backup worthless.
    if is_the_systems and not has_a_daemon(settings.state_dir):
        raise UsageError(
            f"loopwarden is a system service here; for its store, put "
            f"`sudo LOOPWARDEN_STATE_DIR={system_daemon.STATE_DIR}` before this command"
        )
    return settings


async def _transfer(
    settings: Settings, move: Callable[[Store, IO[bytes]], Awaitable[Counts]], file: IO[bytes]
) -> Counts:
    store = settings.open_store()
    try:
        return await move(store, file)
    finally:
        await store.close()


@contextmanager
def _destination(file: str) -> Iterator[IO[bytes]]:
    """Write to a private draft first, so a failure spares the last backup and a slow pipe blocks nobody."""
    path = Path(file)
    with explaining_os_errors(f"cannot write the backup to {file}"):
        if file == "-" or (path.exists() and not path.is_file()):
            with click.open_file(file, "wb") as output, tempfile.TemporaryFile() as draft:
                yield draft
                draft.seek(0)
                shutil.copyfileobj(draft, output)
        else:
            with replacing(path.resolve(), PRIVATE) as replacement:
                yield replacement


@contextmanager
def _source(file: str) -> Iterator[IO[bytes]]:
    """Yield a copy, because an import reads the backup twice and must see the same bytes."""
    with (
        explaining_os_errors(f"cannot read the backup {file}"),
        click.open_file(file, "rb") as given,
        tempfile.TemporaryFile() as copy,
    ):
        shutil.copyfileobj(given, copy)
        copy.seek(0)
        yield copy


def _summarise(verb: str, counts: Counts, as_json: bool) -> None:
    named = {name: counts[kind] for kind, name in _NAMES.items()}
    if as_json:
        print_json(named)
    else:
        click.echo(f"{verb} " + ", ".join(f"{name}: {count}" for name, count in named.items()), err=True)
