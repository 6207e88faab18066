import pytest

from loopwarden.engine import consumers
from loopwarden.sinks import delivery


@pytest.fixture
def member(make_runtime, redis_url, monkeypatch):
    """`member(site, **settings)` gives one daemon of a team, whose leases and waits are short."""
    for module, name, seconds in [
        (consumers, "LEASE_SECONDS", 0.6),
        (consumers, "RENEW_SECONDS", 0.1),
        (consumers, "ABANDONED_SECONDS", 0.6),
        (consumers, "_WAIT_SECONDS", 0.1),
        (delivery, "RENEW_SECONDS", 0.1),
    ]:
        monkeypatch.setattr(module, name, seconds)
    return lambda site, **settings: make_runtime(site, redis={"url": redis_url}, **settings)
