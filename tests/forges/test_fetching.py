"""Logs and diffs that come late, never, or in a backlog, and pushes of any length."""

import asyncio

import pytest
from aiohttp import web

from loopwarden.engine.intake import LARGE
from loopwarden.evidence.diffs import files_in
from loopwarden.forges import comments, fetching
from loopwarden.forges.providers.github_api import GitHubApi
from loopwarden.model.names import ForgeName
from tests.forges import stage, test_jobs
from tests.forges.deliveries import SHOP, ended, pull, pushed, translated
from tests.forges.stage import LOG, LOOP, TOKEN, deliver, error, in_turn, notice, outcomes, source
from tests.support.waiting import eventually

forge, start = stage.forge, test_jobs.start

AT = "/repos/acme/shop"
WHERE = ForgeName(SHOP, 7)
SKIP = (
    "diff --git a/tests/test_price.py b/tests/test_price.py\n--- a/tests/test_price.py\n"
    "+++ b/tests/test_price.py\n@@ -1,2 +1,3 @@\n+@pytest.mark.skip\n"
    " def test_total():\n     assert total() == 42\n"
)


def change(path):
    return f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-a\n+b\n"


def commits(count):
    return [{"sha": f"a{each}", "parents": [{"sha": f"a{each - 1}"}]} for each in range(1, count + 1)]


def logs(number):
    return f"GET {AT}/actions/jobs/{number}/logs"


@pytest.fixture
async def api(forge):
    made = GitHubApi(forge.url, TOKEN)
    yield made
    await made.close()


async def red_then_green(forge, start, diff):
    forge.answers |= {logs(1): LOG, f"GET {AT}/pulls/7/commits": commits(2), f"GET {AT}/commits/a2": diff}
    runtime = start(source(forge))
    await deliver(runtime, pushed("a1"), ended("a1", 1))
    await notice(runtime, "failure")
    await deliver(runtime, pushed("a2"), ended("a2", 2, "success"))
    return runtime, await notice(runtime, "resolved")


async def test_a_diff_that_is_refused_is_reported_as_unchecked(forge, start):
    runtime, resolved = await red_then_green(forge, start, error(422, "The diff is too large"))
    loop = await runtime.reader.loop(LOOP)
    reasons = " ".join(each["reason"] for each in await outcomes(runtime, type="commit"))
    for text in (resolved.summary, comments.comment(loop, None), reasons):
        assert "not checked for tampering" in text
        assert "too large" in text


async def test_a_diff_that_was_read_is_not_called_unchecked(forge, start):
    _, resolved = await red_then_green(forge, start, change("cart.py"))
    assert resolved.summary == "CI is green on a2"


async def test_tampering_behind_an_outage_is_found_once_the_forge_is_back(forge, start):
    # The first answer asks for a wait that is too long for the notice.
    answers = iter([error(503, Retry_After=3600)])
    runtime, resolved = await red_then_green(forge, start, lambda _: next(answers, error(503)))
    assert "unchecked" in resolved.summary
    forge.answers[f"GET {AT}/commits/a2"] = SKIP
    assert (await notice(runtime, "escalate")).rule == "tamper"


async def test_the_next_diff_reaches_back_over_a_push_that_was_not_checked(forge, start):
    forge.answers |= {logs(1): LOG, logs(2): LOG.replace("test_total", "test_tax")}
    forge.answers |= {f"GET {AT}/pulls/7/commits": commits(3), f"GET {AT}/compare/a1...a3": SKIP}
    runtime = start(source(forge))
    for number in (1, 2):
        await deliver(runtime, pushed(f"a{number}"), ended(f"a{number}", number))
        await eventually(lambda number=number: settled(runtime, f"a{number}"))
    await deliver(runtime, pushed("a3"))
    await eventually(lambda: forge.sent(f"GET {AT}/compare/a1...a3"))


async def settled(runtime, sha):
    head = (await runtime.reader.loop(LOOP)).forge.head
    return head.sha == sha and head.settled


async def test_a_log_that_stays_missing_for_a_while_is_still_on_the_notice(forge, start):
    forge.answers[logs(1)] = in_turn(*[error(404) for _ in range(6)], LOG)
    runtime = start(source(forge))
    await deliver(runtime, pushed("a1"), ended("a1", 1))
    assert "test_total" in (await notice(runtime, "failure")).evidence[0]


