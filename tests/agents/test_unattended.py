"""Who was given a notice, and what happens to one that nobody takes."""

import math
from datetime import UTC, datetime

import pytest

from loopwarden.engine.inbox import Answer, Inbox
from loopwarden.engine.publish import publish
from loopwarden.model.notices import Notice
from loopwarden.model.parsing import convert_event
from loopwarden.model.status import describe
from loopwarden.sinks.reminders import schedule_reminders, send_reminders
from tests.agents.recorded import Hooks, denies, words_in
from tests.support.waiting import eventually, wait_for

PULL = "forge.test/acme/shop#7"
SOON = {"take_within": 0.2}
EDITS = [{"type": "edit", "loop": "shop", "path": "cart.py"}] * 8


def push(sha, loop=PULL, **fields):
    return {"type": "commit", "loop": loop, "sha": sha * 40, "branch": "fix-cart", "base": "main", **fields}


def check(sha, result="fail", loop=PULL, **fields):
    failures = ["test_total"] * (result == "fail")
    about = {"loop": loop, "sha": sha * 40, "name": "tests"}
    return {"type": "check", "result": result, "failures": failures, **about, **fields}


def red(sha, **fields):
    return [push(sha, **fields), check(sha)]


def ack(notice, actor="fixer"):
    return {"type": "ack", "notice": notice, "actor": actor}


async def send(runtime, *events):
    return (await runtime.engine.submit(*map(convert_event, events)))[-1]


async def alarms(runtime):
    """The `unattended` notices, once the time of every notice has run out."""

    async def settled():
        store = runtime.store
        routed = "agents" in await store.groups("notices") and not await store.backlog("notices", "agents")
        return routed and not await store.due("untaken", math.inf)

    await eventually(settled)
    return [notice for notice in await runtime.reader.notices() if notice.rule == "unattended"]


async def standing(runtime, loop=PULL):
    status = describe(await runtime.reader.loop(loop))
    return status.verdict, status.rule, [item.kind for item in await Inbox(runtime.store).waiting()]


UNATTENDED = ("escalate", "unattended", ["unattended"])


@pytest.mark.parametrize(
    "whose", [{"author": "fixer[bot]"}, {"author": "Fixer", "bot": True}, {"agent": True, "branch": None}]
)
async def test_a_bots_failure_waits_in_the_inbox_until_it_is_acknowledged(guarded, whose):
    runtime = guarded(agents=SOON)
    failure = (await send(runtime, *red("a", **whose))).notice

    (alarm,) = await alarms(runtime)
    assert (alarm.kind, alarm.loop) == ("escalate", PULL)
    assert alarm.summary.startswith("No agent took this in time: tests failed on aaaaaaa")
    assert f"loopwarden ack {failure}" in alarm.next
    assert await standing(runtime) == UNATTENDED
    (item,) = await Inbox(runtime.store).waiting()
    assert (item.id, item.evidence) == (failure, alarm.evidence)

    assert (await send(runtime, ack(failure))).loop == PULL
    assert await standing(runtime) == ("ok", None, [])
    assert [notice.kind for notice in await runtime.reader.notices()] == ["failure", "escalate"]


@pytest.mark.parametrize("way", ["ack", "ack of the alarm", "dismiss", "resume", "reset"])
async def test_a_programs_stop_leaves_the_inbox_when_someone_takes_it(guarded, way):
    runtime = guarded(agents=SOON)
    stop = (await send(runtime, *EDITS)).notice
    (alarm,) = await alarms(runtime)
    assert await standing(runtime, "shop") == UNATTENDED
    assert (await send(runtime, {"type": "intent", "loop": "shop", "path": "cart.py"})).deny

    if way in ("dismiss", "resume"):
        await Inbox(runtime.store).act(runtime.engine, stop[:6], Answer(action=way))
    elif way == "reset":
        await send(runtime, {"type": "reset", "loop": "shop", "reason": "Round once"})
    else:
        await send(runtime, ack(stop if way == "ack" else alarm.id))
    lifted = way in ("resume", "reset")
    assert await standing(runtime, "shop") == (("ok", None, []) if lifted else ("stop", "edits", []))


@pytest.mark.parametrize("command", ["resume", "wrong"])
async def test_a_person_takes_an_unattended_failure_as_any_other_escalation(guarded, command):
    runtime = guarded(agents=SOON)
    await send(runtime, *red("a", agent=True))
    await alarms(runtime)

    assert (await send(runtime, {"type": command, "loop": PULL, "source": "mcp"})).status == "rejected"
    assert await standing(runtime) == UNATTENDED
    await send(runtime, {"type": command, "loop": PULL, "actor": "ana"})
    assert await standing(runtime) == ("ok", None, [])


