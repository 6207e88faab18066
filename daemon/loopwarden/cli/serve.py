"""The commands that run in the foreground until they are stopped."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopwarden.cli.options import example, json_option

if TYPE_CHECKING:
    from loopwarden.model.notices import Notice
    from loopwarden.settings import Settings

listen_option = click.option("--listen", metavar="HOST:PORT", help="Serve HTTP on this address.")


@click.command(epilog=example("loopwarden serve ~/src/shop"))
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@listen_option
@click.option("--mode", type=click.Choice(["enforce", "observe"]), help="`observe` denies nothing.")
@json_option
def serve(paths: tuple[Path, ...], listen: str | None, mode: str | None, as_json: bool) -> None:
    """Run the daemon in the foreground, also watching each PATH.

    It prints notices as they come, and logs to standard error. SIGHUP reloads the settings.
    """
    _survive_an_early_reload()
    import asyncio
    from contextlib import suppress

    import msgspec

    from loopwarden.cli.display import print_notice
    from loopwarden.service import daemon
    from loopwarden.settings.features import WatchSettings

    extra = [WatchSettings(path=path.absolute()) for path in paths]

    def load() -> "Settings":
        settings = _load(listen, mode)
        configured = {watch.path.resolve() for watch in settings.watch}
        new = [watch for watch in extra if watch.path.resolve() not in configured]
        return settings.model_copy(update={"watch": [*settings.watch, *new]})

    def show(notice: "Notice") -> None:
        # A closed terminal or a full disk is no reason to stop guarding.
        with suppress(OSError):
            print_notice(msgspec.to_builtins(notice), as_json)

    asyncio.run(daemon.serve(load, show))


@click.command(epilog=example("loopwarden relay --listen 127.0.0.1:8377"))
@listen_option
def relay(listen: str | None) -> None:
    """Run only the webhook receiver: HTTP in, Redis stream out."""
    _survive_an_early_reload()
    import asyncio

    from loopwarden.service import daemon

    asyncio.run(daemon.relay(lambda: _load(listen)))


def _survive_an_early_reload() -> None:
    """Until the daemon listens for it, SIGHUP would end the process."""
    signal.signal(signal.SIGHUP, lambda *_: None)


def _load(listen: str | None, mode: str | None = None) -> "Settings":
    from loopwarden.settings import load_settings

    return load_settings(({"http": {"listen": listen}} if listen else {}) | ({"mode": mode} if mode else {}))
