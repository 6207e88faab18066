"""Detects the system service's daemon, whose socket only root can open."""

import os
from contextlib import suppress
from pathlib import Path

from loopwarden import locations
from loopwarden.errors import BadSettings

UNIT = "loopwarden.service"
STATE_DIR = Path("/var/lib/loopwarden")
_UNIT_FOLDERS = ("/etc/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system")
OWN_DAEMON = "For a daemon of your own, which can see your files and agents, run `loopwarden init`."


def is_meant(state_dir: Path) -> bool:
    """True if this machine has a system service, and the caller has not set up a daemon of their own."""
    unit = _unit_text()
    if unit is None and not _is_listening():
        return False
    if os.environ.get("LOOPWARDEN_STATE_DIR") or locations.user_unit(UNIT).exists():
        return False
    config = locations.config_file()
    shared = config is None or config.resolve() == locations.SYSTEM_CONFIG.resolve()
    shared = shared or f"{locations.CONFIG_VARIABLE}={config}" in (unit or "")
    return shared and state_dir == locations.state_dir()


def answers() -> bool:
    """True if the system daemon is running, and the caller may use its socket."""
    return os.geteuid() == 0 and _is_listening()


def how_to_reach() -> str:
    if not _is_listening():
        state = f"is not running; see `systemctl status {UNIT}`, or `sudo systemctl start {UNIT}`"
    elif address := _address():
        state = f"takes commands from root: use sudo. Its dashboard and API are on {address}"
    else:
        state = "takes commands from root: use sudo"
    return f"loopwarden is a system service on this machine, and {state}"


def _unit_text() -> str | None:
    for folder in _UNIT_FOLDERS:
        with suppress(OSError):
            return Path(folder, UNIT).read_text(errors="replace") or None  # A masked unit is empty.
    return None


def _is_listening() -> bool:
    """The daemon's folder is closed to other users, so look in Linux's public list of sockets."""
    with suppress(OSError):
        if os.path.lexists(STATE_DIR):
            listed = Path("/proc/net/unix").read_bytes()
            # With DynamicUser=, the folder is a link into /var/lib/private.
            folders = (STATE_DIR, STATE_DIR.parent / "private" / STATE_DIR.name)
            return any(b" %b/daemon.sock\n" % bytes(folder) in listed for folder in folders)
    return False


def _address() -> str | None:
    with suppress(BadSettings):
        return locations.listen_address_in(locations.config_file() or locations.SYSTEM_CONFIG)
    return None
