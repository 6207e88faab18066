"""The commands that run, configure, pause and stop the daemon, in the foreground or under systemd."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopwarden import locations, system_daemon
from loopwarden.autostart import UNIT, has_a_daemon
from loopwarden.cli import example, json_option
from loopwarden.cli.display import clock, print_answer, print_json, print_notice
from loopwarden.client import Client
from loopwarden.errors import BadInput, Unreachable, UsageError, explaining_os_errors
from loopwarden.service.systemd import unit_path, unit_text

if TYPE_CHECKING:
    from loopwarden.model.notices import Notice
    from loopwarden.settings import Settings

_SHUTDOWN_SECONDS = 60
_WITHOUT_SYSTEMD = "have your service manager run `loopwarden serve`"
_HIDDEN_FROM_THE_SYSTEM_UNIT = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
# The checks need the user's tools, and the daemon must agree with the commands on where its files are.
_INHERITED_VARIABLES = ("PATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME")

listen_option = click.option("--listen", metavar="HOST:PORT", help="Serve HTTP on this address.")


@click.command(epilog=example("loopwarden serve ~/src/shop"))
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@listen_option
@click.option("--mode", type=click.Choice(["enforce", "observe"]), help="`observe` denies nothing.")
@json_option
def serve(paths: tuple[Path, ...], listen: str | None, mode: str | None, as_json: bool) -> None:
    """Run the daemon in the foreground, and watch the given folders.

    It prints notices as they come, and logs to standard error. SIGHUP reloads the settings.
    """
    _ignore_sighup()
    _import_aiohttp_without_certificates()
    import asyncio

    import msgspec

    from loopwarden.service import daemon
    from loopwarden.settings.features import WatchSettings

    extra = [WatchSettings(path=path.absolute()) for path in paths]

    def load() -> "Settings":
        settings = _load_settings(listen, mode)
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
    """Run only the webhook receiver, which writes to Redis."""
    _ignore_sighup()
    import asyncio

    from loopwarden.service import daemon

    asyncio.run(daemon.relay(lambda: _load_settings(listen)))


def _ignore_sighup() -> None:
    """SIGHUP would end the process until the daemon installs its own handler."""
    signal.signal(signal.SIGHUP, lambda *_: None)


def _import_aiohttp_without_certificates() -> None:
    """It would load all of the system's, twice. ``open_session`` loads them once, if a call goes out."""
    chosen, os.environ["SSL_CERT_FILE"] = os.environ.get("SSL_CERT_FILE"), os.devnull
    import aiohttp  # noqa: F401

    del os.environ["SSL_CERT_FILE"]
    os.environ.update({} if chosen is None else {"SSL_CERT_FILE": chosen})


def _load_settings(listen: str | None, mode: str | None = None) -> "Settings":
    from loopwarden.settings import load_settings

    return load_settings(({"http": {"listen": listen}} if listen else {}) | ({"mode": mode} if mode else {}))


@click.command(epilog=example("loopwarden pause --for 2h"))
@click.option("--for", "length", metavar="DURATION", help="Such as 20m or 2h; by default until `unpause`.")
@json_option
def pause(length: str | None, as_json: bool) -> None:
    """Deny nothing for a while. Loops are still judged, and notices still go out."""
    answer = Client().pause(length)
    until = clock(answer["paused_until"]) if answer["paused_until"] else "`loopwarden unpause`"
    print_answer(as_json, answer, f"Paused: nothing is denied until {until}.")


@click.command(epilog=example("loopwarden unpause"))
@json_option
def unpause(as_json: bool) -> None:
    """End a pause."""
    print_answer(as_json, Client().unpause(), "The pause is over.")


@click.command(epilog=example("loopwarden shutdown"))
@json_option
def shutdown(as_json: bool) -> None:
    """Stop the daemon cleanly, and wait until it has.

    Agents' hooks do not start it again; any other command that needs it does.
    """
    was_running = _stop_daemon()
    text = "The daemon has stopped." if was_running else "No daemon was running."
    print_answer(as_json, {"stopped": was_running}, text)


def _stop_daemon() -> bool:
    """Return whether one was running."""
    client = Client(autostart=False)
    was_running, asked = has_a_daemon(client.state_dir), False
    if not was_running and system_daemon.is_meant(client.state_dir):
        raise UsageError(f"loopwarden is a system service here; stop it with `sudo systemctl stop {UNIT}`")
    deadline = time.monotonic() + _SHUTDOWN_SECONDS
    while has_a_daemon(client.state_dir):
        if not asked and client.running():
            client.shutdown()
            asked = True
        if time.monotonic() > deadline:
            raise Unreachable(f"the daemon has not stopped after {_SHUTDOWN_SECONDS} s")
        time.sleep(0.02)
    if client.state_dir.is_dir():
        locations.shutdown_marker(client.state_dir).touch()
    return was_running


@click.group(epilog=example("loopwarden config check"))
def config() -> None:
    """Check, show or reload the settings."""


