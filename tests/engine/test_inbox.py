import pytest

from loopwarden.engine.inbox import Answer, Inbox, InboxItem
from loopwarden.errors import BadInput
from loopwarden.model.events import Check, Edit, Intent, Open


@pytest.fixture
async def desk(make_runtime):
    runtime = make_runtime()
    inbox = Inbox(runtime.store)
    inbox.submit = runtime.engine.submit
    inbox.do = lambda item, action, **rest: inbox.act(runtime.engine, item, Answer(action=action, **rest))
    return inbox


async def run_out(desk):
    await desk.submit(Open(loop="shop", max=1), Edit(loop="shop", path="a.py"))
    await desk.submit(Check(loop="shop", result="fail", failures=["total"]))


async def test_a_loop_that_ran_out_waits_until_it_is_extended(desk):
    await run_out(desk)
    (item,) = await desk.waiting()
    assert (item.kind, item.loop, item.actions) == ("escalation", "shop", ["extend", "dismiss"])
    with pytest.raises(BadInput, match="`reason` is missing"):
        await desk.do(item.id, "extend", max=3)
    assert await desk.waiting() == [item]
    await desk.do(item.id[:4], "extend", max=3, reason="It is close")
    assert await desk.waiting() == []
    assert (await desk.submit(Intent(loop="shop", path="a.py")))[0].verdict == "ok"


async def test_dismissing_an_escalation_does_not_lift_it(desk):
    await run_out(desk)
    await desk.do((await desk.waiting())[0].id, "dismiss")
    assert await desk.waiting() == []
    assert (await desk.submit(Intent(loop="shop", path="a.py")))[0].deny


async def test_an_approved_gate_opens_and_no_other(desk):
    await desk.submit(Open(loop="shop"), Intent(loop="shop", command="git push"))
    (item,) = await desk.waiting()
    assert item.kind == "gate"
    await desk.do(item.id, "approve")
    assert not (await desk.submit(Intent(loop="shop", command="git push")))[0].deny
    assert (await desk.submit(Intent(loop="shop", command="gh pr merge 7")))[0].deny
    assert [each.kind for each in await desk.waiting()] == ["gate"]


async def test_a_blocked_item_stands_in_for_its_escalation_and_rings_its_owner(desk):
    await run_out(desk)
    item = InboxItem(id="a1", kind="blocked", loop="shop", summary="total", actions=["retry"], owner="card")
    await desk.add(item)
    assert [each.id for each in await desk.waiting()] == ["a1"]
    with pytest.raises(BadInput, match="takes retry, not approve"):
        await desk.do("a1", "approve")
    await desk.do("a1", "retry", reason="Round once")
    assert (await desk.add(item)).answer.reason == "Round once"
    assert await desk.waiting() == []
    assert await desk.new_answer("card") == "a1"
    await desk.acknowledge("card", "a1")
    assert await desk.new_answer("card") is None
