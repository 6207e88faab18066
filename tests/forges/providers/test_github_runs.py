"""GitHub's workflow runs, as deliveries and polls tell of them."""

import pytest

from loopwarden.forges.polling import Poller
from loopwarden.forges.providers import open_api
from loopwarden.model.forge_state import head_state
from tests.forges import stage
from tests.forges.deliveries import REPOSITORY, SHOP, ended, job, pull, pushed, signed, translated, user
from tests.forges.shop import AT, Shop
from tests.forges.stage import LOOP, deliver, source

forge = stage.forge

CI = ".github/workflows/ci.yml"


def run(number, conclusion, name="CI", path=CI, event="pull_request", **fields):
    where = {"head_branch": "fix", "head_repository": REPOSITORY}
    return job("a1", number, conclusion, name, path=path, event=event, **where, **fields)


def job_in(number, name, conclusion):
    page = f"https://{SHOP}/actions/runs/{number}/job/{number}0"
    return job("a1", number * 10, conclusion, name, html_url=page)


def run_event(workflow_run):
    return signed("workflow_run", {"workflow_run": workflow_run})


@pytest.fixture
def shop(forge):
    return Shop(forge)


@pytest.fixture
async def polled(forge, make_runtime):
    """Polls once, and gives the pull request's loop."""
    runtime = make_runtime(webhooks={"work": source(forge, poll=["acme/shop"])})
    api = open_api(runtime.settings.webhooks["work"])

    async def poll():
        await Poller(runtime, "work", api).round()
        assert runtime.health["poll:work"].ok, runtime.health["poll:work"].detail
        return await runtime.reader.loop(LOOP)

    poll.runtime = runtime
    yield poll
    await api.close()


@pytest.fixture(params=["poll", "webhook"])
async def told(request, shop, polled, make_runtime):
    """Tells of runs, each with its jobs, in one of the two ways. Gives the head's colour."""

    async def by_poll(*runs):
        shop.runs[:] = [each for each, *_ in runs]
        shop.push("a1", *(each for _, *jobs in runs for each in jobs))
        return head_state(await polled())

    runtime = make_runtime(webhooks={"work": source()}) if request.param == "webhook" else None

    async def by_webhook(*runs):
        await deliver(runtime, pushed("a1"))
        for each, *jobs in runs:
            await deliver(runtime, run_event({**each, "status": "queued", "conclusion": None}))
            named = [{**one, "workflow_name": each["name"]} for one in jobs]
            await deliver(runtime, *(signed("workflow_job", {"workflow_job": one}) for one in named))
            await deliver(runtime, run_event(each))
        return head_state(await runtime.reader.loop(LOOP))

    return by_webhook if runtime else by_poll


@pytest.mark.parametrize("attempt", [1, 2])
async def test_a_head_is_not_green_until_its_run_is_approved_and_passes(told, attempt):
    docs = [run(2, "success", "Docs", ".github/workflows/docs.yml"), job_in(2, "spelling", "success")]
    assert await told([run(1, "action_required")], docs) == "pending"
    assert await told([run(1, "success", run_attempt=attempt), job_in(1, "test", "success")], docs) == "green"


async def test_a_later_run_of_the_workflow_replaces_one_that_was_never_approved(told):
    assert (
        await told([run(1, "action_required")], [run(2, "success"), job_in(2, "test", "success")]) == "green"
    )


@pytest.mark.parametrize(
    ("path", "colour"),
    [
        ("dynamic/dependabot/dependabot-updates", "green"),
        ("dynamic/copilot-swe-agent/copilot", "green"),
        ("dynamic/github-code-scanning/codeql", "red"),
    ],
)
async def test_of_the_runs_that_github_starts_only_code_scanning_counts(told, path, colour):
    own = [run(2, "failure", "pip in /. - Update #9", path, "dynamic"), job_in(2, "update", "failure")]
    assert await told([run(1, "success"), job_in(1, "test", "success")], own) == colour


async def test_a_review_by_copilot_alone_is_not_green(told):
    review = run(2, "success", "Copilot code review", "dynamic/copilot/review", "dynamic")
    assert await told([review, job_in(2, "Agent", "success")]) == "pending"


@pytest.mark.parametrize(("path", "colour"), [(CI, "green"), (".github/workflows/web.yml", "red")])
@pytest.mark.parametrize("failed_jobs", [[job_in(1, "title", "failure")], []])
async def test_a_workflow_is_known_by_its_file_and_not_by_its_runs_names(told, path, colour, failed_jobs):
    second = [run(2, "success", "Title #42", path), job_in(2, "title", "success")]
    assert await told([run(1, "failure", "Title #41"), *failed_jobs], second) == colour


async def test_a_deleted_account_does_not_stop_polling(shop, polled):
    shop.pull["user"] = None
    shop.pull["head"] |= {"label": None, "user": None, "repo": None}
    shop.push("a1", job("a1", 1))
    # GitHub's schema for its API does not allow all of these nulls, so the answers are not checked.
    try:
        assert head_state(await polled()) == "red"
    finally:
        shop.forge.calls.clear()


@pytest.mark.parametrize(
    ("committer", "author", "pusher"),
    [("ada", "fixer[bot]", "ada"), ("web-flow", "bob", "bob"), (None, "bob", "bob"), (None, None, "")],
)
async def test_a_polled_push_names_who_made_its_commit(forge, shop, polled, committer, author, pusher):
    people = {"committer": committer and user(committer), "author": author and user(author)}
    forge.answers[f"GET {AT}/commits/a1"] = {"sha": "a1", **people}
    shop.push("a1")
    await polled()
    (push,) = await polled.runtime.reader.history(LOOP)
    assert push.event.actor == pusher


@pytest.mark.parametrize(("action", "actor"), [("synchronize", "ada"), ("labeled", ""), ("edited", "")])
def test_only_a_push_names_its_sender_as_the_pusher(action, actor):
    (commit,) = translated("github", pushed("a1", action, sender=user("ada")))
    assert commit.actor == actor


async def test_a_cursor_branch_is_an_agents(make_runtime):
    runtime, opened = make_runtime(webhooks={"work": source()}), pull("a1", author="ada")
    opened["head"]["ref"] = "cursor/fix-cart-1a2b"
    await deliver(runtime, pushed("a1", pull_request=opened), ended("a1", 5))
    assert (await runtime.reader.loop(LOOP)).forge.strict
