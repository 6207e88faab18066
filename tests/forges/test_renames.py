"""A repository keeps its loops when its name changes, because its id on the forge does not."""

import json

import pytest

from loopwarden.forges.delivery import Delivery
from loopwarden.forges.polling import Poller
from loopwarden.forges.providers import open_api, provider_of
from loopwarden.forges.renames import on_forge
from loopwarden.model.events import Check, Commit, Intent, Turn
from tests.forges import stage
from tests.forges.deliveries import REPOSITORY, SHOP, job, pull, pushed, signed
from tests.forges.shop import AT, Shop
from tests.forges.stage import LOG, LOOP, deliver, source

forge = stage.forge


def named(path, id=1):
    return {"id": id, "full_name": path, "html_url": f"https://github.example/{path}"}


def pushed_to(repository, sha, action="synchronize"):
    return signed("pull_request", {"action": action, "pull_request": pull(sha), "repository": repository})


async def names(runtime):
    return sorted([loop.name async for loop in runtime.reader.loops()])


async def stop(runtime, loop=LOOP):
    for sha in ("s1", "s2"):
        push = Commit(loop=loop, sha=sha, branch="fix", base="main", agent=True, diff="")
        outcomes = await runtime.engine.submit(push, Check(loop=loop, sha=sha, result="fail", output=LOG))
    assert outcomes[-1].verdict == "stop"


async def push_is_denied(runtime, remote):
    intent = Intent(loop=f"{remote}@fix", source="hook:claude-code", command="git push")
    return (await runtime.engine.submit(intent))[0].deny


@pytest.mark.parametrize("path", ["acme/store", "bigcorp/shop", "Acme/Shop"])
async def test_a_stop_outlives_a_rename_whose_own_delivery_was_missed(make_runtime, path):
    runtime = make_runtime(webhooks={"work": source()}, rules={"forge": {"repositories": ["acme/shop"]}})
    await deliver(runtime, pushed("a1"))
    await stop(runtime)
    result = signed("workflow_job", {"workflow_job": job("s2", 9), "repository": named(path)})
    (outcome,) = await deliver(runtime, result)

    assert (outcome.loop, outcome.verdict) == (LOOP, "stop")
    assert str(await on_forge(runtime, LOOP)) == f"github.example/{path}#7"
    assert await runtime.reader.resolve(f"{path}#7") == LOOP
    for remote in (SHOP, f"github.example/{path}"):
        assert await push_is_denied(runtime, remote)
    (closed,) = await deliver(runtime, pushed_to(named(path), "s2", "closed"))
    assert (closed.verdict, await names(runtime)) == ("done", [LOOP])


async def test_a_new_repository_that_takes_the_old_name_starts_with_nothing(make_runtime):
    runtime = make_runtime(webhooks={"work": source()})
    await deliver(runtime, pushed("a1"))
    await stop(runtime)
    await deliver(runtime, pushed_to(named("acme/shop-old"), "s2", "edited"))
    (new,) = await deliver(runtime, pushed_to(named("acme/shop", id=2), "b1", "opened"))

    assert (new.loop, new.verdict) == (f"{SHOP}~2#7", "ok")
    assert str(await on_forge(runtime, new.loop)) == LOOP
    assert not await push_is_denied(runtime, SHOP)
    assert await push_is_denied(runtime, f"{SHOP}-old")


async def test_a_poll_follows_a_rename_and_counts_nothing_twice(forge, make_runtime):
    shop = Shop(forge)
    shop.push("a1", job("a1", 1, app={"slug": "ci", "name": "CI"}))
    runtime = make_runtime(webhooks={"work": source(forge, poll=["acme/shop"])})
    api = open_api(runtime.settings.webhooks["work"])
    await Poller(runtime, "work", api).round()
    before = await names(runtime)

    moved = {route.replace(AT, "/repos/acme/store"): answer for route, answer in forge.answers.items()}
    forge.answers = moved | {f"GET {AT}": {**REPOSITORY, **named("acme/store")}}
    shop.pull["head"]["sha"] = "a2"
    forge.answers["GET /repos/acme/store/commits/a2/check-runs"] = {"check_runs": []}
    forge.answers["GET /repos/acme/store/commits/a2/status"] = {"statuses": []}
    await Poller(runtime, "work", api).round()
    await api.close()

    loop = await runtime.reader.loop(LOOP)
    assert (await names(runtime), loop.head, loop.iterations) == (before, "a2", 1)


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ({"project": {"id": 5, "web_url": "https://lab.example/a/b/c"}}, "lab.example/a/b/c"),
        ({"project_id": 5, "repository": {"homepage": "https://lab.example/a/b"}}, "lab.example/a/b"),
    ],
)
def test_gitlab_gives_the_id_in_two_places(body, name):
    assert provider_of("gitlab").identify(Delivery({}, json.dumps(body).encode())) == (name, 5)


async def test_a_remote_in_any_letter_case_finds_the_pull_request(make_runtime):
    runtime = make_runtime()
    await runtime.engine.submit(Turn(loop="github.example/ACME/shop@early", source="hook:codex"))
    await stop(runtime, "github.example/Acme/Shop#7")
    assert await push_is_denied(runtime, "github.example/acme/SHOP")

    await runtime.engine.submit(Commit(loop="github.example/Acme/Shop#8", sha="e1", branch="early"))
    assert (await runtime.reader.loop("github.example/Acme/Shop#8")).forge.strict
