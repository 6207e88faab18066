"""A real Redis for tests, on loopback. LOOPWARDEN_TEST_REDIS names another program, such as valkey-server."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import redis

from loopwarden.store.redis.layout import Keys

PROGRAM = os.environ.get("LOOPWARDEN_TEST_REDIS", "redis-server")
_HELD_PORTS = 100 if sys.platform == "linux" else 0
_port_holders = []


def free_port():
    """Gives a port that refuses connections until a server, which must set SO_REUSEADDR, listens on it.

    On Linux the port stays bound, so that no other test or outgoing connection is given it before the server
    starts, or while it restarts. Other systems would not let the server share it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    _port_holders.append(holder)
    if len(_port_holders) > _HELD_PORTS:
        _port_holders.pop(0).close()
    return port


class RedisServer:
    """Keeps its port and its folder across restarts. `durable` turns on `appendfsync always`.

    `config` is the text of a configuration file, which the server may then rewrite.
    """

    READY = b"ready to accept connections"

    def __init__(self, folder, *, durable=False, program=PROGRAM, options=(), config=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        if config is not None:
            (self.folder / "redis.conf").write_text(config + "\n")
        file = [] if config is None else [str(self.folder / "redis.conf")]
        self.port = free_port()
        self.process = None
        persistence = ["--appendonly", "yes", "--appendfsync", "always"] if durable else []
        self._command = [
            program,
            *file,
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            *persistence,
            *map(str, options),
        ]

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def client(self):
        return redis.Redis.from_url(self.url, protocol=2, socket_timeout=30)

    def start(self):
        """Returns once the server has loaded its data."""
        log = self.folder / "redis.log"
        with log.open("wb") as output:
            command = [*self._command, "--port", str(self.port)]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        deadline = time.monotonic() + 600
        # Its own log, since a PING could be answered by a stranger that took the port.
        while self.READY not in log.read_bytes().lower():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Redis did not start:\n{log.read_text()}")
            time.sleep(0.01)
        return self

    def kill(self):
        self._end(signal.SIGKILL)

    def stop(self):
        self._end(signal.SIGTERM)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def _end(self, how):
        if self.process is not None:
            self.process.send_signal(how)
            self.thaw()
            self.process.wait(60)
            self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def require_redis():
    if shutil.which(PROGRAM) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{PROGRAM} is not installed")


def leaked_keys(client):
    """The keys that neither expire nor have a declared owner, in any of the server's stores."""
    names = [name.decode(errors="replace") for name in client.scan_iter(count=5000)]
    pipeline = client.pipeline(transaction=False)
    for name in names:
        pipeline.pttl(name)
    lasting = {name for name, ttl in zip(names, pipeline.execute(), strict=True) if ttl == -1}
    prefixes = {"loopwarden", *(name.removesuffix(":store") for name in lasting if name.endswith(":store"))}
    return sorted(name for name in lasting if not any(Keys(prefix).has_owner(name) for prefix in prefixes))


def assert_no_leaks(url):
    with redis.Redis.from_url(url, protocol=2) as client:
        leaked = leaked_keys(client)
    assert not leaked, f"Give these keys a ttl, or a line in OWNERS (store/redis/layout.py): {leaked[:20]}"


@pytest.fixture
def redis_server(tmp_path_factory):
    """A durable server of the test's own, which it may kill and start again."""
    require_redis()
    with RedisServer(tmp_path_factory.mktemp("redis"), durable=True) as server:
        yield server


@pytest.fixture(scope="session")
def shared_redis_server(tmp_path_factory):
    require_redis()
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(shared_redis_server):
    """An empty database. The test fails if it leaves a key with neither expiry nor owner."""
    with shared_redis_server.client() as client:
        client.flushall()
    yield shared_redis_server.url
    assert_no_leaks(shared_redis_server.url)
