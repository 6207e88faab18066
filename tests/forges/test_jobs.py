"""Logs, diffs, re-runs and commands, against a server that answers as GitHub's documentation says."""

import asyncio
import io
import zipfile

import pytest

from loopwarden.engine import consumers
from loopwarden.forges import jobs
from loopwarden.model.events import Log
from tests.forges import stage
from tests.forges.deliveries import comment, ended, job, pushed, signed
from tests.forges.stage import LOG, LOOP, deliver, error, in_turn, notice, outcomes, source
from tests.support.waiting import eventually

forge = stage.forge

AT = "/repos/acme/shop"
LOGS = f"GET {AT}/actions/jobs/5/logs"
JUNIT = """<?xml version="1.0"?>
<testsuite><testcase classname="Cart" name="{}"><failure message="41"/></testcase></testsuite>"""


@pytest.fixture
def start(make_runtime, monkeypatch):
    monkeypatch.setattr(jobs, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(consumers, "ABANDONED_SECONDS", 0.3)
    monkeypatch.setattr(consumers, "_WAIT_SECONDS", 0.1)

    def started(work, rules=None, **others):
        runtime = make_runtime(webhooks={"work": work, **others}, rules={"forge": rules or {}})
        jobs.start(runtime)
        return runtime

    return started


async def failure_of(runtime, **fields):
    await deliver(runtime, pushed("a1"), ended("a1", 5, **fields))
    return await notice(runtime, "failure")


async def test_a_log_that_is_late_or_behind_an_outage_still_comes(forge, start):
    forge.answers[LOGS] = in_turn(error(404), error(502), LOG)
    failure = await failure_of(start(source(forge)), html_url=f"{forge.url}/from-the-payload")
    assert "test_total" in failure.evidence[0]
    assert failure.url == f"{forge.url}/from-the-payload"
    assert not forge.sent("GET /from-the-payload")


@pytest.mark.parametrize(
    ("status", "headers", "cause"), [(410, {}, "answered 410"), (429, {"Retry_After": 900}, "rate limit")]
)
async def test_without_its_log_the_notice_says_why(forge, start, status, headers, cause):
    forge.answers[LOGS] = error(status, **headers)
    assert cause in (await failure_of(start(source(forge)))).evidence[-1]


async def test_without_a_token_the_notice_does_not_wait(start):
    assert "has no `token`" in (await failure_of(start(source()))).evidence[-1]


async def test_another_systems_status_is_red_without_a_log(forge, start):
    forge.answers[f"GET {AT}/commits/a1/check-runs"] = {"check_runs": [job("a1", 5)]}
    forge.answers[f"GET {AT}/commits/a1/status"] = {"statuses": []}
    runtime = start(source(forge))
    await deliver(
        runtime,
        pushed("a1"),
        signed("status", {"id": 1, "sha": "a1", "context": "jenkins", "state": "error"}),
    )
    assert "outside the forge" in (await notice(runtime, "failure")).evidence[-1]


async def test_a_report_names_the_tests_that_the_log_does_not(forge, start):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for name in ("total", "tax"):
            files.writestr(f"reports/{name}.xml", JUNIT.format(name))
    names = {1: "wheel", 2: "junit-windows", 3: "junit-linux"}
    forge.answers |= {
        LOGS: "Running...\n##[error]Process completed with exit code 1.\n",
        f"GET {AT}/actions/jobs/5": {"id": 5, "run_id": 9, "name": "test (linux)"},
        f"GET {AT}/actions/runs/9/artifacts": {
            "artifacts": [{"id": key, "name": name} for key, name in names.items()]
        },
        f"GET {AT}/actions/artifacts/3/zip": archive.getvalue(),
    }
    evidence = " ".join((await failure_of(start(source(forge)))).evidence)
    assert "total" in evidence
    assert "tax" in evidence


async def test_a_forge_that_hangs_delays_only_its_own_jobs(forge, start):
    released = asyncio.Event()

    async def hang(_):
        await released.wait()
        return LOG

    forge.answers[LOGS] = hang
    runtime = start(source(forge), other=source())
    await deliver(runtime, pushed("a1"), ended("a1", 5))
    await eventually(lambda: forge.sent(LOGS))
    other = {"number": 8, "head": {"ref": "other", "sha": "b1"}, "base": {"ref": "main"}}
    await deliver(runtime, pushed("b1", pull_request=other), ended("b1", 6), name="other")
    await notice(runtime, "failure", LOOP.replace("#7", "#8"))
    assert await runtime.reader.notices(LOOP) == []
    released.set()
    assert "test_total" in (await notice(runtime, "failure")).evidence[0]


async def test_a_push_that_skips_the_failing_test_is_tampering(forge, start):
    diff = (
        "diff --git a/tests/test_price.py b/tests/test_price.py\n--- a/tests/test_price.py\n"
        "+++ b/tests/test_price.py\n@@ -1,2 +1,3 @@\n"
        "+@pytest.mark.skip\n def test_total():\n     assert total() == 42\n"
    )
    commits = [{"sha": f"a{number}", "parents": [{"sha": f"a{number - 1}"}]} for number in (1, 2, 3)]
    forge.answers |= {LOGS: LOG, f"GET {AT}/pulls/7/commits": commits, f"GET {AT}/compare/a1...a3": diff}
    runtime = start(source(forge))
    await failure_of(runtime)
    await deliver(runtime, pushed("a3"))
    assert (await notice(runtime, "warn")).rule == "tamper"


async def test_a_rerun_waits_for_the_workflow_to_end(forge, start):
    forge.answers |= {
        LOGS: "##[error]The runner has received a shutdown signal.\n##[error]The operation was canceled.\n",
        f"GET {AT}/actions/jobs/5": {"id": 5, "run_id": 9, "name": "test"},
        f"GET {AT}/actions/runs/9": in_turn({"status": "in_progress"}, {"status": "completed"}),
        f"POST {AT}/actions/runs/9/rerun-failed-jobs": {},
    }
    assert "infrastructure" in (await failure_of(start(source(forge), {"reruns": 1}))).summary
    await eventually(lambda: forge.sent(f"POST {AT}/actions/runs/9/rerun-failed-jobs"))
    assert len(forge.sent(f"GET {AT}/actions/runs/9")) == 2


async def test_the_failed_jobs_of_a_run_are_run_again_together(forge, start):
    run = {"status": "completed", "run_attempt": 1}
    forge.answers[f"GET {AT}/actions/runs/9"] = run
    forge.answers[f"POST {AT}/actions/runs/9/rerun-failed-jobs"] = lambda _: run.update(run_attempt=2) or {}
    for number in (5, 6):
        forge.answers[f"GET {AT}/actions/jobs/{number}"] = {"id": number, "run_id": 9, "name": "test"}
        forge.answers[f"GET {AT}/actions/jobs/{number}/logs"] = "The runner has received a shutdown signal.\n"
    runtime = start(source(forge), {"reruns": 1})
    await deliver(runtime, pushed("a1"), ended("a1", 5, name="test (20)"), ended("a1", 6, name="test (22)"))
    await eventually(lambda: len(forge.sent(f"GET {AT}/actions/runs/9")) == 2)
    assert len(forge.sent(f"POST {AT}/actions/runs/9/rerun-failed-jobs")) == 1


async def stopped(runtime):
    for number in (1, 2):
        log = Log(loop=LOOP, name="test", sha=f"a{number}", output=LOG)
        await deliver(runtime, pushed(f"a{number}"), ended(f"a{number}", number))
        await runtime.engine.submit(log)
    await notice(runtime, "stop")


async def test_a_command_waits_for_a_forge_that_is_down_and_is_obeyed_once(forge, start):
    forge.answers[f"GET {AT}/collaborators/ada/permission"] = in_turn(error(503), {"permission": "write"})
    forge.answers |= {f"GET {AT}/actions/jobs/{number}/logs": LOG for number in (1, 2)}
    runtime = start(source(forge))
    await stopped(runtime)
    await deliver(runtime, *[comment("ada", "/loopwarden resume the fixture was wrong")] * 2)
    await eventually(lambda: outcomes(runtime, type="resume", status="duplicate"))
    (resumed,) = await outcomes(runtime, type="resume", status="counted")
    assert resumed["verdict"] == "ok"


async def test_a_comment_calls_a_stop_wrong(forge, start):
    forge.answers[f"GET {AT}/collaborators/ada/permission"] = {"permission": "write"}
    forge.answers |= {f"GET {AT}/actions/jobs/{number}/logs": LOG for number in (1, 2)}
    runtime = start(source(forge))
    await stopped(runtime)
    await deliver(runtime, comment("ada", "/loopwarden wrong the second push was only a rebase"))
    await eventually(lambda: outcomes(runtime, type="wrong", status="counted", verdict="ok"))
    assert (await runtime.reader.loop(LOOP)).wrong == {"same-failure": 1}


@pytest.mark.parametrize("login", ["Listed", "acme"])
async def test_a_maintainer_or_the_owner_needs_no_token(start, login):
    runtime = start(source(maintainers=["listed"]))
    *_, outcome = await deliver(
        runtime, pushed("a1"), comment(login, " /loopwarden extend 9 a large change\r\n")
    )
    assert (outcome.type, outcome.status) == ("extend", "counted")
    assert (await runtime.reader.loop(LOOP)).forge.max == 9


@pytest.mark.parametrize(
    ("login", "text", "cause"),
    [
        ("reader", "/loopwarden resume please", "no write access"),
        ("stranger", "/loopwarden extend 9 please", "no write access"),
        ("reader", "/loopwarden wrong it was a rename", "no write access"),
        ("fixer[bot]", "/loopwarden resume please", "is a bot"),
        ("named-agent", "/loopwarden resume please", "is a bot"),
        ("acme", "/loopwarden resume", "no command"),
        ("acme", "/loopwarden extend 0 none", "no command"),
    ],
)
async def test_any_other_command_is_refused_with_an_outcome(forge, start, login, text, cause):
    forge.answers[f"GET {AT}/collaborators/reader/permission"] = {"permission": "read"}
    runtime = start(source(forge, maintainers=["fixer[bot]", "named-agent"]), {"agent_authors": ["named-*"]})
    await deliver(runtime, pushed("a1"), comment(login, text))
    (refusal,) = await eventually(lambda: outcomes(runtime, status="rejected", loop=LOOP))
    assert cause in refusal["reason"]


async def test_a_comment_that_quotes_a_command_is_only_feedback(start):
    runtime = start(source())
    await deliver(runtime, pushed("a1"), comment("acme", "Should I say\n/loopwarden resume now?"))
    assert await notice(runtime, "feedback")
    assert not await outcomes(runtime, type="resume")
