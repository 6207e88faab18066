import itertools
import json
import random

import pytest

from loopwarden.forges import intake, jobs
from loopwarden.forges.delivery import Delivery
from loopwarden.model.events import Check, Commit, Log
from loopwarden.store.protocol import BEGINNING, WEBHOOKS, Entry
from tests.forges.deliveries import SECRET, ended, pushed, raw_entry, recorded, signed, translated
from tests.forges.stage import LOG, deliver, notice, outcomes, source
from tests.support.relay import post, running_relay
from tests.support.waiting import eventually, wait_for

WIDGETS = "127.0.0.1:38411/maintainer/widgets"


def test_a_pull_requests_life_through_relay_and_redis_is_two_iterations(serve, redis_url, tmp_path):
    settings = f'redis.url = "{redis_url}"\nwebhooks.home = {{ provider = "gitea", secret = "{SECRET}" }}'
    life = recorded("pull-request-life")
    with running_relay(tmp_path, settings) as port:
        assert [post(port, "home", each.headers, each.body) for each in life] == [202] * 75
    daemon = serve(settings)

    def of_deliveries():
        return [each for each in daemon.outcomes() if not each["event"].startswith(("forge:", "deadline:"))]

    wait_for(lambda: len(of_deliveries()) >= 75)
    statuses = [each["status"] for each in of_deliveries()]
    assert len(statuses) == 75
    assert statuses[52:55] == ["echo"] * 3
    assert statuses[70] == statuses[74] == "duplicate"
    assert "rejected" not in statuses
    loop = daemon.loops()[f"{WIDGETS}#1"]
    assert (loop["verdict"], loop["iterations"]) == ("done", 2)
    assert [each["loop"] for each in daemon.notices() if each["kind"] == "done"] == [f"{WIDGETS}#1"]


async def test_five_red_heads_from_a_bot_escalate(make_runtime):
    runtime = make_runtime(webhooks={"work": source()})
    jobs.start(runtime)
    for number in range(1, 6):
        await deliver(runtime, pushed(f"a{number}"), ended(f"a{number}", number))
    escalation = await notice(runtime, "escalate")
    assert (escalation.rule, escalation.sha) == ("max-iterations", "a5")


async def test_anyones_relay_can_add_raw_entries_and_a_bad_one_blocks_nothing(make_runtime):
    runtime = make_runtime(webhooks={"work": source()})
    forged = pushed("a1")._replace(body=pushed("b2").body)
    for fields in ({"source": b"work"}, raw_entry("work", forged), raw_entry("work", pushed("a1"))):
        await runtime.store.append(WEBHOOKS, fields)
    intake.start(runtime)
    await eventually(lambda: outcomes(runtime, status="counted"))
    assert [each["status"] for each in await outcomes(runtime)] == ["rejected", "rejected", "counted"]
    assert await runtime.store.read(WEBHOOKS, BEGINNING) == []


@pytest.mark.parametrize(
    "sources", [{}, {"own": source(secret=None, poll=["acme/shop"], api_url="http://127.0.0.1:1")}]
)
async def test_a_daemon_that_receives_nothing_leaves_the_teams_deliveries_alone(make_runtime, sources):
    runtime = make_runtime(webhooks=sources)
    intake.start(runtime)
    assert "webhooks" not in runtime.health


async def test_the_settings_can_name_a_bot(make_runtime):
    runtime = make_runtime(webhooks={"home": source(provider="gitea", bots=["Fix-*"])})
    await deliver(runtime, recorded("pull-request-life")[2], name="home")
    assert (await runtime.reader.loop(f"{WIDGETS}#1")).forge.strict


@pytest.mark.parametrize(("conclusion", "status"), [("failure", "counted"), ("success", "ignored")])
async def test_deleting_a_branch_is_news_only_if_it_was_red(make_runtime, conclusion, status):
    runtime = make_runtime(webhooks={"work": source()})
    push = {"ref": "refs/heads/try", "before": "0" * 40, "after": "a1"}
    await deliver(runtime, signed("push", push), ended("a1", 1, conclusion))
    (outcome,) = await deliver(runtime, signed("push", {**push, "before": "a1", "after": "0" * 40}))
    assert outcome.status == status


def disordered(deliveries, provider, chance):
    """Some deliveries come again at any later time, and each head's results come in any order."""
    order, heads = list(deliveries), {}
    for index, delivery in enumerate(order):
        if isinstance(event := translated(provider, delivery)[-1], Check):
            heads.setdefault(event.sha, []).append(index)
    # A result stays on its side of every push, closing and reopening.
    for places in heads.values():
        for _, run in itertools.groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
            indices = [index for _, index in run]
            order[indices[0] : indices[-1] + 1] = chance.sample(
                order[indices[0] : indices[-1] + 1], len(indices)
            )
    for delivery in chance.sample(order, len(order) // 3):
        order.insert(chance.randint(order.index(delivery) + 1, len(order)), delivery)
    return order


def with_answers(events):
    """As with a token: every failure has the same log, and every head its diff."""
    for event in events:
        yield event
        if isinstance(event, Check) and event.result == "fail" and not event.summary:
            yield Log(loop=event.loop, name=event.name, sha=event.sha, output=LOG)
        if isinstance(event, Commit):
            yield Commit(loop=event.loop, sha=event.sha, diff="")


async def assert_order_does_not_matter(make_runtime, provider, deliveries, seeds):
    async def ending(order):
        runtime = make_runtime(webhooks={"work": {"provider": provider, "insecure": True, "bots": ["*"]}})
        entries = [Entry("1-0", raw_entry("work", each)) for each in order]
        events = [event for entry in entries for event in await intake.translate_entry(runtime, entry)]
        await runtime.engine.submit(*with_answers(events))
        loops = [loop async for loop in runtime.reader.loops()]
        return {
            loop.name: (loop.iterations, loop.standing.verdict, loop.forge.head.colour)
            for loop in loops
            if loop.forge and loop.forge.head
        }

    expected = await ending(deliveries)
    assert expected
    for seed in range(seeds):
        assert await ending(disordered(deliveries, provider, random.Random(seed))) == expected, f"seed {seed}"
    return expected


@pytest.mark.parametrize(
    ("name", "lines", "number", "ending"),
    [
        ("pull-request-life", 41, 1, (2, "stop", "red")),
        ("pull-request-life", 71, 1, (2, "ok", "green")),
        ("pull-request-life", 75, 1, (2, "done", "green")),
        ("fork-and-edge-cases", 50, 2, (2, "ok", "green")),
    ],
)
async def test_doubling_and_shuffling_change_neither_iterations_nor_verdict(
    make_runtime, name, lines, number, ending
):
    endings = await assert_order_does_not_matter(make_runtime, "gitea", recorded(name)[:lines], seeds=8)
    assert endings[f"{WIDGETS}#{number}"] == ending


@pytest.mark.parametrize(("provider", "count"), [("github", 2), ("gitlab", 3)])
async def test_nor_do_they_in_other_peoples_recordings(make_runtime, shared, provider, count):
    files = sorted((shared / "data" / "webhooks" / provider).glob("sequence.*.jsonl"))
    assert len(files) == count
    for file in files:
        lines = map(json.loads, file.read_bytes().splitlines())
        deliveries = [
            Delivery({key.lower(): value for key, value in each["headers"].items()}, each["body"].encode())
            for each in lines
        ]
        await assert_order_does_not_matter(make_runtime, provider, deliveries, seeds=4)
