import asyncio
import json
import time

import msgspec
from standardwebhooks import Webhook

from loopwarden.engine.publish import retry_while_down
from loopwarden.engine.runtime import Runtime
from loopwarden.model.events import Tick
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Verdict
from loopwarden.settings.root import reaches_a_person
from loopwarden.sinks import component, delivery
from loopwarden.sources import schedules
from loopwarden.store.protocol import Transaction, Write
from loopwarden.tracking.documents import LOOP_PREFIX
from tests.sinks.stage import publish
from tests.support.waiting import eventually

SECRET = "whsec_" + "c2VjcmV0" * 4


async def test_notices_come_signed_and_in_order_after_an_outage(daemon, receiver):
    receiver.answer = lambda _: 503 if len(receiver.calls) < 7 else 200
    runtime, _ = daemon({"team": receiver.sink(secret=SECRET)})
    await publish(runtime, "a", "b", "c")
    await eventually(lambda: receiver.ids() == ["a", "b", "c"])
    for _, headers, body in receiver.calls:
        assert Webhook(SECRET).verify(body, headers)["id"] == headers["webhook-id"]


async def test_retry_after_is_honoured(daemon, receiver):
    receiver.answer, receiver.headers = (
        lambda _: 429 if len(receiver.calls) == 1 else 200,
        {"Retry-After": "1"},
    )
    runtime, _ = daemon({"team": receiver.sink()})
    await publish(runtime, "a")
    await eventually(receiver.ids)
    assert receiver.calls[1][0] - receiver.calls[0][0] >= 1


async def test_a_refused_notice_is_overtaken_and_still_tried(daemon, receiver):
    receiver.answer = lambda message: 500 if message["id"] == "bad" and not receiver.taken else 200
    runtime, _ = daemon({"team": receiver.sink()})
    await publish(runtime, "bad", "good")
    await eventually(lambda: receiver.ids() == ["good", "bad"])


async def test_a_hung_sink_holds_up_nothing_and_its_notices_can_be_sent_again(daemon, receiver, tmp_path):
    receiver.answer, log = lambda _: None, tmp_path / "new" / "log"
    hung = receiver.sink(timeout="100ms", retry_for="300ms")
    runtime, sinks = daemon({"team": hung, "log": {"kind": "file", "path": log}})
    await publish(runtime, "a", "b")

    async def trimmed():
        await runtime.store.trim("notices", 0, 0)
        return not await runtime.store.latest("notices")

    await sinks.status()
    await eventually(trimmed)
    assert [json.loads(line)["id"] for line in log.read_text().splitlines()] == ["a", "b"]
    assert [kept.id for kept in await sinks.failed()] == ["a", "b"]
    assert not runtime.health["sink:team"].ok
    receiver.answer = lambda _: 200
    await eventually(lambda: resent(sinks))
    assert set(receiver.ids()) == {"a", "b"}


async def resent(sinks):
    await sinks.retry()
    return not await sinks.failed()


async def test_mending_a_sink_across_a_restart_delivers_what_waited(daemon, receiver):
    receiver.answer = lambda _: 404
    first, sinks = daemon({"team": receiver.sink()})
    await publish(first, "a")
    assert "hushhush" not in await eventually(lambda: sinks.handles["team"].error)
    await first.close()
    await publish(first, "b")
    receiver.answer = lambda _: 200
    mended = {"team": receiver.sink(url=receiver.url + "/right")}
    first.engine.configure(type(first.settings)(state_dir=first.settings.state_dir, sinks=mended))
    second = Runtime(first.engine)
    component.start(second)
    await eventually(lambda: receiver.ids() == ["a", "b"])
    await second.close()


async def test_a_removed_sink_leaves_no_group_and_loses_nothing(daemon, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "WINDOW", 2)
    receiver.answer = lambda _: 503
    first, _ = daemon({"team": receiver.sink()})
    await publish(first, "a", "b", "c", "d")
    await eventually(lambda: receiver.calls)
    await first.close()
    first.engine.configure(type(first.settings)(state_dir=first.settings.state_dir))
    second = Runtime(first.engine)
    component.start(second)

    async def dropped():
        return await second.store.groups("notices") == ["reminders"]

    await eventually(dropped)
    sinks = second.component(component.Sinks)
    assert [kept.id for kept in await sinks.failed()] == ["a", "b", "c", "d"]
    assert await sinks.discard("team", ["b"]) == 1
    assert [kept.id for kept in await sinks.failed()] == ["a", "c", "d"]
    assert (await sinks.discard("team"), await sinks.failed()) == (3, [])
    await second.close()


async def test_what_waited_for_a_sink_is_delivered_in_order_after_a_redis_outage(
    daemon, receiver, redis_server
):
    receiver.answer = lambda _: 503
    runtime, sinks = daemon({"team": receiver.sink()}, redis={"url": redis_server.url})
    await sinks.status()
    await publish(runtime, "a", "b")
    await eventually(lambda: receiver.calls)
    redis_server.kill()
    receiver.answer = lambda _: 200
    await asyncio.to_thread(redis_server.start)
    await retry_while_down(lambda: publish(runtime, "c"))
    await eventually(lambda: "c" in receiver.ids())
    assert list(dict.fromkeys(receiver.ids())) == ["a", "b", "c"]


