"""Opens the unix socket and the TCP port."""

import os
from pathlib import Path

from aiohttp import web

from loopwarden.errors import BadSettings
from loopwarden.service.state_folder import make_private
from loopwarden.settings.root import split_address


async def listen_on_port(runner: web.AppRunner, listen: str) -> str:
    """Gives the address as bound, which tells the port when 0 was asked for."""
    host, port = split_address(listen)
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise BadSettings(f"http.listen: cannot listen on {listen}: {cause}") from None
    bound = next(address for address in runner.addresses if isinstance(address, tuple))  # not the socket's
    return f"{listen.rpartition(':')[0]}:{bound[1]}"


async def listen_on_socket(runner: web.AppRunner, path: Path) -> None:
    """The caller holds the state folder's lock, so a socket that is there is a dead daemon's."""
    make_private(path.parent)
    path.unlink(missing_ok=True)
    await web.UnixSite(runner, path).start()
    path.chmod(0o600)
