"""Against a server that answers as GitHub's documentation says."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from loopwarden.forges.polling import Poller
from loopwarden.forges.providers import open_api
from loopwarden.model.forge_state import head_state
from tests.forges import stage
from tests.forges.deliveries import SHOP, comment, ended, job, pushed, user
from tests.forges.shop import AT, LONG_AGO, Shop, soon
from tests.forges.stage import LOOP, deliver, error, outcomes, source

forge = stage.forge


@pytest.fixture
def shop(forge):
    return Shop(forge)


@pytest.fixture
async def polling(forge, make_runtime):
    apis = []

    def start(runtime=None, **rules):
        runtime = runtime or make_runtime(
            webhooks={"work": source(forge, poll=["acme/shop"])}, rules={"forge": rules}
        )
        apis.append(open_api(runtime.settings.webhooks["work"]))
        return runtime, Poller(runtime, "work", apis[-1])

    yield start
    await asyncio.gather(*(api.close() for api in apis))


async def test_a_quiet_round_sends_no_event_and_costs_no_rate_limit(forge, shop, polling):
    shop.push("a1", job("a1", 1))
    runtime, poller = polling()
    await poller.round()
    assert (await runtime.reader.loop(LOOP)).iterations == 1
    assert await runtime.reader.loop(f"{SHOP}#3") is None
    before, forge.calls[:] = await outcomes(runtime), []
    await poller.round()
    assert await outcomes(runtime) == before
    assert {call.status for call in forge.calls} == {304}


@pytest.mark.parametrize("poll_first", [True, False])
async def test_a_fact_seen_by_both_poll_and_webhook_counts_once(shop, polling, poll_first):
    shop.push("a1", job("a1", 1))
    shop.comments.append({"id": 1, "user": user("ada"), "body": "Look at the tax.", "created_at": soon()})
    runtime, poller = polling()
    ways = [
        poller.round(),
        deliver(runtime, pushed("a1"), ended("a1", 1), comment("ada", "Look at the tax.")),
    ]
    for way in ways if poll_first else ways[::-1]:
        await way
    assert [each["status"] for each in (await outcomes(runtime, loop=LOOP))[3:]] == ["duplicate"] * 3
    assert (await runtime.reader.loop(LOOP)).iterations == 1


async def test_after_downtime_it_finds_every_head_and_the_merge_but_no_old_comment(shop, polling):
    shop.push("a1", job("a1", 1, None))
    shop.comments.append(
        {"id": 1, "user": user("acme"), "body": "/loopwarden resume old", "created_at": LONG_AGO}
    )
    runtime, poller = polling()
    await poller.round()
    shop.checked("a1", job("a1", 1))
    shop.push("a2")
    shop.push("a3", job("a3", 3))
    shop.push("a4", job("a4", 4, "success"))
    shop.pull |= {"state": "closed", "merged_at": soon(), "updated_at": soon()}
    await polling(runtime)[1].round()
    loop = await runtime.reader.loop(LOOP)
    assert (loop.iterations, loop.standing.verdict, loop.head) == (2, "done", "a4")
    assert not await outcomes(runtime, type="resume")
    shop.pull |= {"state": "open", "merged_at": None}
    await poller.round()
    assert (await runtime.reader.loop(LOOP)).standing.verdict == "ok"


async def test_one_pass_among_unfinished_checks_is_not_green(shop, polling):
    shop.push("a1", job("a1", 1))
    runtime, poller = polling()
    await poller.round()
    shop.push("a2", job("a2", 2, "success"), job("a2", 3, None, "slow"))
    await poller.round()
    assert head_state(await runtime.reader.loop(LOOP)) == "pending"
    assert "resolved" not in [each.kind for each in await runtime.reader.notices(LOOP)]


async def test_a_rate_limit_is_reported_and_the_next_round_goes_on(forge, shop, polling):
    shop.push("a1")
    forge.answers[f"GET {AT}/commits/a1/check-runs"] = error(429, Retry_After=900)
    runtime, poller = polling()
    assert await poller.round() == 900
    assert "rate limit" in runtime.health["poll:work"].detail
    shop.checked("a1", job("a1", 1))
    await polling(runtime)[1].round()
    assert runtime.health["poll:work"].ok
    assert (await runtime.reader.loop(LOOP)).iterations == 1
    assert not await outcomes(runtime, status="duplicate")


async def test_a_pull_request_that_is_filtered_out_is_ignored_once(forge, shop, polling):
    shop.push("a1", job("a1", 1))
    runtime, poller = polling(ignore_authors=["fixer*"])
    for _ in range(2):
        await poller.round()
    assert [each["status"] for each in await outcomes(runtime, loop=LOOP)] == ["ignored", "ignored"]
    assert len(forge.sent(f"GET {AT}/commits/a1/check-runs")) == 1


@pytest.mark.parametrize("fine_grained", [False, True])
async def test_it_tells_workflows_apart_also_with_a_token_that_may_not_read_check_runs(
    forge, shop, polling, fine_grained
):
    jobs = []
    for run, workflow, conclusion in ((1, "API", "failure"), (2, "Web", "success")):
        page = f"https://{SHOP}/actions/runs/{run}/job/{run}0"
        jobs.append(job("a1", run * 10, conclusion, html_url=page))
        shop.runs.append(job("a1", run, conclusion, workflow))
        forge.answers[f"GET {AT}/actions/runs/{run}/jobs"] = {
            "jobs": [{**jobs[-1], "workflow_name": workflow}]
        }
    shop.push("a1", *jobs)
    if fine_grained:
        forge.answers[f"GET {AT}/commits/a1/check-runs"] = error(403, "Resource not accessible")
    runtime, poller = polling()
    await poller.round()
    loop = await runtime.reader.loop(LOOP)
    assert head_state(loop) == "red"
    assert [each.result for each in loop.forge.head.current.values() if each.name == "test"] == [
        "fail",
        "pass",
    ]


async def test_polling_goes_on_after_the_clock_was_set_back(shop, polling, monkeypatch):
    runtime, poller = polling()
    with monkeypatch.context() as patch:
        patch.setattr("loopwarden.forges.polling.time", SimpleNamespace(time=lambda: time.time() + 8 * 3600))
        await poller.round()
    shop.push("a1", job("a1", 1))
    await poller.round()
    assert (await runtime.reader.loop(LOOP)).iterations == 1


async def test_a_poll_reports_each_commit_of_the_merge_queue_once(forge, make_runtime):
    Shop(forge)
    refs = [("gh-readonly-queue/main/pr-7-0a1b", "q1"), ("gh-readonly-queue-notes", "n1")]
    forge.answers[f"GET {AT}/git/matching-refs/heads/gh-readonly-queue"] = [
        {"ref": f"refs/heads/{branch}", "object": {"sha": sha, "type": "commit"}} for branch, sha in refs
    ]
    runtime = make_runtime(
        webhooks={"work": source(forge, poll=["acme/shop"])}, sinks={"back": {"kind": "forge"}}
    )
    api = open_api(runtime.settings.webhooks["work"])
    for _ in range(2):
        await Poller(runtime, "work", api).round()
    await api.close()
    queued = [each for each in await outcomes(runtime) if "readonly" in each["loop"]]
    assert [each["unjudged"] for each in queued] == ["q1"]
