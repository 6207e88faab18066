"""Connections that say nothing must not lock out those that do."""

import socket
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest

from loopwarden import locations
from tests.support import daemon as support

DESCRIPTORS = 128


@pytest.fixture
def daemon(serve, monkeypatch):
    """Even its hard limit on open files is low."""
    limited = ["sh", "-c", f'ulimit -n {DESCRIPTORS} && exec "$@"', "sh", *locations.program()]
    monkeypatch.setattr(support, "program", lambda: limited)
    return serve(
        'http = { listen = "127.0.0.1:0", token = "key" }\n'
        'webhooks.ci = { provider = "generic", insecure = true }'
    )


@pytest.mark.parametrize(
    "said",
    [b"", b"GET /healthz HT", b"POST /webhooks/ci HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{"],
    ids=["nothing", "half a request", "half a body"],
)
def test_silent_connections_give_way_to_hooks_and_leave_a_feed_alone(daemon, said):
    address = daemon.url.removeprefix("http://")
    with ExitStack() as stack:

        def get(path):
            connection = HTTPConnection(address, timeout=60)
            stack.callback(connection.close)
            connection.request("GET", path, headers={"Authorization": "Bearer key"})
            return connection.getresponse()

        feed = get("/v1/outcomes?follow=true&format=jsonl")
        for number in range(DESCRIPTORS):
            host, port = address.split(":")
            stack.enter_context(socket.create_connection((host, int(port)), 60)).sendall(said)
            if number % 4 == 0:  # waits for the daemon, since a full backlog makes a connection take a second
                assert get("/healthz").read()

        daemon.client.emit([{"type": "edit", "loop": "shop", "path": "cart.py"}])
        assert get("/healthz").status == 200
        assert any(b"shop" in line for line in feed)
    assert "Traceback" not in daemon.log.read_text()
