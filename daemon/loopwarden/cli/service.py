"""``service``: runs the daemon under systemd."""

import io
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from loopwarden import locations
from loopwarden.autostart import UNIT
from loopwarden.cli.operations import shutdown
from loopwarden.cli.options import example, json_option, print_answer, print_json
from loopwarden.errors import BadInput, Unreachable, UsageError
from loopwarden.service.units import unit_path, unit_text

_HIDDEN_FROM_THE_SYSTEM_UNIT = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
# The checks need the user's tools, and the daemon must agree with the commands on where its files are.
_CARRIED_OVER = ("PATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME")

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
@click.pass_context
def install(context: click.Context, system: bool, root: Path | None, dry_run: bool, as_json: bool) -> None:
    """Write the unit, enable it and start it."""
    path, text = _place(system, root), unit_text(system, locations.program(), _environment(system))
    if not dry_run:
        if root is None:
            _check_it_can_run(system)
        _write(path, text)
        if root is None:
            _start(context, system)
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
    path = _place(system, root)
    if installed := path.exists():
        if root is None:
            _systemctl(system, "disable", "--now", UNIT)
        _write(path, None)
        if root is None:
            _systemctl(system, "daemon-reload")
    print_answer(
        as_json,
        {"path": str(path), "removed": installed},
        f"Removed {path}." if installed else f"There is no {path}.",
    )


def _place(system: bool, root: Path | None) -> Path:
    return unit_path(system) if root is None else root / unit_path(system).relative_to("/")


def _environment(system: bool) -> dict[str, str]:
    config = locations.config_file() if os.environ.get(locations.CONFIG_VARIABLE) else None
    environment = {locations.CONFIG_VARIABLE: str(config)} if config else {}
    if not system:
        environment |= {name: os.environ[name] for name in _CARRIED_OVER if os.environ.get(name)}
        if os.environ.get("LOOPWARDEN_STATE_DIR"):
            environment["LOOPWARDEN_STATE_DIR"] = str(locations.state_dir())
    return environment


def _check_it_can_run(system: bool) -> None:
    if shutil.which("systemctl") is None:
        raise Unreachable("there is no systemctl here; have your service manager run `loopwarden serve`")
    for place in (sys.executable, os.path.realpath(sys.executable), __file__) if system else ():
        if any(Path(place).is_relative_to(folder) for folder in _HIDDEN_FROM_THE_SYSTEM_UNIT):
            raise UsageError(
                f"the system unit cannot see {place}; install loopwarden under /opt or /usr/local"
            )


def _write(path: Path, text: str | None) -> None:
    try:
        if text is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    except OSError as error:
        raise BadInput(f"cannot change {path}: {error.strerror}") from None


def _start(context: click.Context, system: bool) -> None:
    _systemctl(system, "daemon-reload")
    _systemctl(system, "enable", UNIT)
    if not system:
        # One that a command started holds the state folder.
        with redirect_stdout(io.StringIO()):
            context.invoke(shutdown, as_json=False)
    _systemctl(system, "restart", UNIT)


def _systemctl(system: bool, *arguments: str) -> None:
    command = ["systemctl", *([] if system else ["--user"]), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise Unreachable(f"cannot run systemctl: {error.strerror}") from None
    if done.returncode:
        raise Unreachable(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
