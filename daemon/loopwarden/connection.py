"""HTTP to the daemon, over its unix socket or over TCP.

The socket avoids ``http.client`` because it loads ``ssl`` and ``email``, which would slow every
command's start.
"""

import json
import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode, urlsplit

from loopwarden import locations
from loopwarden.errors import BadInput, BadSettings, LoopwardenError, Unreachable, UsageError

_ERRORS = {kind.exit_code: kind for kind in (UsageError, BadInput, Unreachable, BadSettings)}


class DaemonSocket:
    def __init__(self, state_dir: Path, autostart: bool) -> None:
        self._state_dir = state_dir
        self._path = locations.socket_path(state_dir)
        self._autostart = autostart

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        body: bytes = b"",
        *,
        timeout: float | None,
        headers: Mapping[str, str] = {},
    ) -> Iterator[bytes]:
        """Yield the answer's body in pieces. A refusal is raised as the error that the daemon raised."""
        framing = {"host": "localhost", "connection": "close", "content-length": str(len(body))}
        fields = [f"{name}: {value}" for name, value in headers.items() if name.lower() not in framing]
        if not all(map(str.isprintable, fields)):
            raise BadInput("a header holds a line break or another control character")
        head = [
            f"{method} {_target(path, query)} HTTP/1.1",
            *map(": ".join, framing.items()),
            *fields,
            "\r\n",
        ]
        with self.connect() or self._start() as connection, connection.makefile("rb") as answer:
            connection.settimeout(timeout)
            try:
                connection.sendall("\r\n".join(head).encode() + body)
                status, answer_headers = _read_head(answer)
            except OSError as error:
                raise Unreachable(f"the daemon at {self._path} did not answer: {error}") from None
            if status >= 400:
                raise _refusal(decode_json(_read_body(answer, answer_headers)))
            yield from _read_body(answer, answer_headers)

    def connect(self) -> socket.socket | None:
        """Return None if no daemon is listening."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            if self._path.parent.stat().st_uid != os.geteuid() != 0:
                raise PermissionError(0, "it belongs to another user")
            connection.connect(str(self._path))
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return None
        except OSError as error:
            connection.close()
            raise Unreachable(f"cannot use {self._path}: {error.strerror}") from None
        return connection

    def _start(self) -> socket.socket:
        from loopwarden import autostart, system_daemon

        if system_daemon.is_meant(self._state_dir):
            system = DaemonSocket(system_daemon.STATE_DIR, autostart=False)
            if system_daemon.answers() and (connection := system.connect()):
                return connection
            raise Unreachable(f"{system_daemon.how_to_reach()}. {system_daemon.OWN_DAEMON}")
        if not (self._autostart and autostart.allowed()):
            raise Unreachable(
                f"no daemon is running for {self._state_dir}; start one with `loopwarden serve`"
            )
        return autostart.start(self._state_dir, self.connect)


class DaemonUrl:
    """A daemon's TCP listener, or a proxy in front of it."""

    def __init__(self, url: str, token: str | None) -> None:
        try:
            self._url = urlsplit(url if "://" in url else f"http://{url}")
            self._host, self._port = self._url.hostname or "", self._url.port
        except ValueError as error:
            raise UsageError(f"the daemon's URL is wrong: {error}") from None
        if self._url.scheme not in ("http", "https") or not self._host:
            raise UsageError("the daemon's URL must look like http://HOST:PORT or https://HOST")
        token = (token or "").strip()  # A token that was read from a file ends with a line break.
        if not token.isprintable():
            raise UsageError("the token holds a line break or another control character")
        self._authorization = {"Authorization": f"Bearer {token}".encode()} if token else {}

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        body: bytes = b"",
        *,
        timeout: float | None,
        headers: Mapping[str, str] = {},
    ) -> Iterator[bytes]:
        """Works like ``DaemonSocket.request``."""
        import http.client

        kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        target, where = self._url.path.rstrip("/") + _target(path, query), self._url.netloc.rpartition("@")[2]
        try:
            with closing(kind(self._host, self._port or kind.default_port, timeout=timeout)) as connection:
                connection.request(method, target, body, {**headers, **self._authorization})
                answer = connection.getresponse()
                if answer.status >= 300:
                    if answer.headers.get_content_type() != "application/json":
                        raise Unreachable(f"{where} answered {answer.status} {answer.reason}")
                    raise _refusal(decode_json([answer.read()]))
                yield from iter(answer.read1, b"") if answer.chunked else [answer.read()]
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(f"the daemon at {where} did not answer: {error}") from None

    def connect(self) -> socket.socket | None:
        """Return None if nothing is listening."""
        try:
            port = self._port or (443 if self._url.scheme == "https" else 80)
            return socket.create_connection((self._host, port), timeout=5)
        except OSError:
            return None


def _target(path: str, query: Mapping[str, object]) -> str:
    given = {key: value for key, value in query.items() if value is not None and value is not False}
    target = quote(path, safe="/%:@", errors="replace")
    return f"{target}?{urlencode(given, doseq=True, errors='replace')}" if given else target


def _refusal(answer: Any) -> LoopwardenError:
    if not (isinstance(answer, dict) and "error" in answer):
        return Unreachable("something other than the daemon refused the request")
    return _ERRORS.get(answer.get("exit_code", 0), LoopwardenError)(answer["error"])


def decode_json(pieces: Iterable[bytes]) -> Any:
    try:
        return json.loads(b"".join(pieces))
    except ValueError as error:
        raise Unreachable(f"the daemon's answer was cut short: {error}") from None


def _read_head(answer: BinaryIO) -> tuple[int, dict[bytes, bytes]]:
    status, headers = answer.readline()[len("HTTP/1.1 ") :][:3], {}
    if not status.isdigit():
        raise ConnectionError("it closed the connection")
    while line := answer.readline().strip().lower():
        name, _, value = line.partition(b":")
        headers[name] = value.strip()
    return int(status), headers


def _read_body(answer: BinaryIO, headers: Mapping[bytes, bytes]) -> Iterator[bytes]:
    """A dropped connection raises, so that a partial answer is never taken for a whole one."""
    try:
        if headers.get(b"transfer-encoding") != b"chunked":
            yield answer.read(int(headers.get(b"content-length", -1)))
            return
        while size := int(answer.readline(), 16):
            yield answer.read(size)
            answer.readline()
    except (OSError, ValueError):
        raise Unreachable("the daemon went away") from None
