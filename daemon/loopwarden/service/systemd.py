"""What systemd needs from the daemon: a unit file for this installation, and signs of life."""

import os
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from loopwarden import locations
from loopwarden.autostart import UNIT


def unit_path(system: bool) -> Path:
    return Path("/etc/systemd/system") / UNIT if system else locations.user_unit(UNIT)


def unit_text(system: bool, program: Sequence[str], environment: Mapping[str, str]) -> str:
    shipped = locations.shipped("systemd") / ("system" if system else "user") / UNIT
    # systemd expands variables in the arguments, but not in the program's path.
    words = [program[0], *(word.replace("$", "$$") for word in program[1:])]
    lines = [f"Environment={_quoted(f'{name}={value}')}" for name, value in environment.items()]
    lines.append(f"ExecStart={' '.join(map(_quoted, words))} serve")
    return re.sub(r"(?m)^ExecStart=.*$", lambda _: "\n".join(lines), shipped.read_text())


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w./=:+-]+", word):
        return word
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'


def notify(message: str) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
        manager.setblocking(False)
        manager.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


def watchdog_seconds() -> float:
    """Returns how long systemd lets this process stay silent, or 0 if it has no watchdog."""
    allowed, own_pid = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    is_watched = allowed.isdecimal() and os.environ.get("WATCHDOG_PID", own_pid) == own_pid
    return int(allowed) / 1e6 if is_watched else 0
