"""A real `loopwarden relay` in its own process."""

import http.client
import socket
import subprocess
from contextlib import closing, contextmanager

from loopwarden.locations import program
from tests.support.daemon import Daemon
from tests.support.redis_server import free_port
from tests.support.waiting import wait_for


def post(port, name, headers, body):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", f"/webhooks/{name}", body, headers)
        return connection.getresponse().status


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_relay(folder, settings, env=None):
    """Gives its port."""
    relay, port = Daemon(folder, settings, env=env), free_port()
    with relay.log.open("ab") as log:
        command = [*program(), "relay", "--listen", f"127.0.0.1:{port}"]
        relay.process = subprocess.Popen(command, env=relay.env, stdout=log, stderr=log)
    try:
        wait_for(lambda: relay.process.poll() is not None or listens(port))
        assert relay.process.poll() is None, relay.log.read_text()
        yield port
    finally:
        relay.stop()
