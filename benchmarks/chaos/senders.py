"""Senders that behave as the docs ask: in order, and again until they are told that it was accepted."""

import http.client
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from email.utils import parsedate_to_datetime
from itertools import cycle
from random import Random

import redis

from benchmarks.stage import Node, signature
from tests.support.sentinels import ReplicatedRedis

TOKEN = "only-for-benchmarks"
_PATIENCE_SECONDS = 3.0

Way = Callable[[Sequence[bytes]], None]
"""Returns once the events are accepted."""


class Refused(Exception):
    """The events may have been stored all the same."""


def post(node: Node, path: str, body: bytes, patience: float = _PATIENCE_SECONDS) -> tuple[int, bytes]:
    headers = {"Authorization": f"Bearer {TOKEN}", **signature(body)}
    with closing(http.client.HTTPConnection("127.0.0.1", node.port, timeout=patience)) as connection:
        connection.request("POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


def time_at(node: Node) -> float:
    """What its clock says, to the second."""
    with closing(http.client.HTTPConnection("127.0.0.1", node.port)) as connection:
        connection.request("GET", "/healthz")
        return parsedate_to_datetime(connection.getresponse().headers["Date"]).timestamp()


def over_http(nodes: Sequence[Node], path: str) -> Way:
    turns = cycle(nodes)

    def send(lines: Sequence[bytes]) -> None:
        status, answer = post(next(turns), path, b"[%b]" % b",".join(lines))
        if status == 503:
            raise Refused
        assert status in (200, 202), f"{path} answered {status}: {answer!r}"

    return send


def onto_the_stream(servers: ReplicatedRedis) -> Way:
    """An entry is accepted once the replica has it."""
    clients = {
        server: redis.Redis.from_url(server.url, protocol=2, socket_timeout=_PATIENCE_SECONDS)
        for server in servers.servers
    }
    primary = servers.primary()

    def send(lines: Sequence[bytes]) -> None:
        nonlocal primary
        try:
            add(clients[primary], lines)
        except (Refused, redis.RedisError):
            primary = servers.primary()
            raise

    def add(client: redis.Redis, lines: Sequence[bytes]) -> None:
        pipeline = client.pipeline(transaction=False)
        for line in lines:
            pipeline.xadd("loopwarden:events", {"event": line})
        if not pipeline.wait(1, 2000).execute()[-1]:
            raise Refused

    return send


class Sender(threading.Thread):
    """No two senders share a loop, so each loop's events have one right order."""

    def __init__(self, lines: list[bytes], way: Way, rng: Random) -> None:
        super().__init__(daemon=True)
        self.lines = lines
        self.share = 0.0
        """How much of its events it may have sent by now."""
        self.sent = 0
        self.accepted: Counter[str] = Counter()
        self.unsure: Counter[str] = Counter()
        """By id: the sendings that got no clear answer, each of which may have an outcome too."""
        self.fault: Exception | None = None
        self._way, self._rng = way, rng

    @property
    def caught_up(self) -> bool:
        if self.fault:
            raise self.fault
        return self.sent >= self._allowed

    @property
    def _allowed(self) -> int:
        return round(self.share * len(self.lines))

    def run(self) -> None:
        try:
            while self.sent < len(self.lines):
                batch = self.lines[self.sent : min(self._allowed, self.sent + self._rng.randint(1, 20))]
                if batch and self._try(batch):
                    self.sent += len(batch)
                else:
                    time.sleep(0.05)
        except Exception as fault:
            self.fault = fault

    def _try(self, batch: list[bytes]) -> bool:
        ids = [json.loads(line)["id"] for line in batch]
        try:
            self._way(batch)
        except ConnectionRefusedError:
            return False
        except (Refused, OSError, http.client.HTTPException, redis.RedisError):
            self.unsure.update(ids)
            return False
        self.accepted.update(ids)
        return True