async def test_an_unattended_stop_does_not_lapse_overnight(guarded):
    runtime = guarded(agents=SOON)
    await send(runtime, *EDITS)
    await alarms(runtime)

    await send(runtime, {"type": "tick", "loop": "shop", "time": "2099-01-01T00:00:00Z"})
    assert await standing(runtime, "shop") == UNATTENDED


async def test_a_failure_and_its_stop_raise_one_alarm_which_names_the_stop(guarded):
    runtime = guarded(agents=SOON)
    stop = await send(runtime, *red("a", agent=True), *red("b"))

    (alarm,) = await alarms(runtime)
    assert (stop.verdict, f"loopwarden ack {stop.notice}" in alarm.next) == ("stop", True)
    await send(runtime, ack(stop.notice))
    assert await standing(runtime) == ("stop", "same-failure", [])


async def test_the_agent_that_comes_back_is_still_told_and_that_takes_the_notice(guarded, shop):
    runtime = guarded(agents=SOON)
    await Hooks(runtime, "claude-code", shop).send("session-end")
    failure = (await send(runtime, *red("a", agent=True))).notice
    await alarms(runtime)
    first_due = await runtime.store.due("agent-mail", math.inf)

    async def has_outlived_its_time():
        return await runtime.store.due("agent-mail", math.inf) != first_due

    await eventually(has_outlived_its_time)
    assert "tests failed on aaaaaaa" in words_in(await Hooks(runtime, "codex", shop, "two").send("post-read"))
    await runtime.engine.drain()
    assert await standing(runtime) == ("ok", None, [])
    (given,) = [each for each in await runtime.reader.history(PULL) if each.outcome.type == "ack"]
    assert given.outcome.reason == f"{given.event.actor} was given the failure notice {failure}"
    assert given.event.actor.startswith("codex:")


async def test_a_stop_that_a_hook_delivered_is_on_the_timeline_and_calls_nobody(guarded, shop):
    hooks = Hooks(runtime := guarded(agents={"take_within": 2}), "claude-code", shop)
    await hooks.send("prompt")
    stop = (await send(runtime, *[{**each, "loop": hooks.loop} for each in EDITS])).notice
    assert denies(await hooks.send("pre-edit"))
    await hooks.send("pre-edit")

    await runtime.engine.drain()
    await alarms(runtime)
    given = [each.event for each in await runtime.reader.history(hooks.loop) if each.outcome.type == "ack"]
    assert [(each.notice, each.source) for each in given] == [(stop, "hook:claude-code")]
    assert await standing(runtime, hooks.loop) == ("stop", "edits", [])


NIGHTLY = {"type": "check", "loop": "schedule:nightly", "name": "nightly"}
BASE = "forge.test/acme/shop@main"
NO_ALARM = {
    "a person's pull request": red("a", author="ana"),
    "a person's pull request on a hooked branch": red("a", agent=False),
    "a failure that passed on a re-run": [*red("a", agent=True), check("a", "pass", run=2)],
    "a failure that was answered with a push": [*red("a", agent=True), push("b")],
    "a pull request that was closed": [*red("a", agent=True), {"type": "close", "loop": PULL}],
    "a failure that is inherited": [
        push("c", BASE, branch="main"),
        check("c", loop=BASE),
        *red("a", agent=True),
    ],
    "a comment to a bot": [
        push("a", author="fixer[bot]", branch="other"),
        {"type": "comment", "loop": PULL, "actor": "ana", "body": "Thanks!"},
    ],
    "a schedule that passes again": [{**NIGHTLY, "result": "fail"}, {**NIGHTLY, "result": "pass"}],
    "a stop that a run has acted on": [
        *EDITS,
        {"type": "commit", "loop": "shop", "sha": "a", "source": "driver"},
    ],
    "a warning": EDITS[:5],
    "a stop that was lifted": [*EDITS, {"type": "reset", "loop": "shop", "reason": "Round once"}],
    **{
        f"a stop that came from {source}": [{**each, "source": source} for each in EDITS]
        for source in ("track", "driver", "watcher")
    },
}


