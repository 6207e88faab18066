from datetime import UTC, datetime, timedelta

from loopwarden.model.events import Check
from loopwarden.reports.digest import digest_of, digest_text

HOURS = 12 * 3600


async def test_a_quiet_night_is_one_line(begin):
    assert (
        await digest_text(begin(serving=False).runtime, HOURS)
        == "Last 12 h: nothing needs you (0 active loops)"
    )


async def test_old_news_is_left_out_but_an_old_escalation_still_waits(begin):
    work = begin(serving=False)
    long_ago = (datetime.now(UTC) - timedelta(days=2)).isoformat()
    for approach in ("round", "decimals", "order"):
        await work.beside("forgotten").tell("attempt", approach=approach, result="fail", time=long_ago)
    await work.beside("merged").tell("open", goal="g", check="c", time=long_ago)
    await work.beside("merged").check(time=long_ago)
    await work.beside("quiet").rework()
    await work.stall()
    await work.beside("blog").stall()
    await work.beside("blog").tell("reset", reason="Round once")
    await work.beside("blog").rework()
    await work.beside("blog").check()
    digest = await digest_of(work.runtime, HOURS)
    groups = {name: [line.loop for line in lines] for name, lines in digest.groups.items() if lines}
    assert groups == {"escalated": ["forgotten"], "stopped": ["shop"], "done": ["blog"]}
    assert (digest.notices["stop"], digest.notices["escalate"]) == (2, 0)
    text = await digest_text(work.runtime, HOURS)
    assert text.startswith("Last 12 h: 1 escalated, 1 stopped, 1 done (3 active loops)\n")


async def test_a_schedule_that_went_quiet_long_ago_is_listed_while_it_flaps(make_runtime):
    runtime, now = make_runtime(), datetime.now(UTC)
    for hours in range(30, 0, -1):
        result, time = "pass" if hours % 2 else "fail", now - timedelta(hours=hours)
        await runtime.engine.submit(Check(loop="schedule:smoke", name="smoke", result=result, time=time))
    assert (await digest_text(runtime, HOURS)).startswith("Last 12 h: 1 flapping")


async def test_an_agents_pull_request_is_ready_only_while_nothing_is_against_it(begin):
    work = begin(serving=False)
    cases = {
        1: ({}, "pass", None),
        2: ({"draft": True}, "pass", None),
        3: ({}, "fail", None),
        4: ({}, "pending", None),
        5: ({}, "pass", ("review", {"result": "changes_requested", "actor": "bo"})),
        6: ({}, "pass", ("close", {"merged": True})),
        7: ({"author": "ana"}, "pass", None),
    }
    for number, (details, result, then) in cases.items():
        pull = work.beside(f"github.example/acme/shop#{number}")
        await pull.tell("commit", sha=f"a{number}", branch=f"b{number}", **{"author": "x[bot]"} | details)
        await pull.tell("check", sha=f"a{number}", result=result)
        if then:
            await pull.tell(then[0], **then[1])
    assert [line.branch for line in (await digest_of(work.runtime, HOURS)).groups["ready"]] == ["b1"]
