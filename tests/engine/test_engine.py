import asyncio
import json

import pytest

from loopwarden.engine.engine import pause
from loopwarden.errors import CannotWrite
from loopwarden.model.events import Edit
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.rules import verdicts
from loopwarden.store.protocol import NOTICES, OUTCOMES, StoreDown
from tests.support.waiting import eventually


def edit(id_="", loop="shop", path="cart.py"):
    return Edit(id=id_, loop=loop, path=path)


async def published(runtime):
    return [json.loads(entry.fields["outcome"]) async for entry in runtime.reader.entries(OUTCOMES)]


async def edits(runtime):
    return (await runtime.reader.loop("shop")).episode.edits


async def test_an_entry_that_is_no_notice_is_passed_over(runtime):
    for fields in ({"notice": b"hello"}, {"notice": b"{}"}, {"text": b"hello"}):
        await runtime.store.append(NOTICES, fields)
    await runtime.engine.submit(*(edit() for _ in range(5)))
    assert [notice.kind for notice in await runtime.reader.notices()] == ["warn"]


async def test_notices_appear_when_the_verdict_changes(runtime):
    outcomes = [(await runtime.engine.submit(edit()))[0] for _ in range(9)]
    assert [outcome.verdict for outcome in outcomes] == ["ok"] * 4 + ["warn"] * 3 + ["stop"] * 2
    notices = await runtime.reader.notices()
    assert [notice.kind for notice in notices] == ["warn", "stop"]
    assert [outcome.notice for outcome in outcomes if outcome.notice] == [notice.id for notice in notices]


async def test_an_id_is_a_duplicate_within_its_loop_only(runtime):
    first = await runtime.engine.submit(edit("e1"), edit("e1"), edit("e1", loop="other"))
    later = await runtime.engine.submit(edit("e1"))
    assert [outcome.status for outcome in first + later] == ["counted", "duplicate", "counted", "duplicate"]
    assert await edits(runtime) == {"cart.py": 1}
    assert len(await published(runtime)) == 4


async def test_a_rejected_event_can_be_sent_again_under_its_id(runtime):
    malformed = Dismissal(status=Status.REJECTED, reason="`path` is missing", id="e1", loop="shop")
    outcomes = await runtime.engine.submit(malformed, edit("e1"))
    assert [outcome.status for outcome in outcomes] == ["rejected", "counted"]


async def test_an_event_that_crashes_a_rule_is_rejected_and_leaves_no_trace(runtime, monkeypatch):
    apply = verdicts.apply

    def crash_afterwards(step):
        ruling = apply(step)
        assert step.event.id != "bad"
        return ruling

    monkeypatch.setattr(verdicts, "apply", crash_afterwards)
    outcomes = await runtime.engine.submit(edit(), edit("bad"), edit())
    assert [outcome.status for outcome in outcomes] == ["counted", "rejected", "counted"]
    assert await edits(runtime) == {"cart.py": 2}


async def test_an_event_that_cannot_be_stored_blocks_no_other(runtime):
    unstorable = Dismissal(status=Status.IGNORED, reason="half a character: \ud83d")
    results = await asyncio.gather(*(runtime.engine.submit(each) for each in (edit(), unstorable, edit())))
    assert [outcome.status for (outcome,) in results] == ["counted", "rejected", "counted"]


async def test_a_commit_whose_answer_is_lost_counts_once(runtime, monkeypatch):
    commit, answers = runtime.store.commit, iter([StoreDown("timed out"), None])

    async def lose_the_first_answer(batch):
        await commit(batch)
        if trouble := next(answers):
            raise trouble

    monkeypatch.setattr(runtime.store, "commit", lose_the_first_answer)
    (outcome,) = await runtime.engine.submit(edit())
    assert outcome.status == "counted"
    assert [each["status"] for each in await published(runtime)] == ["counted"]


async def test_two_engines_on_one_redis_count_each_event_once(make_runtime, redis_url):
    one, other = (make_runtime(site, redis={"url": redis_url}) for site in ("one", "other"))

    async def send_all(runtime):
        for number in range(40):
            await runtime.engine.submit(edit(f"e{number}", path=f"{number % 10}.py"))

    await asyncio.gather(send_all(one), send_all(other))
    assert await edits(one) == {f"{number}.py": 4 for number in range(10)}
    assert sorted(each["status"] for each in await published(one)) == ["counted"] * 40 + ["duplicate"] * 40


async def test_while_redis_is_down_a_source_waits_and_a_caller_is_refused(make_runtime, redis_server):
    runtime = make_runtime(redis={"url": redis_server.url})
    redis_server.kill()
    waiting = asyncio.ensure_future(runtime.engine.submit(edit()))
    await eventually(lambda: runtime.engine.trouble)
    with pytest.raises(StoreDown):
        await runtime.engine.offer(edit())
    redis_server.start()
    assert (await waiting)[0].status == "counted"
    assert await edits(runtime) == {"cart.py": 1}


async def test_a_pause_that_cannot_be_kept_on_disk_holds_and_says_so(runtime):
    (runtime.settings.state_dir / "paused-until").mkdir(parents=True)
    with pytest.raises(CannotWrite, match="paused, but a restart would end it"):
        pause(runtime.engine, 60)
    assert not runtime.engine.enforcing
