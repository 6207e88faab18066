"""Every recipient gets every notice, in a size that it takes, and only once."""

import json
from collections import Counter

import apprise
import pytest

from loopwarden.engine.runtime import Runtime
from loopwarden.sinks import component, delivery
from loopwarden.sinks.apprise_process import fit_to_limit
from tests.sinks.stage import QUICK, publish
from tests.support.waiting import eventually, wait_for


def chat(receiver, query=""):
    return {"kind": "apprise", "url": receiver.url.replace("http", "mmost") + query}


def heard(receiver, channel):
    return [post["text"].split()[-1] for post in receiver.taken if post["channel"] == channel]


def restarted(runtime, sinks):
    settings = runtime.settings
    runtime.engine.configure(
        type(settings)(state_dir=settings.state_dir, redis=settings.redis, notify=QUICK, sinks=sinks)
    )
    component.start(again := Runtime(runtime.engine))
    return again


async def test_a_dead_channel_neither_floods_nor_delays_a_live_one_and_catches_up(daemon, receiver):
    receiver.answer = lambda post: 200 if post["channel"] == "team" else 404
    runtime, sinks = daemon({"chat": chat(receiver, "?channels=archived,team")})
    await publish(runtime, "a", summary="first")
    await publish(runtime, "b", summary="second")
    await eventually(lambda: sinks.handles["chat"].failed_attempts >= 3)
    assert heard(receiver, "team") == ["first", "second"]
    assert "only some recipients" in runtime.health["sink:chat"].detail
    receiver.answer = lambda _: 200
    await eventually(lambda: sinks.handles["chat"].delivered == 2)
    assert heard(receiver, "team") == heard(receiver, "archived") == ["first", "second"]


async def test_taking_the_dead_channel_out_of_the_url_repeats_nothing(daemon, receiver):
    receiver.answer = lambda post: 200 if post["channel"] == "team" else 404
    first, sinks = daemon({"chat": chat(receiver, "?channels=archived,team")})
    await publish(first, "a", summary="first")
    await eventually(lambda: sinks.handles["chat"].failed_attempts)
    await first.close()
    second = restarted(first, {"chat": chat(receiver, "?channels=team")})
    await eventually(lambda: second.component(component.Sinks).handles["chat"].delivered)
    await second.close()
    assert heard(receiver, "team") == ["first"]


async def test_the_topics_of_another_service_are_tracked_too(daemon, receiver):
    receiver.answer = lambda post: 200 if post["topic"] == "team" else 403
    host = receiver.url.split("/")[2]
    runtime, sinks = daemon({"phone": {"kind": "apprise", "url": f"ntfy://{host}/gone/team?mode=private"}})
    await publish(runtime, "a")
    await eventually(lambda: sinks.handles["phone"].failed_attempts >= 2)
    assert [post["topic"] for post in receiver.taken] == ["team"]


async def test_what_waits_for_a_dead_service_leaves_room_for_the_live_one(daemon, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "WINDOW", 2)
    receiver.answer = lambda post: 200 if "message" in post else 500
    urls = f"{receiver.url.replace('http', 'json')}, {chat(receiver)['url']}"
    runtime, sinks = daemon({"both": {"kind": "apprise", "url": urls}}, {"first_retry": "1h"})
    for name in "abc":
        await publish(runtime, name, summary=name)

    async def two_set_aside():
        return [kept.id for kept in await sinks.failed()] == ["a", "b"]

    await eventually(two_set_aside)
    await sinks.retry(ids=["a"])
    assert [post["message"].split()[-1] for post in receiver.taken] == ["a", "b", "c"]


async def test_a_long_notice_is_cut_to_the_limit_and_keeps_its_next_step(daemon, receiver):
    receiver.answer = lambda post: 200 if len(post["text"]) <= 4000 else 400
    runtime, _ = daemon({"chat": chat(receiver)})
    await publish(runtime, "a", evidence=["the sum is rounded twice. " * 20] * 25, next="Round once.")
    (post,) = await eventually(lambda: receiver.taken)
    assert "looping" in post["text"]
    assert post["text"].endswith("[cut to fit]\nRound once.")


async def test_the_pieces_of_a_split_notice_arrive_once_each(daemon, receiver):
    receiver.answer = lambda _: 500 if len(receiver.calls) == 2 else 200
    runtime, sinks = daemon({"chat": chat(receiver, "?overflow=split")})
    await publish(runtime, "a", evidence=[f"finding-{number} " + "x" * 90 for number in range(90)])
    await eventually(lambda: sinks.handles["chat"].delivered)
    words = Counter(word for post in receiver.taken for word in post["text"].split())
    assert [words[f"finding-{number}"] for number in range(90)] == [1] * 90


@pytest.mark.parametrize("url", ["mmost://localhost/hook", "json://localhost?format=html"])
@pytest.mark.parametrize("filler", ["plain ", "<&> ", "\u5408\u8a08"])
def test_escaping_and_wide_characters_count_towards_the_limit(url, filler):
    service = apprise.Apprise.instantiate(url)
    text = fit_to_limit(service, "STOP shop", filler * 30_000, "Round once.")
    sent = apprise.conversion.convert_between("text", service.resolve_format("text"), text)
    assert service.body_maxlen * 0.95 < len(sent.encode()) <= service.body_maxlen
    assert text.endswith("Round once.")


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("store", ["sqlite", "redis"])
async def test_a_deleted_group_repeats_nothing_and_loses_nothing(daemon, receiver, request, store, running):
    settings = {"redis": {"url": request.getfixturevalue("redis_url")}} if store == "redis" else {}
    receiver.answer = lambda message: 500 if message["id"] == "refused" else 200
    runtime, sinks = daemon({"team": receiver.sink()}, **settings)
    await sinks.status()
    await publish(runtime, "a", "refused", "b")

    async def one_waits():
        return receiver.ids() == ["a", "b"] and (await sinks.status())[0].waiting == 1

    await eventually(one_waits)
    if not running:
        await runtime.close()
    (group,) = [name for name in await runtime.store.groups("notices") if name.startswith("sink:")]
    await runtime.store.leave("notices", group)
    await publish(runtime, "c")
    receiver.answer = lambda _: 200
    if not running:
        runtime = restarted(runtime, {"team": receiver.sink()})
    await eventually(lambda: {"refused", "c"} <= set(receiver.ids()))
    await publish(runtime, "d")
    await eventually(lambda: "d" in receiver.ids())
    await runtime.close()
    assert sorted(receiver.ids()) == ["a", "b", "c", "d", "refused"]


async def test_a_new_sink_is_owed_what_was_published_before_its_worker_ever_ran(make_runtime, receiver):
    first = make_runtime(sinks={"team": receiver.sink()})
    await component.subscribe(first)
    await publish(first, "a")
    await first.store.trim("notices", 0, 0)
    second = restarted(first, {"team": receiver.sink()})
    await eventually(lambda: receiver.ids() == ["a"])
    await second.close()


def test_a_new_sink_misses_nothing_when_the_daemon_is_killed_right_after_a_reload(serve, tmp_path):
    daemon, sent = serve(), tmp_path / "sent"
    daemon.configure(
        "".join(f'[sinks.{name}]\nkind = "file"\npath = "{tmp_path / name}"\n' for name in ("a", "b", "sent"))
    )
    daemon.client.post("/v1/reload")
    daemon.client.emit(
        [{"type": "check", "loop": "schedule:n", "result": "fail", "output": "Error: no table"}]
    )
    daemon.kill()
    daemon.start()
    wait_for(lambda: sent.exists() and sent.read_text())
    assert json.loads(sent.read_text().splitlines()[0])["kind"] == "failure"
