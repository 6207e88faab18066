"""What is flaky and what fails most, from events to the answer."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from loopwarden.errors import BadInput
from loopwarden.model.events import Event
from loopwarden.model.forge_state import RepositoryAlias, alias_key
from loopwarden.reports.digest import digest_text
from loopwarden.reports.failures import causes, flaky_tests, load_results
from loopwarden.store.protocol import Transaction, Write
from tests.support.forge_story import DISK_FULL, REPOSITORY, Story, failing, sha

DAY = 86400
TOTAL, TAX = "tests/test_cart.py::test_total", "tests/test_cart.py::test_tax"


class Ci:
    """Sends results to a real engine. Its clock starts 20 days ago."""

    def __init__(self, runtime):
        self.runtime, self.time, self.heads = runtime, datetime.now(UTC) - timedelta(days=20), 0

    def today(self):
        self.time = datetime.now(UTC) - timedelta(hours=1)

    async def send(self, kind, at, **fields):
        self.time += timedelta(seconds=1)
        loop = REPOSITORY + at if at[0] in "#@" else at
        event = msgspec.convert({"type": kind, "loop": loop, "time": self.time, **fields}, Event)
        (outcome,) = await self.runtime.engine.submit(event)
        assert outcome.status != "rejected", outcome.reason

    async def run(self, at, output="", **fields):
        usual = {"name": "tests", "sha": sha(self.heads), "result": "fail" if output else "pass"}
        await self.send("check", at, output=output, **usual | fields)

    async def head(self, at, *outputs):
        """Push, and run the job once for each output. An empty output passes."""
        self.heads += 1
        details = {"branch": f"topic{at[1:]}", "base": "main"} if at[0] == "#" else {}
        await self.send("commit", at, sha=sha(self.heads), **details)
        for run, output in enumerate(outputs):
            await self.run(at, output, run=run)
        return sha(self.heads)

    async def flaky(self, repository=None, seconds=None):
        return flaky_tests(await load_results(self.runtime, repository, seconds))

    async def causes(self, repository=None, seconds=7 * DAY):
        return causes(await load_results(self.runtime, repository, seconds))

    async def statuses(self):
        return {each.summary.split(": ")[0]: each.status for each in await self.causes()}


@pytest.fixture
async def ci(make_runtime):
    ci = Ci(make_runtime())
    ci.today()
    return ci


async def test_a_test_that_fails_and_then_passes_is_flaky(ci):
    await ci.head("#1", failing("total"), "")
    first = ci.time
    await ci.head("#2", failing("total"), failing("total"), "")
    last = ci.time
    await ci.head("#3", failing("total"))
    await ci.head("#4", failing("tax"))
    await ci.head("#4", "")
    (test,) = await ci.flaky()
    assert (test.id, test.count, test.red_heads, test.jobs) == (TOTAL, 2, 3, ["tests"])
    assert (test.first, test.last) == (first.replace(microsecond=0), last.replace(microsecond=0))


@pytest.mark.parametrize(
    ("outputs", "flaky"),
    [
        (("", failing("total")), [TOTAL]),
        ((failing("total"), failing("tax")), [TOTAL]),
        ((failing("total"), failing("tax"), ""), [TAX, TOTAL]),
        ((failing("total"), failing("total", got=40)), []),
        ((failing("total"), DISK_FULL), []),
        ((DISK_FULL, ""), []),
        ((failing(*"abcdefg"), ""), []),
    ],
)
async def test_what_the_runs_of_one_commit_prove(ci, outputs, flaky):
    await ci.head("#1", *outputs)
    assert [each.id for each in await ci.flaky()] == flaky


async def test_a_late_log_and_results_out_of_order_still_show_the_flake(ci):
    await ci.head("#1")
    await ci.run("#1", run=2)
    await ci.run("#1", run=1, result="fail")
    await ci.send("log", "#1", name="tests", sha=sha(1), output=failing("total"))
    assert [each.id for each in await ci.flaky()] == [TOTAL]
    assert await ci.statuses() == {TOTAL: "mended"}


@pytest.mark.parametrize(
    ("output", "late", "flaky"),
    [
        (failing("total"), {}, [TOTAL]),
        (failing("total"), {"name": "lint"}, []),
        (failing("total"), {"suite": 2}, []),
        (failing("total"), {"result": "cancelled"}, []),
        (DISK_FULL, {}, []),
        ("it broke", {}, []),
        (failing(*"abcdefg"), {}, []),
    ],
)
async def test_a_rerun_that_passes_after_the_next_push_still_shows_the_flake(ci, output, late, flaky):
    replaced = await ci.head("#1", output)
    await ci.head("#1", failing("tax"))
    for _ in range(2):
        await ci.run("#1", sha=replaced, run=1, **late)
    assert [(each.id, each.count) for each in await ci.flaky()] == [(test, 1) for test in flaky]
    assert (await ci.statuses())[TAX] == "new"


async def test_a_tools_own_rerun_is_a_flake_that_turned_no_head_red(ci):
    await ci.head("#1")
    await ci.run("#1", f"{TOTAL} RERUN\n{TOTAL} PASSED\n1 passed, 1 rerun in 0.1s", result="pass")
    assert [(each.id, each.count, each.red_heads) for each in await ci.flaky()] == [(TOTAL, 1, 0)]
    assert not await ci.causes()


@pytest.mark.parametrize(("at", "flaky"), [("@main", [TOTAL]), ("#1", [])])
async def test_a_new_workflow_run_tests_the_same_code_only_on_a_branch(ci, at, flaky):
    await ci.head(at)
    await ci.run(at, failing("total"), suite=1)
    await ci.run(at, suite=2)
    assert [each.id for each in await ci.flaky()] == flaky


async def test_causes_come_costliest_first_with_the_commit_that_broke_the_base(ci):
    await ci.head("@main", "")
    broke = await ci.head("@main", failing("total", "tax"))
    await ci.head("@main", failing("total", "tax"))
    await ci.head("#1", failing("total", "tax", "own"))
    await ci.head("#2", DISK_FULL)
    await ci.head("#3", DISK_FULL)
    shared, outage, own = await ci.causes()
    assert [each.id for each in shared.failures] == [TAX, TOTAL]
    assert (shared.red_heads, shared.began.sha, shared.began.branch) == (3, broke, "main")
    assert (outage.red_heads, outage.category, own.red_heads, own.began) == (2, "infrastructure", 1, None)


async def test_a_cause_is_new_ongoing_or_mended(make_runtime):
    ci = Ci(make_runtime())
    await ci.head("#9", failing("forgotten"))
    broke = await ci.head("@main", failing("total"))
    ci.today()
    await ci.head("@main", failing("total", "tax"))
    assert await ci.statuses() == {TOTAL: "ongoing", TAX: "new"}
    assert {each.began.sha for each in await ci.causes()} == {broke, sha(3)}
    await ci.head("#1", failing("total"))
    await ci.head("@main", failing("tax"))
    assert await ci.statuses() == {TOTAL: "mended", TAX: "new"}
    await ci.head("@main", "")
    again = await ci.head("@main", failing("total"))
    assert await ci.statuses() == {TOTAL: "new", TAX: "mended"}
    assert (await ci.causes())[0].began.sha == again


@pytest.mark.parametrize("output", [DISK_FULL, "cart.c:3:1: error: expected ';'", "it broke"])
async def test_a_run_that_never_reached_the_test_does_not_mend_it(ci, output):
    await ci.head("@main", failing("total"))
    await ci.head("@main", output)
    await ci.run("@main", name="lint")
    assert (await ci.statuses())[TOTAL] == "new"


async def test_closing_the_only_pull_request_ends_its_cause(ci):
    await ci.head("#1", failing("total"))
    await ci.send("close", "#1")
    assert await ci.statuses() == {TOTAL: "mended"}


async def test_a_head_counts_once_through_redelivery_a_matrix_and_a_new_pull_request(ci):
    await ci.head("@topic1")
    for name, event_id in (("linux", "a"), ("linux", "a"), ("linux", "b"), ("mac", "c")):
        await ci.run("@topic1", failing("total"), name=name, run=1, id=event_id)
    await ci.send("commit", "#1", sha=sha(1), branch="topic1", base="main")
    (cause,) = await ci.causes()
    assert (cause.red_heads, cause.failed_runs, cause.jobs, cause.began) == (1, 2, ["linux", "mac"], None)
    await ci.head("#1")
    for name in ("linux", "mac"):
        await ci.run("#1", name=name)
    assert await ci.statuses() == {TOTAL: "mended"}


async def test_a_job_that_may_fail_turns_no_head_red(ci):
    await ci.head("#1")
    await ci.run("#1", failing("total"), suite=1)
    await ci.run("#1", name="CI", suite=1, summary=True)
    assert not await ci.causes()


async def test_each_failed_run_of_a_schedule_counts(ci):
    for _ in range(20):
        await ci.run("schedule:nightly", failing("total"), sha=None)
    (cause,) = await ci.causes("nightly")
    assert (cause.scheduled_runs, cause.red_heads, cause.status) == (20, 0, "new")
    await ci.run("schedule:nightly", sha=None)
    assert await ci.statuses() == {TOTAL: "mended"}


@pytest.mark.parametrize(
    ("runs", "flaky"),
    [
        ([(1, failing("total")), (1, "")], [TOTAL]),
        ([(1, failing("total")), (1, DISK_FULL), (1, ""), (1, failing("total")), (1, "")], [TOTAL]),
        ([(1, failing("total")), (1, failing("tax"))], [TOTAL]),
        ([(1, failing("total")), (2, "")], []),
        ([(None, failing("total")), (None, "")], []),
        ([(1, failing("total")), (1, failing("total", got=40))], []),
        ([(1, DISK_FULL), (1, "")], []),
    ],
)
async def test_two_scheduled_runs_of_one_commit_can_show_a_flake(ci, runs, flaky):
    for commit, output in runs:
        await ci.run("schedule:nightly", output, sha=commit and sha(commit))
    assert [(each.id, each.count) for each in await ci.flaky()] == [(test, 1) for test in flaky]


async def test_a_repository_is_named_in_full_or_short(ci):
    await ci.head("#1", failing("total"))
    await ci.run("forge.example/acme/shop2@main", failing("tax"))
    for name in ("shop", "Acme/Shop", f"https://{REPOSITORY}.git"):
        assert [each.repository for each in await ci.causes(name)] == [REPOSITORY]
    with pytest.raises(BadInput, match="named 'hop'"):
        await ci.causes("hop")
    await ci.run("forge.example/other/shop@main")
    with pytest.raises(BadInput, match="fits several"):
        await ci.causes("shop")


async def test_a_renamed_repository_is_found_by_its_new_name(ci):
    await ci.head("#1", failing("total"))
    alias = Write(msgspec.json.encode(RepositoryAlias(REPOSITORY)), DAY)
    await ci.runtime.store.commit(Transaction(writes={alias_key("forge.example/acme/store"): alias}))
    assert await ci.causes("acme/store") == await ci.causes() != []


async def test_nothing_is_shown_from_before_the_retention(make_runtime):
    ci = Ci(make_runtime(retention={"loops": "10d"}))
    await ci.head("#1", failing("total"), "")
    assert not await ci.flaky() + await ci.causes(seconds=30 * DAY)


async def test_the_digest_has_both(ci):
    await ci.head("#1", failing("total"), "")
    text = await digest_text(ci.runtime, DAY)
    assert f"(mended, 1 red head)  {TOTAL}: assert 41 == 42" in text
    assert f"(flaked 1 time, 1 red head)  {TOTAL}" in text


async def test_a_flaky_test_that_now_fails_every_time_is_listed_as_broken(ci):
    await ci.head("#1", failing("total"), "")
    for number in (2, 3, 4):
        assert not (await ci.flaky())[0].fails_every_time
        await ci.head(f"#{number}", failing("total"))
    assert (await ci.flaky())[0].fails_every_time
    assert (await ci.causes())[0].category == "code"


def test_a_test_that_fails_every_time_is_not_excused_until_it_passes_again():
    story = Story()
    story.red("total")
    story.check("pass")

    def is_excused_on(number):
        story.at = f"#{number}"
        story.red("total", got=number, branch=f"topic{number}")
        return story.loop().failure.category == "flaky"

    assert [is_excused_on(number) for number in (8, 9, 10, 11)] == [True, True, False, False]
    story.check("pass")
    assert is_excused_on(12)


def test_green_heads_and_repeated_results_write_no_page():
    story = Story()
    story.push()
    story.check("pass")
    assert not [key for key in story.documents if key.startswith("results:")]
    story.red("total")
    story.documents = {key: body for key, body in story.documents.items() if not key.startswith("results:")}
    story.check("pass", name="lint")
    assert not [key for key in story.documents if key.startswith("results:")]


def test_two_daemons_on_one_redis_count_each_result_once(serve, redis_url):
    daemons = [serve(f'[redis]\nurl = "{redis_url}"\n') for _ in range(2)]
    check = {"type": "check", "name": "tests", "result": "fail", "output": failing("total")}
    events = [check | {"loop": f"{REPOSITORY}#{n}", "sha": sha(n), "id": "a"} for n in range(1, 41)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda daemon: [daemon.client.emit([each]) for each in events], daemons))
    for daemon in daemons:
        assert [(each["red_heads"], each["failed_runs"]) for each in daemon.client.failures()] == [(40, 40)]


def test_the_commands_answer_after_a_backup_is_restored(serve, tmp_path):
    daemon, head = serve(), {"type": "check", "loop": f"{REPOSITORY}@main", "sha": sha(1), "name": "tests"}
    assert "No test" in daemon.run("flaky").stdout
    runs = [{"result": "fail", "run": 1, "output": failing("total")}, {"result": "pass", "run": 2}]
    daemon.client.emit(head | run for run in runs)
    assert daemon.run("export", tmp_path / "backup").returncode == 0
    restored = type(daemon)(tmp_path / "restored")
    assert restored.run("import", tmp_path / "backup").returncode == 0
    try:
        restored.start()
        assert "flaked 1 time, and turned 1 head red" in restored.run("flaky", "shop").stdout
        assert f"MENDED 1 red head {TOTAL}" in restored.run("failures").stdout
        assert json.loads(restored.run("failures", "--json").stdout) == {"failures": daemon.client.failures()}
        assert restored.run("failures", "--since", "soon").returncode == 65
    finally:
        restored.stop()
