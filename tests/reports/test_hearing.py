"""Who has heard a loop's notices."""

from loopwarden.reports import hearing


async def heard(work):
    found = await hearing.heard_notices(work.runtime, await work.loop())
    return [(each.kind, [(one.who, one.how) for one in each.heard], each.complete) for each in found]


async def test_a_notice_lists_each_of_its_hearers_once(begin):
    work = begin()
    notice = (await work.stall()).notice
    await work.beside("shop-2").stall()
    assert await heard(work) == [("stop", [], True)]

    for actor, source in [
        ("codex:1", "hook:codex"),
        ("codex:1", "hook:codex"),
        ("dev", "cli"),
        ("dev2", "agent"),
    ]:
        await work.tell("ack", notice=notice, actor=actor, source=source)
    hearers = [("codex:1", "given"), ("dev", "acknowledged"), ("the agent dev2", "acknowledged")]
    assert await heard(work) == [("stop", hearers, True)]


async def test_track_hears_the_verdict_that_it_is_answered_with(begin):
    work = begin()
    for _ in range(5):
        await work.tell("edit", path="cart.py", source="track")
    assert await heard(work) == [("warn", [("loopwarden track", "given")], True)]


async def test_a_trimmed_history_does_not_prove_that_nobody_heard(begin):
    work = begin(retention={"history": 10})
    await work.tell("ack", notice=(await work.stall()).notice, actor="dev")
    for number in range(10):
        await work.tell("command", command=f"cat {number}.py", output=f"line {number}", exit_code=0)
    assert await heard(work) == [("stop", [], False)]


async def test_the_notice_in_force_is_found_behind_those_of_other_loops(begin, monkeypatch):
    monkeypatch.setattr(hearing, "_SEARCHED", 1)
    work = begin()
    await work.tell("ack", notice=(await work.stall()).notice, actor="dev")
    await work.beside("till").stall()
    assert await heard(work) == [("stop", [("dev", "acknowledged")], True)]
