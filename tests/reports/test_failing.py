"""A loop's status counts every failure, and names all that the history holds."""

import pytest

from loopwarden.reports.failing import full_status
from tests.support.story import pytest_output

PULL = "git.example.com/acme/shop#7"


def rows(count, start=0):
    return [f"row_{row:04}" for row in range(start, start + count)]


def ids(names):
    return [f"tests/test_cart.py::test_{name}" for name in names]


async def status_of(work):
    return await full_status(work.runtime.store, await work.loop())


async def fail(work, names, command="pytest -q"):
    await work.tell("command", command=command, output=pytest_output(names), exit_code=1)


@pytest.mark.parametrize(("count", "named"), [(3, 3), (30, 30), (300, 300), (1200, 1000)])
async def test_every_failure_is_counted_and_a_thousand_are_named(begin, count, named):
    work = begin()
    await fail(work, rows(count))
    status = await status_of(work)
    assert (status.failing_count, status.failing) == (count, ids(rows(named)))


async def test_the_names_are_those_of_the_latest_run(begin):
    work = begin()
    await fail(work, rows(60))
    await work.rework()
    await fail(work, rows(30))
    assert (await status_of(work)).failing == ids(rows(30))


async def test_a_test_that_has_passed_alone_is_no_longer_named(begin):
    work = begin()
    await fail(work, rows(30))
    await work.rework()
    first = ids(rows(1))[0]
    await work.tell("command", command=f"pytest {first}", output=pytest_output(passed=1), exit_code=0)
    status = await status_of(work)
    assert (status.failing_count, status.failing) == (29, ids(rows(29, 1)))


@pytest.mark.parametrize("known", [0, 25])
async def test_a_failure_that_is_declared_known_later_is_left_out(begin, known):
    work = begin()
    await fail(work, rows(30))
    await work.tell("known", failures=ids(rows(1, known)))
    status = await status_of(work)
    assert status.failing_count == len(status.failing) == 29
    assert ids(rows(1, known))[0] not in status.failing


async def test_the_count_stays_when_the_run_has_left_the_history(begin):
    work = begin(retention={"history": 10})
    await fail(work, rows(30))
    for number in range(12):
        await work.tell("command", command=f"cat {number}.py", output=f"line {number}", exit_code=0)
    status = await status_of(work)
    assert (status.failing_count, status.failing) == (30, ids(rows(20)))


async def test_a_pull_request_names_the_failures_of_all_jobs_of_its_head(begin):
    work = begin(PULL)
    await work.tell("commit", sha="a" * 40)
    await work.tell("check", name="old", sha="a" * 40, result="fail", output=pytest_output(rows(80, 900)))
    await work.tell("commit", sha="b" * 40)
    for job, start in [("linux", 0), ("windows", 0), ("browser", 500)]:
        await work.tell(
            "check", name=job, sha="b" * 40, result="fail", output=pytest_output(rows(100, start))
        )
    status = await status_of(work)
    assert (status.failing_count, sorted(status.failing)) == (200, ids(rows(100) + rows(100, 500)))


async def test_the_files_of_earlier_commits_stay_in_the_status(begin):
    work = begin(PULL)
    for sha, path in [("a", "README.md"), ("b", "shop/cart.py")]:
        await work.tell("commit", sha=sha * 40, diff=f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-1\n+2\n")
    assert (await status_of(work)).files == ["README.md", "shop/cart.py"]
