"""A real Redis with a replica, watched by real Sentinels, all on loopback."""

import json
from contextlib import ExitStack, suppress

import pytest
import redis

from tests.support.redis_server import RedisServer, require_redis
from tests.support.waiting import PATIENCE, wait_for

SERVICE = "Shop"
# A failover then takes seconds, and a Sentinel that is starved of the processor does not suspend itself.
_HASTE = "SENTINEL DEBUG info-period 500 publish-period 250 ask-period 250 tilt-trigger 600000"


class Sentinel(RedisServer):
    READY = b"sentinel id is"

    def __init__(self, folder, primary, quorum, down_after, config=""):
        watch = f"""
            sentinel monitor {SERVICE} 127.0.0.1 {primary.port} {quorum}
            sentinel down-after-milliseconds {SERVICE} {round(down_after * 1000)}
            sentinel failover-timeout {SERVICE} 5000
        """
        super().__init__(folder, config=watch + config, options=["--sentinel"])

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def hasten(self):
        with self.client() as client:
            client.execute_command(*_HASTE.split())


class ReplicatedRedis:
    """`down_after` is how many seconds of silence bring a failover."""

    url = f"redis://{SERVICE}/0"

    def __init__(self, folder, sentinels=1, down_after=1.0, patience=PATIENCE):
        first = RedisServer(folder / "redis0", durable=True, config="repl-diskless-sync-delay 0")
        following = f"repl-diskless-sync-delay 0\nreplicaof 127.0.0.1 {first.port}"
        self.servers = [first, RedisServer(folder / "redis1", durable=True, config=following)]
        quorum = sentinels // 2 + 1
        self.sentinels = [
            Sentinel(folder / f"sentinel{n}", first, quorum, down_after) for n in range(sentinels)
        ]
        self._patience = patience
        self._stack = ExitStack()

    def settings(self, **more):
        return {"url": self.url, "sentinels": [each.address for each in self.sentinels], **more}

    def table(self, **more):
        return "[redis]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in self.settings(**more).items())

    def primary(self):
        """As the first Sentinel knows it."""
        with self.sentinels[0].client() as client:
            port = client.sentinel_master(SERVICE)["port"]
        return next(server for server in self.servers if server.port == port)

    def replica(self):
        primary = self.primary()
        return next(server for server in self.servers if server is not primary)

    def promote(self):
        """A planned failover: the old primary stays up."""
        old = self.primary()
        with self.sentinels[0].client() as client:
            client.execute_command("SENTINEL", "FAILOVER", SERVICE)
        self.await_successor(old)

    def await_successor(self, old):
        wait_for(lambda: self.primary() is not old, self._patience)

    def failovers(self):
        return (self.sentinels[0].folder / "redis.log").read_text().count("+switch-master")

    def settle(self):
        """Waits until the primary could be lost again."""
        wait_for(self._is_settled, self._patience)

    def _is_settled(self):
        with suppress(redis.RedisError):
            primary, replica = self.primary(), self.replica()
            with replica.client() as client:
                info = client.info()
            # After a full copy, a replica has no append-only file until it has written a new one.
            saved = not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"])
            follows = (info.get("master_port"), info.get("master_link_status")) == (primary.port, "up")
            return saved and follows and all(self._knows(each, primary) for each in self.sentinels)
        return False

    def _knows(self, sentinel, primary):
        with sentinel.client() as client:
            seen, replicas = client.sentinel_master(SERVICE), client.sentinel_slaves(SERVICE)
        whole = (primary.port, "master", len(self.sentinels) - 1)
        ready = [(each["flags"], each["master-link-status"]) for each in replicas] == [("slave", "ok")]
        return ready and (seen["port"], seen["flags"], seen["num-other-sentinels"]) == whole

    def __enter__(self):
        with ExitStack() as stack:
            for process in (*self.servers, *self.sentinels):
                stack.enter_context(process)
            for sentinel in self.sentinels:
                sentinel.hasten()
            self.settle()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()


@pytest.fixture
def replicated_redis(tmp_path_factory):
    """It fails over only when told to, so that a loaded machine cannot cause a failover."""
    require_redis()
    with ReplicatedRedis(tmp_path_factory.mktemp("replicated"), down_after=600) as servers:
        yield servers