@pytest.mark.parametrize(
    ("status", "headers", "cause"), [(404, {}, "has not stored it"), (429, {"Retry_After": 2}, "rate limit")]
)
async def test_a_log_that_misses_its_notice_still_counts(forge, start, monkeypatch, status, headers, cause):
    monkeypatch.setattr("loopwarden.forges.jobs.FETCH_SECONDS", 30 if status == 404 else 2)
    forge.answers |= {logs(1): lambda _: error(status, **headers)}
    runtime = start(source(forge))
    await deliver(runtime, pushed("a1"), ended("a1", 1))
    assert "will try again" in (why := (await notice(runtime, "failure")).evidence[-1])
    assert cause in why
    forge.answers[logs(1)] = LOG

    async def failures():
        return (await runtime.reader.loop(LOOP)).failure.failures

    assert "test_total" in (await eventually(failures))[0].id


@pytest.mark.parametrize("failing", [("total", "total", "total"), ("tax", "total", "total")])
@pytest.mark.parametrize("names_previous", [True, False])
async def test_heads_that_queued_up_are_compared_by_their_logs(forge, start, failing, names_previous):
    backlog = []
    for number, test in enumerate(failing, 1):
        forge.answers[logs(number)] = LOG.replace("total", test)
        previous = {"before": f"a{number - 1}"} if names_previous else {}
        backlog += [pushed(f"a{number}", **previous), ended(f"a{number}", number)]
    runtime = start(source(forge))
    await deliver(runtime, *backlog)
    assert (await notice(runtime, "stop")).rule == "same-failure"


async def test_a_forge_that_hangs_holds_up_only_the_first_push(forge, start, monkeypatch):
    monkeypatch.setattr(fetching, "CATCH_UP_SECONDS", 0.2)
    released = asyncio.Event()

    async def hang(_):
        await released.wait()
        return LOG

    forge.answers |= {logs(1): hang, logs(2): hang}
    runtime = start(source(forge))
    fetcher = fetching.fetchers(runtime)["work"]
    for number in (1, 2):
        fetcher.note(*translated("github", ended(f"a{number}", number)))
        assert await fetcher.logs_before(*translated("github", pushed(f"a{number + 1}"))) == []
    await eventually(lambda: forge.sent(logs(1)))
    assert not forge.sent(logs(2))
    released.set()


async def test_a_push_is_read_whole_past_the_250_commits_that_github_lists(forge, api):
    history = commits(300)
    forge.answers |= {
        f"GET {AT}/pulls/7": pull("a300"),
        f"GET {AT}/pulls/7/commits": lambda _: web.json_response(history[:250]),
        f"GET {AT}/compare/main...a300": {"commits": history},
        f"GET {AT}/compare/a1...a300": SKIP,
        f"GET {AT}/compare/a270...a300": change("cart.py"),
    }
    assert await fetching.pushed_diff(api, WHERE, "a300", "a1") == SKIP
    assert await fetching.pushed_diff(api, WHERE, "a300", "a270") == change("cart.py")


async def test_a_long_push_is_read_on_both_sides_of_a_merge(forge, api):
    history = commits(60)
    history[29]["parents"].append({"sha": "m1"})
    forge.answers |= {
        f"GET {AT}/pulls/7/commits": history,
        f"GET {AT}/compare/a1...a29": change("before.py"),
        f"GET {AT}/compare/a30...a60": change("after.py"),
    }
    assert files_in(await fetching.pushed_diff(api, WHERE, "a60", "a1")) == ["before.py", "after.py"]


async def test_a_rebased_push_is_read_from_the_copy_of_the_old_head(forge, api):
    def written(day):
        return {"commit": {"author": {"date": f"2026-01-0{day}T00:00:00Z"}}}

    forge.answers |= {
        f"GET {AT}/pulls/7/commits": [each | written(day) for day, each in enumerate(commits(4), 1)],
        f"GET {AT}/commits/old": {"sha": "old", **written(2)},
        f"GET {AT}/compare/a1...a4": SKIP,
    }
    assert await fetching.pushed_diff(api, WHERE, "a4", "old") == SKIP


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_large_log_is_decoded_and_read_by_the_worker(forge, start, encoding):
    log = "compiling café\n" * (LARGE // 10) + "token=s3cr3t-value-99\n" + LOG
    forge.answers[logs(1)] = log.encode(encoding)
    runtime = start(source(forge))
    await deliver(runtime, pushed("a1"), ended("a1", 1))
    assert "test_total" in " ".join((await notice(runtime, "failure")).evidence)
    (stored,) = [
        each.event.output for each in await runtime.reader.history(LOOP) if each.outcome.type == "log"
    ]
    assert stored.startswith("compiling café")
    assert "s3cr3t" not in stored
