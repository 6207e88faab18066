"""The port that is opened for the dashboard when there is no ``http.listen``.

The next daemon opens it again, so that a tab that was left open finds it.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from loopwarden.errors import BadSettings, Unreachable
from loopwarden.web.app import LIFETIMES
from loopwarden.web.routes import Host
from loopwarden.workspace.contents import PRIVATE, write_whole

log = logging.getLogger(__name__)


class _KeptPort(msgspec.Struct):
    port: int
    secret: str
    until: float
    """No session lasts longer, so after this the port stays closed."""


async def open_port(host: Host, port: int = 0) -> str:
    """Returns the daemon's TCP address. If it has none, it listens on this port of the loopback first."""
    async with host.opening:
        if host.address is None:
            if host.listen is None:
                raise Unreachable("this daemon cannot open a port; set `http.listen`")
            host.address = await host.listen(f"127.0.0.1:{port}")
        return host.address


def keep_port(host: Host) -> None:
    if host.address is None or host.runtime.settings.http.listen:
        return
    port = int(host.address.rpartition(":")[2])
    kept = _KeptPort(port, host.port_secret, time.time() + LIFETIMES["session"])
    try:
        write_whole(_file(host), msgspec.json.encode(kept), PRIVATE)
    except OSError as error:
        log.warning("an open dashboard will not survive a restart: %s", error)


async def reopen_port(host: Host) -> None:
    """If another program has the port, the open tabs talk to that program, so their sessions end for good."""
    fresh_secret = host.port_secret
    try:
        kept = msgspec.json.decode(_file(host).read_bytes(), type=_KeptPort)
        if host.address is None and time.time() < kept.until:
            host.port_secret = kept.secret
            await open_port(host, kept.port)
            return
    except FileNotFoundError:
        return
    except (BadSettings, OSError, msgspec.MsgspecError):
        log.warning("the dashboard's port could not be opened again; `loopwarden dashboard` gives a new link")
    host.port_secret = fresh_secret
    with suppress(OSError):
        _file(host).unlink()


def _file(host: Host) -> Path:
    return host.runtime.settings.state_dir / "dashboard.json"
