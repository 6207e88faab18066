"""Large text is read by a worker process, with the same result, and its death loses nothing."""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress
from datetime import UTC, datetime

import psutil
import pytest

from loopwarden.engine import consumers, large_text
from loopwarden.engine.intake import admit, parse_and_pack
from loopwarden.engine.large_text import read_apart
from loopwarden.engine.workers import Worker
from loopwarden.errors import BadInput
from loopwarden.model.events import Check, Edit
from loopwarden.model.parsing import parse_event
from loopwarden.store.protocol import EVENTS, OUTCOMES
from tests.support.story import pytest_output
from tests.support.waiting import eventually, has_ended, wait_for

TOKEN = "ghp_" + "a1B2" * 9
LOG = "collecting [x] 🎉\n" * 70_000 + f"token {TOKEN}\n" + pytest_output(["total"], 3)


def red(id_="big"):
    return Check(id=id_, loop="shop", result="fail", output=LOG)


@pytest.fixture
def deaths(monkeypatch):
    """`deaths(n)` kills the worker at each of the next n calls."""
    call, left = Worker.call, []

    def dying(worker, *arguments):
        if left and left.pop():
            os.kill(worker.pid, signal.SIGKILL)
        return call(worker, *arguments)

    monkeypatch.setattr(Worker, "call", dying)
    return lambda count: left.extend([True] * count)


async def test_a_worker_reads_large_text_exactly_as_the_daemon_would(make_runtime):
    now = datetime.now(UTC).replace(microsecond=0)
    expected = admit(red(), "", now)
    assert await make_runtime().engine.admit([red()], "", now.timestamp()) == [expected]
    assert expected.facts.triage.failures
    assert TOKEN not in repr(expected)


async def test_small_events_are_judged_while_a_worker_stands_still(make_runtime):
    engine, worker = make_runtime().engine, await read_apart(os.getpid)
    os.kill(worker, signal.SIGSTOP)
    try:
        large = asyncio.create_task(engine.submit(red()))
        (small,) = await engine.submit(Edit(loop="other", path="cart.py"))
        with engine.pacing.answering_a_hook():
            (of_a_hook,) = await engine.submit(red("of a hook"))
        assert (small.status, of_a_hook.status, large.done()) == ("counted", "counted", False)
    finally:
        os.kill(worker, signal.SIGCONT)
    assert (await large)[0].status == "counted"


async def test_a_worker_ends_when_it_is_idle_and_another_starts_on_demand(monkeypatch):
    monkeypatch.setattr(large_text, "_IDLE_SECONDS", 0.01)
    first = await read_apart(os.getpid)
    await eventually(lambda: not psutil.pid_exists(first))
    assert await read_apart(os.getpid) not in (first, os.getpid())


async def test_a_text_whose_worker_dies_is_read_again(make_runtime, deaths):
    deaths(1)
    (outcome,) = await make_runtime().engine.submit(red())
    assert outcome.status == "counted"


async def test_an_event_that_kills_two_workers_is_rejected_alone_and_can_be_sent_again(make_runtime, deaths):
    engine = make_runtime().engine
    deaths(2)
    large, small = await engine.submit(red(), Edit(loop="shop", path="cart.py"))
    assert (large.event, large.loop, large.status, small.status) == ("big", "shop", "rejected", "counted")
    assert "a worker process ended unexpectedly" in large.reason
    assert (await engine.submit(red()))[0].status == "counted"


async def test_a_worker_that_cannot_start_is_named_as_the_cause(make_runtime, deaths, monkeypatch):
    await read_apart(os.getpid)
    deaths(1)
    monkeypatch.setattr(sys, "executable", "/nowhere/python")
    (outcome,) = await make_runtime().engine.submit(red())
    assert outcome.reason.endswith("cannot start a worker process: No such file or directory")


async def test_a_stream_keeps_its_order_around_large_entries_and_dead_workers(runtime, deaths):
    deaths(2)
    large = {"type": "check", "loop": "shop", "result": "fail", "output": LOG}
    for event in (large, large, {"type": "edit", "loop": "shop", "path": "cart.py"}):
        await runtime.store.append(EVENTS, {"event": json.dumps(event).encode()})
    consumers.start(runtime)

    async def all_outcomes():
        found = [json.loads(entry.fields["outcome"]) async for entry in runtime.reader.entries(OUTCOMES)]
        return len(found) == 3 and found

    lost, *others = await eventually(all_outcomes)
    assert (lost["status"], "worker process" in lost["reason"]) == ("rejected", True)
    assert [(each["type"], each["status"]) for each in others] == [("check", "counted"), ("edit", "counted")]


def test_a_large_request_gets_the_answers_of_a_small_one_and_no_worker_outlives_the_daemon(serve):
    daemon = serve()
    large = {"type": "check", "loop": "shop", "result": "fail", "output": LOG}
    with pytest.raises(BadInput, match="send at most 10000"):
        daemon.client.post("/v1/events", [large, *[{}] * 10_000])
    assert [each["status"] for each in daemon.client.emit([large, {}])] == ["counted", "rejected"]
    (worker,) = psutil.Process(daemon.process.pid).children()
    daemon.kill()
    wait_for(lambda: has_ended(worker))


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "check", "result": "fail", "output": LOG},
        {"type": "edit", "path": "cart.py", "new": f"\ufeff{LOG}"},
        {"type": "tool", "name": "Read", "input": {"path": "log"}, "output": f"\ud800{LOG}"},
    ],
    ids=["check", "edit", "tool"],
)
async def test_packing_changes_nothing(make_runtime, fields):
    text, now = json.dumps({"loop": "shop", **fields}).encode(), datetime.now(UTC).replace(microsecond=0)
    (packed,) = parse_and_pack(text)
    assert len(repr(packed.event)) < 1000
    assert await make_runtime().engine.admit([packed], "a", now.timestamp()) == [
        admit(parse_event(text), "a", now)
    ]


def test_a_worker_ends_with_its_parent_in_the_middle_of_a_call(tmp_path):
    work = f"open({str(began := tmp_path / 'began')!r}, 'w')\nwhile True: pass"
    script = f"from loopwarden.engine.workers import Worker; Worker.spawned().call(exec, {work!r})"
    parent = psutil.Popen([sys.executable, "-c", script])
    wait_for(began.exists)
    (worker,) = parent.children()
    parent.kill()
    parent.wait()
    try:
        wait_for(lambda: has_ended(worker))
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
