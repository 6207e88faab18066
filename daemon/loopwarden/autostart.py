"""Starts the daemon for a command that needs it. Any number of commands may try at once."""

import fcntl
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from loopwarden import locations, system_daemon
from loopwarden.errors import BadSettings, Unreachable, explaining_os_errors

UNIT = system_daemon.UNIT
_START_SECONDS = 60
_LARGEST_LOG = 5 * 2**20
# These variables belong to the command that happens to start the daemon, which must not inherit them.
_CALLER_VARIABLES = (
    *locations.THRESHOLD_VARIABLES.values(),
    "LOOPWARDEN_RULES",
    "LOOPWARDEN_LOOP",
    "NOTIFY_SOCKET",
    "WATCHDOG_",
    "JOURNAL_STREAM",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_WORK_TREE",
)


def allowed() -> bool:
    return locations.switch("autostart", default=True)


def start(state_dir: Path, connect: Callable[[], socket.socket | None]) -> socket.socket:
    with explaining_os_errors(f"state_dir: cannot use {state_dir}", BadSettings):
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state_dir / "starting.lock").open("w")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if connection := connect():
            return connection
        log = state_dir / "daemon.log"
        if log.exists() and log.stat().st_size > _LARGEST_LOG:
            log.replace(log.with_suffix(".log.1"))
        logged = log.stat().st_size if log.exists() else 0
        daemon = None if _started_by_systemd() and connect() else _spawn(state_dir, log)
        deadline = time.monotonic() + _START_SECONDS
        while not (connection := connect()):
            if daemon is not None and daemon.poll() is not None:
                # The log has the failure as `serve` printed it. The caller's program adds its own name.
                printed = log.read_bytes()[logged:].decode(errors="replace")
                cause = printed.strip().removeprefix("loopwarden: ")
                if daemon.returncode == BadSettings.exit_code:
                    raise BadSettings(cause)
                if not has_a_daemon(state_dir):
                    cause = cause or f"{log} does not say why; is its disk full?"
                    raise Unreachable(f"the daemon did not start: {cause}")
            if time.monotonic() > deadline:
                raise Unreachable(f"the daemon did not start in {_START_SECONDS} s; see {log}")
            time.sleep(0.02)
        return connection


def has_a_daemon(state_dir: Path) -> bool:
    """True while a daemon holds the state folder's lock, even if it is still starting or is stopping."""
    if not state_dir.is_dir():
        return False
    with (state_dir / "daemon.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _started_by_systemd() -> bool:
    if not (locations.user_unit(UNIT).exists() and shutil.which("systemctl")):
        return False
    command = ["systemctl", "--user", "start", UNIT]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _spawn(state_dir: Path, log: Path) -> subprocess.Popen[bytes]:
    environment = {
        key: value for key, value in os.environ.items() if not key.upper().startswith(_CALLER_VARIABLES)
    }
    environment["LOOPWARDEN_STATE_DIR"] = str(state_dir)
    if environment.get(locations.CONFIG_VARIABLE):
        environment[locations.CONFIG_VARIABLE] = str(locations.config_file())
    with log.open("ab") as output:
        return subprocess.Popen(
            [*locations.program(), "serve"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