@config.command(epilog=example("loopwarden config check --config /etc/loopwarden/config.toml"))
@json_option
def check(as_json: bool) -> None:
    """Load the settings and this repository's .loopwarden.toml, and say what is wrong with them."""
    from loopwarden.settings import load_settings
    from loopwarden.sources.files import added_watches
    from loopwarden.workspace.repository_rules import read_rules, rules_here

    settings, file = load_settings(), locations.config_file()
    if settings.redis.url:
        settings.open_store()  # This checks the URL without connecting.
    watches = list(settings.watch)
    with suppress(BadInput):  # The list is no part of the settings, and the system daemon's is private.
        watches += added_watches(settings.state_dir)
    summary = {
        "store": "redis" if settings.redis.url else "sqlite",
        "state_dir": str(settings.state_dir),
        "mode": settings.mode,
        "watches": list(dict.fromkeys(str(watch.path) for watch in watches)),
        "webhooks": list(settings.webhooks),
        "schedules": list(settings.schedules),
        "sinks": list(settings.sinks),
    }
    lines = [f"{file}: the settings are good." if file else "There is no settings file; the defaults apply."]
    for name, value in summary.items():
        lines.append(f"  {name:10} {value if isinstance(value, str) else ', '.join(value) or 'none'}")
    rules = rules_here()
    if own := str(rules) if read_rules(rules) else None:
        lines.append(f"{own}: this repository's rules are good.")
    print_answer(as_json, {"ok": True, "file": file and str(file), "repository": own, **summary}, lines)


@config.command(epilog=example("loopwarden config show"))
@json_option
def show(as_json: bool) -> None:
    """Print every setting in force, with secrets hidden."""
    import tomlkit

    from loopwarden.settings import load_settings

    values = load_settings().model_dump(mode="json", exclude_none=True)
    return print_json(values) if as_json else click.echo(tomlkit.dumps(values), nl=False)


@config.command(epilog=example("loopwarden config reload"))
@json_option
def reload(as_json: bool) -> None:
    """Have the running daemon read its settings again, as SIGHUP does."""
    Client(autostart=False).reload()
    print_answer(as_json, {"reloaded": True}, "The daemon has reloaded its settings.")


scope_option = click.option("--system/--user", help="The hardened system unit, or your own (the default).")
root_option = click.option(
    "--root", type=click.Path(path_type=Path), help="Work under this folder, and do not call systemctl."
)


@click.group(epilog=example("loopwarden service install"))
def service() -> None:
    """Run the daemon as a systemd service."""


@service.command(epilog=example("loopwarden service install", "sudo loopwarden service install --system"))
@scope_option
@root_option
@click.option("--dry-run", is_flag=True, help="Print the unit, and change nothing.")
@json_option
def install(system: bool, root: Path | None, dry_run: bool, as_json: bool) -> None:
    """Write the unit, enable it and start it."""
    path, text = _unit_file(system, root), unit_text(system, locations.program(), _unit_environment(system))
    if not dry_run:
        if root is None:
            _check_unit_can_run(system)
        is_new = not path.exists()
        _write_unit(path, text)
        if root is None:
            try:
                _systemctl(system, "daemon-reload")
            except Unreachable as error:
                # `service uninstall` needs systemd too, so it could not remove the unit.
                if is_new:
                    _write_unit(path, None)
                raise Unreachable(f"{error}. Where systemd does not run, {_WITHOUT_SYSTEMD}") from None
            _start_unit(system)
    if as_json:
        print_json({"path": str(path), "unit": text, "started": not dry_run and root is None})
    elif dry_run:
        click.echo(f"# {path}\n{text}", nl=False)
    else:
        click.echo(f"Wrote {path}." if root else f"Wrote {path}; the service is enabled and running.")


@service.command(epilog=example("loopwarden service uninstall"))
@scope_option
@root_option
@json_option
def uninstall(system: bool, root: Path | None, as_json: bool) -> None:
    """Stop the service and remove its unit. Settings and state stay."""
    path = _unit_file(system, root)
    if installed := path.exists():
        if root is None:
            _systemctl(system, "disable", "--now", UNIT)
        _write_unit(path, None)
        if root is None:
            _systemctl(system, "daemon-reload")
    text = f"Removed {path}." if installed else f"There is no {path}."
    print_answer(as_json, {"path": str(path), "removed": installed}, text)


def _unit_file(system: bool, root: Path | None) -> Path:
    return unit_path(system) if root is None else root / unit_path(system).relative_to("/")


def _unit_environment(system: bool) -> dict[str, str]:
    config = locations.config_file() if os.environ.get(locations.CONFIG_VARIABLE) else None
    environment = {locations.CONFIG_VARIABLE: str(config)} if config else {}
    if not system:
        environment |= {name: os.environ[name] for name in _INHERITED_VARIABLES if os.environ.get(name)}
        if os.environ.get("LOOPWARDEN_STATE_DIR"):
            environment["LOOPWARDEN_STATE_DIR"] = str(locations.state_dir())
    return environment


def _check_unit_can_run(system: bool) -> None:
    if shutil.which("systemctl") is None:
        raise Unreachable(f"there is no systemctl here; {_WITHOUT_SYSTEMD}")
    for place in (sys.executable, os.path.realpath(sys.executable), __file__) if system else ():
        if any(Path(place).is_relative_to(folder) for folder in _HIDDEN_FROM_THE_SYSTEM_UNIT):
            raise UsageError(
                f"the system unit cannot see {place}; install loopwarden under /opt or /usr/local"
            )


def _write_unit(path: Path, text: str | None) -> None:
    with explaining_os_errors(f"cannot change {path}"):
        if text is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


def _start_unit(system: bool) -> None:
    _systemctl(system, "enable", UNIT)
    if not system:
        _stop_daemon()  # A daemon that a command started would hold the state folder's lock.
    _systemctl(system, "restart", UNIT)


def _systemctl(system: bool, *arguments: str) -> None:
    command = ["systemctl", *([] if system else ["--user"]), *arguments]
    with explaining_os_errors("cannot run systemctl", Unreachable):
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise Unreachable(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
