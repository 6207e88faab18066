"""Serves the routes on the unix socket and on a TCP port.

Anyone can open a connection and then stay silent. So each listener has its own share of the process's file
descriptors, and when that is used up, a new connection replaces the one that has been idle longest.
"""

import asyncio
import os
import resource
import socket
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from loopwarden.errors import BadSettings
from loopwarden.service.state_folder import make_private
from loopwarden.settings.root import split_address

_DESCRIPTORS = 8192


async def listen_on_port(runner: web.AppRunner, listen: str) -> str:
    """Returns the address as it was bound, which shows the real port if 0 was asked for."""
    host, port = split_address(listen)
    try:
        await _Listener(runner, asyncio.get_running_loop().create_server, host=host, port=port).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise BadSettings(f"http.listen: cannot listen on {listen}: {cause}") from None
    bound = next(address for address in runner.addresses if isinstance(address, tuple))
    return f"{listen.rpartition(':')[0]}:{bound[1]}"


async def listen_on_socket(runner: web.AppRunner, path: Path) -> None:
    """The caller holds the state folder's lock, so an existing socket was left by a dead daemon."""
    make_private(path.parent)
    path.unlink(missing_ok=True)
    with ExitStack() as on_failure:
        bound = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        bound.bind(str(path))
        path.chmod(0o600)  # This comes before listening, so no client sees the wrong mode.
        await _Listener(runner, asyncio.get_running_loop().create_unix_server, sock=bound).start()
        on_failure.pop_all()


@web.middleware
async def note_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Marks a connection as busy while it waits for its answer, so that a quiet feed is not closed."""
    connection = request.protocol
    assert isinstance(connection, _Connection)
    connection.request = request
    try:
        return await handler(request)
    finally:
        connection.request = None


class _Listener(web.BaseSite):
    def __init__(
        self, runner: web.AppRunner, bind: Callable[..., Awaitable[asyncio.Server]], **address: Any
    ) -> None:
        super().__init__(runner)
        self._bind, self._address = bind, address
        self._capacity = _raise_descriptor_limit() // 4
        self.connections: OrderedDict[_Connection, None] = OrderedDict()
        """The connection that has been silent longest comes first."""

    @property
    def name(self) -> str:
        return ":".join(map(str, self._address.values()))

    async def start(self) -> None:
        await super().start()
        server = self._runner.server
        assert server is not None
        # asyncio accepts a whole backlog at a time, several times over, before any connection is counted.
        backlog = min(128, self._capacity // 4)
        self._server = await self._bind(lambda: _Connection(server, self), backlog=backlog, **self._address)

    def add(self, connection: "_Connection") -> None:
        """If the listener is full and every other connection is being served, the new one is closed."""
        self.connections[connection] = None
        if len(self.connections) > self._capacity:
            idlest = next(each for each in self.connections if not each.is_being_served)
            del self.connections[idlest]
            idlest.abort()


class _Connection(web.RequestHandler):
    def __init__(self, server: web.Server, listener: _Listener) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), access_log=None)  # type: ignore[arg-type]
        self.request: web.Request | None = None
        self._listener = listener

    @property
    def is_being_served(self) -> bool:
        """False while the client has yet to send a request, or the rest of its body."""
        return self.request is not None and self.request.content.is_eof()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        assert isinstance(transport, asyncio.WriteTransport)
        # Closing would wait for a client that does not read its answer.
        self.abort = transport.abort
        self._listener.add(self)

    def data_received(self, data: bytes) -> None:
        if self in self._listener.connections:
            self._listener.connections.move_to_end(self)
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._listener.connections.pop(self, None)
        super().connection_lost(exc)


def _raise_descriptor_limit() -> int:
    """Returns how many file descriptors can be counted on. The soft limit is often 1,024, or 256 on macOS."""
    soft, hard = (
        _DESCRIPTORS if limit == resource.RLIM_INFINITY else min(limit, _DESCRIPTORS)
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if soft < hard:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            return hard
    return soft
