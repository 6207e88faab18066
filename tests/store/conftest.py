import pytest
from fakeredis import FakeAsyncRedisConnection, FakeServer
from redis.asyncio import ConnectionPool

from loopwarden.store.opening import open_store
from loopwarden.store.redis import RedisStore
from loopwarden.store.redis.link import RedisConnection, RedisRefused


class FakeLink(RedisConnection):
    async def pipeline(self, commands, block=0):
        try:
            return await super().pipeline(commands, block)
        except RedisRefused as refusal:
            # fakeredis words this differently from the real server.
            if commands[0][0] == "XREADGROUP" and "requires the key to exist" in str(refusal):
                refusal.code = "NOGROUP"
            raise


@pytest.fixture
async def opened(tmp_path):
    """Opens stores, and closes them after the test."""
    stores = []

    def open_one(url=None, prefix="loopwarden", folder="state"):
        stores.append(open_store(tmp_path / folder, url, prefix))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.close()


@pytest.fixture(params=["sqlite", "fakeredis", "redis"])
async def store(request, opened):
    if request.param == "fakeredis":
        pool = ConnectionPool(
            connection_class=FakeAsyncRedisConnection, server=FakeServer(version=7), protocol=2
        )
        store = RedisStore(FakeLink(pool), "loopwarden")
        yield store
        await store.close()
    else:
        yield opened(request.getfixturevalue("redis_url") if request.param == "redis" else None)
