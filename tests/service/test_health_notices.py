"""When a fault is announced, and when it is not. The tests move the time by hand."""

import time

import pytest
import redis

from loopwarden.engine.runtime import Runtime, all_faults
from loopwarden.reports.digest import digest_text
from loopwarden.service.health_notices import HealthNotices


class Site:
    def __init__(self, runtime):
        self.runtime, self.notices, self.now = runtime, HealthNotices(runtime), time.time()

    def restarted(self):
        again = Site(Runtime(self.runtime.engine))
        again.now = self.now
        return again

    async def passes(self, seconds, **parts):
        """Each part is False while it fails. Returns all that has been published so far."""
        for name, ok in parts.items():
            before = self.runtime.health.get(name)
            self.runtime.report(name, ok, "" if ok else "it is gone", mend="Bring it back.")
            if before is None or before.ok != ok:
                self.runtime.health[name].since = self.now
        await self.notices.look(self.now)
        self.now += seconds
        await self.notices.look(self.now)
        return [(notice.rule, notice.part) for notice in await self.runtime.reader.notices()]


BROKEN, RECOVERED = ("broken", "pump"), ("recovered", "pump")


@pytest.fixture
async def site(make_runtime):
    return Site(make_runtime())


@pytest.fixture
def team(make_runtime, redis_url):
    return lambda name, **more: Site(make_runtime(name, redis={"url": redis_url, **more}))


async def test_a_fault_is_one_notice_and_its_recovery_another(site):
    assert await site.passes(110, pump=False) == []
    assert await site.passes(20) == await site.passes(86400) == [BROKEN]
    (notice,) = await site.runtime.reader.notices()
    assert (notice.kind, notice.evidence, notice.next) == ("health", ["it is gone"], "Bring it back.")
    assert await site.passes(31, pump=True) == await site.passes(86400) == [BROKEN, RECOVERED]


async def test_a_short_fault_is_no_notice_but_the_digest_shows_it_at_once(site):
    await site.passes(60, pump=False)
    digest = await digest_text(site.runtime, 3600)
    assert digest.startswith("Last 60 min: 1 broken")
    assert "pump: it is gone" in digest
    assert await site.passes(600, pump=True) == []
    assert "nothing needs you" in await digest_text(site.runtime, 3600)


async def test_a_part_that_keeps_crashing_is_one_fault(site):
    for _ in range(30):
        await site.passes(10, pump=False)
        published = await site.passes(10, pump=True)
    assert published == [BROKEN]


async def test_a_part_that_keeps_relapsing_goes_quiet(site):
    for _ in range(20):
        await site.passes(300, pump=False)
        published = await site.passes(300, pump=True)
    assert published == [BROKEN, RECOVERED, BROKEN, RECOVERED, BROKEN]


async def test_a_restart_neither_repeats_the_notice_nor_forgets_the_recovery(site):
    await site.passes(200, pump=False)
    site = site.restarted()
    site.runtime.expect("pump")
    assert await site.passes(600) == [BROKEN]
    assert not site.runtime.health["pump"].ok
    assert await site.passes(31, pump=True) == [BROKEN, RECOVERED]


async def test_a_part_that_was_removed_is_not_said_to_work(site):
    await site.passes(200, pump=False)
    assert await site.restarted().passes(31) == [BROKEN, RECOVERED]
    assert "works" not in (await site.runtime.reader.notices())[-1].summary


async def test_one_cause_is_one_notice(site):
    site.runtime.report("pump", False, "no power", explains=("fountain",))
    assert await site.passes(200, fountain=False) == [BROKEN]


async def test_daemons_with_the_same_fault_announce_it_once_and_recover_once(team):
    one, other = team("one"), team("other")
    await one.passes(130, pump=False)
    assert await other.passes(130, pump=False) == [BROKEN]
    assert [fault.site for fault in await all_faults(one.runtime)] == ["one", "other"]
    assert await one.passes(31, pump=True) == [BROKEN]
    assert await other.passes(31, pump=True) == [BROKEN, RECOVERED]


async def test_a_guest_keeps_its_faults_from_the_team(team):
    assert await team("laptop", guest=True).passes(200, pump=False) == []
    assert await all_faults(team("server").runtime) == []


async def test_a_store_that_was_emptied_is_announced_once(team, redis_url):
    sites = [team("one"), team("other")]
    for site in sites:
        await site.runtime.probe_store()
        await site.passes(1)
    with redis.Redis.from_url(redis_url) as server:
        server.flushdb()
    for site in sites:
        await site.runtime.probe_store()
        assert await site.passes(1) == [("emptied", "store")]
