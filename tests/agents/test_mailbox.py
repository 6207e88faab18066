import asyncio
import json
from datetime import UTC, datetime

import msgspec
import pytest

from loopwarden.agents.calls import WAKE_UP, HookProcess
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.mailbox import Waker
from loopwarden.model.events import Check, Commit
from loopwarden.model.notices import Notice
from loopwarden.workspace.places import Places
from tests.agents.recorded import AT_THE_KEYBOARD, Hooks, denies, words_in
from tests.support.repos import git
from tests.support.waiting import eventually

PULL = "forge.test/acme/shop#7"


async def publish(runtime, id="n1", kind="failure", loop=PULL, branch="fix-cart"):
    notice = Notice(id=id, time=datetime.now(UTC), loop=loop, kind=kind, summary=f"about {id}", branch=branch)
    await runtime.store.append("notices", {"notice": msgspec.json.encode(notice)})

    async def sorted_out():
        return "agents" in await runtime.store.groups("notices") and not await runtime.store.backlog(
            "notices", "agents"
        )

    await eventually(sorted_out)


async def test_a_notice_from_ci_reaches_each_agent_of_the_branch_once(hooks):
    second = Hooks(hooks.runtime, hooks.client, hooks.folder, "two")
    for agent in (hooks, second):
        await agent.send("prompt")
    await publish(hooks.runtime)

    for agent in (hooks, second):
        replies = [await agent.send(name) for name in ("pre-shell", "post-shell-ok", "post-read")]
        assert sum("FAILURE  acme/shop#7\n  | about n1" in words_in(reply) for reply in replies) == 1
        assert not any(denies(reply) for reply in replies if "prompt" not in reply)


async def test_an_agent_that_is_finishing_is_sent_back_for_a_failure_but_not_for_good_news(hooks):
    await publish(hooks.runtime, kind="resolved")
    assert await hooks.finish() == {}

    await publish(hooks.runtime, "n2")
    assert denies(await hooks.finish())
    assert await hooks.finish() == {}


@pytest.mark.parametrize(
    ("loop", "branch", "arrives"),
    [
        ("forge.test/acme/shop@fix-cart", None, True),
        ("forge.test/Acme/SHOP#7", "fix-cart", True),
        (PULL, "Fix-Cart", False),
        (PULL, "other", False),
        ("forge.test/acme/till#7", "fix-cart", False),
        (PULL, "stranger:fix-cart", False),
        ("forge.test/upstream/shop#7", "acme:fix-cart", True),
    ],
)
async def test_a_notice_goes_by_remote_and_branch(claude, loop, branch, arrives):
    await publish(claude.runtime, loop=loop, branch=branch)

    assert bool(await claude.send("post-read")) == arrives


async def test_feedback_on_the_agents_own_loop_reaches_it_even_with_a_denial(claude):
    await publish(claude.runtime, kind="feedback", loop=claude.loop, branch=None)

    refusal = await claude.shell("loopwarden resume")
    assert (denies(refusal), "about n1" in words_in(refusal)) == (True, True)
    assert await claude.send("post-read") == {}


async def test_notices_reach_an_agent_on_another_daemon_of_the_same_redis(guarded, shop, redis_url):
    schedules = {"nightly": {"every": "1d", "check": "true", "path": shop / "docs"}}
    team = guarded(site="team", redis={"url": redis_url}, schedules=schedules)
    laptop = guarded(site="laptop", redis={"url": redis_url})
    await eventually(lambda: published(team))
    await team.cancel("agents:mail")
    await publish(team, "n1", loop="schedule:nightly", branch=None)
    await publish(team, "n2")

    told = words_in(await Hooks(laptop, "codex", shop).send("post-read"))
    assert ("about n1" in told, "about n2" in told) == (True, True)


async def published(runtime):
    return [key async for key, _ in runtime.store.scan("schedule-folder:")]


async def test_only_an_interactive_agent_waits_to_be_woken(claude):
    await claude.send("stop")
    waking, stop = claude.runtime.component(Waker), json.dumps(claude.payload("stop")).encode()
    assert await waking.wakeable(CLIENTS["claude-code"], stop, HookProcess()) is None

    session = await waking.wakeable(CLIENTS["claude-code"], stop, HookProcess(environment=AT_THE_KEYBOARD))
    woken = asyncio.create_task(waking.wait(session, lambda: True))
    await publish(claude.runtime)
    assert await woken == WAKE_UP
    assert "about n1" in words_in(await claude.send("prompt-from-wake"))


async def test_a_notice_that_was_waited_for_is_not_told_again_by_a_hook(claude, shop):
    await claude.send("prompt")
    waking, here = claude.runtime.component(Waker), Places().locate(shop)
    assert await waking.next_notices(here, here.loop, 0, lambda: True) == []

    waiting = asyncio.create_task(waking.next_notices(here, here.loop, 60, lambda: True))
    await publish(claude.runtime)
    assert [notice.id for notice in await waiting] == ["n1"]
    assert await claude.send("post-read") == {}


async def test_a_hooked_branchs_stopped_pull_request_denies_a_push_and_nothing_else(claude, shop):
    await claude.send("prompt")
    for sha in ("a" * 40, "b" * 40):
        red = Check(loop=PULL, sha=sha, name="tests", result="fail", failures=["test_total"])
        outcomes = await claude.runtime.engine.submit(Commit(loop=PULL, sha=sha, branch="fix-cart"), red)
    assert outcomes[-1].verdict == "stop"

    refusal = await claude.shell("git push origin HEAD")
    assert denies(refusal)
    assert "acme/shop#7" in words_in(refusal)
    assert not denies(await claude.send("pre-edit"))
    git(shop, "switch", "-c", "elsewhere")
    assert not denies(await claude.shell("git push origin HEAD"))


async def test_more_notices_than_fit_in_one_reply_arrive_with_the_next_hooks(claude):
    await claude.send("prompt")
    for number in range(30):
        await publish(claude.runtime, f"n{number}.", loop=f"{PULL}{number}")

    replies = [words_in(await claude.send("post-read")) for _ in range(5)]

    assert 1 < replies[0].count("FAILURE") < 30
    assert all("".join(replies).count(f"about n{number}.") == 1 for number in range(30))
