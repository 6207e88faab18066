import pytest

from loopwarden.errors import Unreachable
from tests.agents.recorded import sample


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("CONFIG SET maxmemory 1", "maxmemory"), ("CONFIG SET min-replicas-to-write 1", "replicas")],
)
def test_a_hook_is_told_why_redis_refuses(serve, redis_server, tmp_path, fault, cause):
    daemon = serve(f'redis.url = "{redis_server.url}"')
    with redis_server.client() as redis:
        redis.execute_command(*fault.split())
    with pytest.raises(Unreachable):
        daemon.client.emit([{"type": "edit", "loop": "shop", "path": "cart.py"}])

    with pytest.raises(Unreachable, match=cause):
        daemon.client.post("/v1/hooks/claude-code", sample("claude-code", "prompt", tmp_path))
    assert "Traceback" not in daemon.log.read_text()