async def test_a_schedule_that_stays_red_is_reported_escalated_and_recalled(daemon, receiver, tmp_path):
    nightly = {"every": "100ms", "check": "echo 'Error: no such table'; false", "path": tmp_path}
    notify = {"remind_after": "100ms", "reminders": 1}
    runtime, _ = daemon({"team": receiver.sink()}, notify, schedules={"nightly": nightly})
    schedules.start(runtime)
    await eventually(lambda: len(receiver.taken) == 3)
    failure, escalation, reminder = receiver.taken
    assert (failure["kind"], escalation["kind"], escalation["rule"]) == ("failure", "escalate", "still-red")
    assert "no such table" in failure["summary"]
    assert reminder["repeats"] == escalation["id"]


async def test_a_new_sink_gets_only_new_notices_that_fit_its_filters(make_runtime, receiver):
    runtime = make_runtime(sinks={"team": receiver.sink(kinds=["stop", "outcome"], loops=["sh*"])})
    await publish(runtime, "old")
    published = time.time()
    await eventually(lambda: time.time() > published + 0.002)
    component.start(runtime)
    await publish(runtime, "warn", kind=Kind.WARN)
    await publish(runtime, "elsewhere", loop="blog")
    await publish(runtime, "new")
    await eventually(lambda: receiver.ids() == ["new"])
    await runtime.engine.submit(Tick(loop="shop", id="t"))
    await eventually(
        lambda: [(each["kind"], each["event"]) for each in receiver.taken[1:]] == [("outcome", "t")]
    )


async def test_daemons_share_an_identical_sink_but_not_a_namesake(daemon, receiver, redis_url, tmp_path):
    own = {"kind": "command", "command": "cat >> got", "path": tmp_path}
    sinks = {"a": receiver.sink(), "b": receiver.sink(), "c": own}
    started = [daemon({"team": sink}, site=site, redis={"url": redis_url}) for site, sink in sinks.items()]
    for _, each in started:
        await each.status()
    await publish(started[0][0], "1", "2", summary="$(touch hacked)")
    await eventually(lambda: sum(each.handles["team"].delivered for _, each in started) == 4)
    assert receiver.ids() == ["1", "2"]
    assert (tmp_path / "got").read_text().count("$(touch hacked)") == 2
    assert not (tmp_path / "hacked").exists()


async def test_apprise_text_mentions_nobody_and_holds_no_markup(daemon, receiver):
    url = receiver.url.replace("http", "json") + "?format=html"
    runtime, _ = daemon({"chat": {"kind": "apprise", "url": url}})
    await publish(runtime, "a", summary="hello @everyone <!channel> <b>x</b> [a](http://example.com)")
    (message,) = await eventually(lambda: receiver.taken)
    assert "hello" in message["message"]
    assert [live for live in ("@everyone", "<!channel", "<b>", "](") if live in message["message"]] == []


async def test_an_escalation_is_repeated_until_it_is_taken_up(daemon, receiver):
    runtime, _ = daemon({"team": receiver.sink(kinds="escalate")}, {"remind_after": "200ms", "reminders": 2})
    for name, verdict in (("taken", Verdict.OK), ("left", Verdict.ESCALATE)):
        loop = Loop(name=name, standing=Finding(verdict), notice=name)
        await runtime.store.commit(
            Transaction(writes={LOOP_PREFIX + name: Write(msgspec.json.encode(loop), 60)})
        )
        await publish(runtime, name, kind=Kind.ESCALATE, loop=name)
    await eventually(lambda: len(receiver.taken) == 4)
    assert [each["repeats"] for each in receiver.taken] == [None, None, *[receiver.taken[1]["id"]] * 2]


async def test_the_heartbeat_goes_on_after_a_failure(daemon, receiver):
    receiver.answer = lambda _: 500 if len(receiver.calls) == 1 else 200
    runtime, _ = daemon({}, {"heartbeat_url": receiver.url, "heartbeat_every": "10ms"})
    await eventually(lambda: len(receiver.taken) >= 2)
    assert not reaches_a_person(runtime.settings)


async def test_a_notice_waits_for_its_report(daemon, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "REPORT_SECONDS", 60)
    runtime, _ = daemon({"team": receiver.sink()})
    report = runtime.settings.reports_dir / "a.md"
    report.parent.mkdir(exist_ok=True)
    receiver.answer = lambda _: 200 if report.exists() else 400
    await publish(runtime, "a", report=str(report))
    asyncio.get_running_loop().call_later(0.4, report.touch)
    await eventually(lambda: receiver.calls)
    assert receiver.ids() == ["a"]


async def test_a_digest_goes_to_its_sink_alone(daemon, receiver, monkeypatch, tmp_path):
    async def digest_text(runtime, seconds, wanted):
        return f"The last {seconds:g} s\nAll quiet."

    monkeypatch.setattr(schedules, "digest_text", digest_text)
    sinks = {"team": receiver.sink(kinds="stop"), "log": {"kind": "file", "path": tmp_path / "log"}}
    runtime, _ = daemon(sinks, schedules={"n": {"every": "100ms", "digest": "1h", "sink": "team"}})
    schedules.start(runtime)
    await eventually(lambda: len(receiver.taken) > 1)
    assert (receiver.taken[0]["summary"], receiver.taken[0]["evidence"]) == (
        "The last 3600 s",
        ["All quiet."],
    )
    assert not (tmp_path / "log").exists()
