"""Talks to a running daemon over its unix socket, and starts one if need be.

It imports only the standard library, so that commands start fast. It even does without ``http.client``,
which loads ``ssl`` and ``email``: the one server that it talks to needs neither.
"""

import json
import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode

from loopwarden import locations
from loopwarden.errors import BadInput, BadSettings, LoopwardenError, Unreachable, UsageError

Json = dict[str, Any]
_ERRORS = {kind.exit_code: kind for kind in (UsageError, BadInput, Unreachable, BadSettings)}


class Client:
    def __init__(self, state_dir: Path | None = None, autostart: bool = True, timeout: float = 60) -> None:
        """With ``autostart``, the setting of that name decides whether a daemon is started."""
        self.state_dir = state_dir or locations.state_dir()
        self._socket = locations.socket_path(self.state_dir)
        self._autostart = autostart
        self._timeout = timeout

    def running(self) -> bool:
        connection = self._connect()
        if connection is not None:
            connection.close()
        return connection is not None

    def get(self, path: str, **query: object) -> Any:
        return _decoded(self._request("GET", path, query))

    def post(self, path: str, body: object = None, **query: object) -> Any:
        """``body`` is sent as JSON, unless it is bytes."""
        content = body if isinstance(body, bytes) else json.dumps({} if body is None else body).encode()
        return _decoded(self._request("POST", path, query, content))

    def lines(self, path: str, **query: object) -> Iterator[Json]:
        """The objects of a JSON Lines answer, as they come, with no time limit."""
        rest = b""
        for piece in self._request("GET", path, query, patient=True):
            *whole, rest = (rest + piece).split(b"\n")
            yield from (json.loads(line) for line in whole if line)

    def emit(self, events: Iterable[Mapping[str, object]]) -> list[Json]:
        """Send events, and get one outcome for each, in order."""
        outcomes: list[Json] = self.post("/v1/events", list(events))["outcomes"]
        return outcomes

    def hook(self, client: str, payload: Mapping[str, object]) -> Json:
        """Send a hook's payload as that agent client would. The reply is empty if there is nothing to say."""
        reply = b"".join(self._request("POST", f"/v1/hooks/{client}", {}, json.dumps(payload).encode()))
        found: Json = _decoded([reply or b"{}"])
        return found

    def loop_name(self, name: str | None = None) -> str:
        """The full name of a loop given in any form; by default, that of the current folder."""
        found: str = self.get("/v1/name", **about(name))["loop"]
        return found

    def _request(
        self, method: str, path: str, query: Json, body: bytes = b"", patient: bool = False
    ) -> Iterator[bytes]:
        """The answer's body, piece by piece."""
        given = {key: value for key, value in query.items() if value is not None and value is not False}
        target = quote(path, safe="/%:@", errors="replace")
        target += f"?{urlencode(given, doseq=True, errors='replace')}" if given else ""
        head = f"{method} {target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        with self._connect() or self._start() as connection, connection.makefile("rb") as answer:
            connection.settimeout(None if patient else self._timeout)
            try:
                connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
                status, headers = _read_head(answer)
            except OSError as error:
                raise Unreachable(f"the daemon at {self._socket} did not answer: {error}") from None
            if status >= 400:
                refusal = _decoded(_read_body(answer, headers))
                raise _ERRORS.get(refusal.get("exit_code"), LoopwardenError)(refusal.get("error"))
            yield from _read_body(answer, headers)

    def _connect(self) -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX)
        try:
            if self._socket.parent.stat().st_uid != os.geteuid() != 0:
                raise PermissionError(0, "it belongs to another user")
            connection.connect(str(self._socket))
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return None
        except OSError as error:
            connection.close()
            raise Unreachable(f"cannot use {self._socket}: {error.strerror}") from None
        return connection

    def _start(self) -> socket.socket:
        from loopwarden import autostart, system_daemon

        if system_daemon.is_meant(self.state_dir):
            if system_daemon.answers() and (connection := Client(system_daemon.STATE_DIR)._connect()):
                return connection
            raise Unreachable(f"{system_daemon.how_to_reach()}. {system_daemon.OWN_DAEMON}")
        if not (self._autostart and autostart.allowed()):
            raise Unreachable(f"no daemon is running for {self.state_dir}; start one with `loopwarden serve`")
        return autostart.start(self.state_dir, self._connect)


def spelt(path: Path) -> str:
    """A path as it goes to the daemon: absolute, with bytes that are not UTF-8 escaped."""
    return os.fsencode(path.absolute()).decode(errors="backslashreplace")


def _read_head(answer: BinaryIO) -> tuple[int, dict[bytes, bytes]]:
    status, headers = answer.readline()[len("HTTP/1.1 ") :][:3], {}
    if not status.isdigit():
        raise ConnectionError("it closed the connection")
    while line := answer.readline().strip().lower():
        name, _, value = line.partition(b":")
        headers[name] = value.strip()
    return int(status), headers


def _read_body(answer: BinaryIO, headers: Mapping[bytes, bytes]) -> Iterator[bytes]:
    """A connection that is cut is an error, and never the end of the answer."""
    try:
        if headers.get(b"transfer-encoding") != b"chunked":
            yield answer.read(int(headers.get(b"content-length", -1)))
            return
        while size := int(answer.readline(), 16):
            yield answer.read(size)
            answer.readline()
    except (OSError, ValueError):
        raise Unreachable("the daemon went away") from None


def _decoded(pieces: Iterable[bytes]) -> Any:
    try:
        return json.loads(b"".join(pieces))
    except ValueError as error:
        raise Unreachable(f"the daemon's answer was cut short: {error}") from None


def about(name: str | None) -> dict[str, str]:
    """The query by which a route is told of a loop: by name, or as that of a folder; by default this one."""
    name = name or os.environ.get("LOOPWARDEN_LOOP") or "."
    is_folder = name in (".", "..") or (name.startswith(("/", "./", "../")) and Path(name).is_dir())
    return {"folder": spelt(Path(name))} if is_folder else {"loop": name}


def only(name: str | None) -> dict[str, str]:
    """The same for a route that gives all loops by default."""
    return about(name) if name else {}
