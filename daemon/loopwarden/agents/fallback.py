"""What the shim does when its first request fails: find the daemon, start it, or reply without it."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from loopwarden import autostart, locations, system_daemon
from loopwarden.agents import shim
from loopwarden.errors import LoopwardenError

_NOT_RUNNING = (FileNotFoundError, ConnectionRefusedError)
_STARTING_SECONDS = 6.0
_SECONDS_BETWEEN_STARTS = 30.0
_RECONNECTIONS = 60
_POLL_SECONDS = 5.0
_START = "from loopwarden.client import Client; Client().ping()"


def recover(
    client: str, origin: str, rest: Sequence[str], payload: bytes, first_error: OSError | None, seconds: float
) -> bytes:
    """Return the hook's reply.

    ``first_error`` is from the shim's own try, and ``seconds`` is the time left.
    """
    deadline = time.monotonic() + seconds
    began, state = time.time() - (shim.SECONDS - seconds), None
    _restore_environment(rest)
    try:
        state = locations.state_dir()
        socket = str(locations.socket_path(state))
        if "--wait" in rest:
            return _wait(socket, client, origin, payload)
        if first_error is not None and not isinstance(first_error, _NOT_RUNNING) and os.path.exists(socket):  # noqa: PTH110
            raise first_error
        while True:
            with suppress(*_NOT_RUNNING):
                return _ask(socket, client, origin, payload, deadline)
            _start(state)
            if time.monotonic() > deadline - 0.05:
                raise LoopwardenError("its daemon is still starting, and takes over once it is up")
            time.sleep(0.03)
    except OSError as error:
        cause = f"its daemon cannot be used ({error.strerror or error})"
    except LoopwardenError as error:
        cause = str(error)
    from loopwarden.agents.spool import reply_without_daemon

    return reply_without_daemon(client, origin, payload, cause, state, began)


def _restore_environment(pins: Sequence[str]) -> None:
    """Restore the variables that ``install`` saw. A client may clear them, or be started from a desktop."""
    chosen = os.environ.get(locations.CONFIG_VARIABLE)
    pinned = dict(pin.split("=", 1) for pin in pins if "=" in pin)
    if chosen and chosen != pinned.get(locations.CONFIG_VARIABLE):
        pinned.pop("LOOPWARDEN_STATE_DIR", None)
    os.environ.update({name: value for name, value in pinned.items() if not os.environ.get(name)})


def _ask(socket: str, client: str, origin: str, payload: bytes, deadline: float) -> bytes:
    signal.setitimer(signal.ITIMER_REAL, max(0.05, deadline - time.monotonic()))
    try:
        return shim.ask(socket, client, origin, payload)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _start(state: Path) -> None:
    """Start a daemon, or raise if none is starting. A daemon that cannot start must not delay every call."""
    if system_daemon.is_meant(state):
        raise LoopwardenError(
            "the system service cannot see your files; `loopwarden init` sets up your own daemon"
        )
    if locations.shutdown_marker(state).exists():
        raise LoopwardenError("its daemon was shut down")
    if not autostart.allowed():
        raise LoopwardenError("its daemon is not running, and `autostart` is off")
    stamp = state / "hook-started"
    age = abs(time.time() - stamp.stat().st_mtime) if stamp.exists() else float("inf")
    if age >= _SECONDS_BETWEEN_STARTS:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        stamp.touch()
        command, quiet = [sys.executable, "-P", "-c", _START], subprocess.DEVNULL
        subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    elif age > _STARTING_SECONDS:
        raise LoopwardenError(f"its daemon did not start (see {state / 'daemon.log'})")


def _wait(socket: str, client: str, origin: str, payload: bytes) -> bytes:
    """Wait for a wake-up, even across restarts of the daemon. If no daemon runs at first, return at once."""
    owner, failures = _client_process(client), _RECONNECTIONS
    while failures <= _RECONNECTIONS:
        with suppress(OSError):
            # Wait without a time limit only if the daemon says that the session can be woken.
            if not _ask(socket, f"{client}/wakeable", origin, payload, time.monotonic() + shim.SECONDS):
                break
            failures = 0
            return _ask_while_alive(owner, socket, f"{client}/wait", origin, payload)
        if (failures := failures + 1) <= _RECONNECTIONS:
            time.sleep(2)
    return b""


def _client_process(name: str) -> int:
    from loopwarden.agents.clients import client_named

    process = client_named(name).process_above(os.getppid())
    return process.pid if process else os.getppid()


def _ask_while_alive(owner: int, socket: str, route: str, origin: str, payload: bytes) -> bytes:
    """Ask the daemon, and exit if the client dies. A killed client would leave this process behind."""

    def exit_if_orphaned(*_: object) -> None:
        try:
            os.kill(owner, 0)
        except OSError:
            sys.exit(0)

    before = signal.signal(signal.SIGALRM, exit_if_orphaned)
    signal.setitimer(signal.ITIMER_REAL, _POLL_SECONDS, _POLL_SECONDS)
    try:
        return shim.ask(socket, route, origin, payload)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