@pytest.mark.parametrize("story", NO_ALARM)
async def test_nobody_is_called_about(guarded, shop, story):
    schedules = {"nightly": {"every": "1d", "check": "true", "path": shop}}
    runtime = guarded(agents=SOON, schedules=schedules)
    if story != "a person's pull request":
        await Hooks(runtime, "claude-code", shop).send("prompt")
    await send(runtime, *NO_ALARM[story])

    assert await runtime.reader.notices()
    assert await alarms(runtime) == []


async def test_a_stop_in_observe_mode_asks_nothing_of_anyone(guarded):
    runtime = guarded(agents=SOON, mode="observe")
    assert (await send(runtime, *EDITS)).verdict == "stop"
    assert await alarms(runtime) == []


@pytest.mark.parametrize("hooked", [True, False])
async def test_a_schedules_failure_is_unattended_only_where_an_agent_works(guarded, shop, hooked):
    runtime = guarded(agents=SOON, schedules={"nightly": {"every": "1d", "check": "true", "path": shop}})
    if hooked:
        await Hooks(runtime, "claude-code", shop).send("session-end")
    await send(runtime, {**NIGHTLY, "result": "fail"})

    assert len(await alarms(runtime)) == hooked


async def test_daemons_that_share_a_store_raise_one_alarm_for_a_daemon_that_is_gone(guarded, redis_url):
    first = guarded(site="first", redis={"url": redis_url})
    await send(first, *EDITS)
    await first.close()

    others = [guarded(site=site, redis={"url": redis_url}, agents=SOON) for site in ("second", "third")]
    assert len(await alarms(others[0])) == 1


async def test_an_unattended_notice_is_repeated_and_an_ack_of_the_reminder_takes_it(guarded):
    runtime = guarded(agents=SOON, notify={"remind_after": 0.1, "reminders": 1})
    runtime.spawn("schedule", lambda: schedule_reminders(runtime))
    runtime.spawn("send", lambda: send_reminders(runtime))
    await send(runtime, *EDITS)

    async def reminders():
        return [notice for notice in await runtime.reader.notices() if notice.repeats]

    (reminder,) = await eventually(reminders)
    await send(runtime, ack(reminder.id))
    assert await standing(runtime, "shop") == ("stop", "edits", [])


async def test_an_ack_counts_once_for_each_actor_and_lifts_nothing(make_runtime):
    runtime = make_runtime()
    stop = (await send(runtime, *EDITS)).notice

    outcomes = [await send(runtime, ack(stop, actor)) for actor in ("fixer", "fixer", "other")]
    assert [(each.status, each.verdict) for each in outcomes] == [
        ("counted", "stop"),
        ("duplicate", "stop"),
        ("counted", "stop"),
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"notice": "beef"}, "no notice has the id 'beef'"),
        ({"notice": "beef", "loop": "shop"}, "no notice has the id 'beef'"),
        ({"notice": "a\0*\n" * 1000}, "no notice has the id"),
        ({"notice": 7}, "`notice` is wrong"),
        ({"notice": ""}, "`notice` is wrong"),
        ({"loop": "shop"}, "`notice` is missing"),
    ],
)
async def test_a_bad_ack_is_rejected_with_the_cause_and_starts_no_loop(make_runtime, fields, cause):
    runtime = make_runtime()

    outcome = await send(runtime, {"type": "ack", **fields})
    assert (outcome.status, cause in outcome.reason) == ("rejected", True)
    assert [loop async for loop in runtime.reader.loops()] == []


def test_the_commands_show_and_take_an_unattended_notice_after_a_crash(serve):
    daemon = serve()
    stop = daemon.client.emit(EDITS)[-1]["notice"]
    daemon.kill()
    daemon.configure("agents.take_within = 0.2")
    daemon.start()

    wait_for(daemon.client.inbox)
    assert f"{stop}  UNATTENDED  shop" in daemon.run("inbox").stdout
    assert daemon.run("ack", stop, "--actor", "fixer").returncode == 0
    assert f"fixer acknowledged the stop notice {stop}" in daemon.run("explain", "shop").stdout
    assert daemon.client.inbox() == []
    unknown = daemon.run("ack", "beef")
    assert (unknown.returncode, "no notice has the id 'beef'" in unknown.stderr) == (65, True)


async def test_a_notice_of_no_loop_can_be_acknowledged_and_starts_none(make_runtime):
    runtime = make_runtime()
    health = Notice(
        id="h1", time=datetime.now(UTC), loop="loopwarden", kind="health", summary="A sink is down"
    )
    await publish(runtime.store, health)

    assert (await send(runtime, ack("h1"))).reason == "fixer acknowledged the health notice h1"
    assert [loop async for loop in runtime.reader.loops()] == []
