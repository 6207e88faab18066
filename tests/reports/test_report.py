from datetime import UTC, datetime, timedelta

import pytest

from loopwarden.reports.render import as_markdown
from tests.support.story import pytest_output

PULL = "forge.example/acme/shop#7"


def results(package):
    return [(each.number, each.failing, each.trend) for each in package.attempts]


async def test_each_attempt_has_its_change_and_is_measured_against_the_best(begin):
    work = begin(serving=False)
    await work.tell("open", goal="The tests pass", check="pytest -q", max=5)
    await work.check("total", "tax")
    await work.rework()
    await work.rework("tax.py")
    await work.check("total")
    await work.rework()
    await work.check("total", "rounding", "discount")
    package = await work.package()
    assert (package.verdict, package.baseline.failing) == ("escalate", 2)
    assert results(package) == [(1, 1, "better"), (2, 3, "worse")]
    assert package.attempts[0].files == ["cart.py", "tax.py"]
    assert "-rate = 2\n+rate = 3" in package.attempts[1].diff
    pattern = package.pattern
    assert (pattern.rule, pattern.best, pattern.shared_files) == ("degradation", 1, ["cart.py"])
    short = [
        [name.rpartition("_")[2] for name in ids]
        for ids in (pattern.fixed, pattern.never_fixed, pattern.broken)
    ]
    assert short == [["tax"], ["total"], ["rounding", "discount"]]


async def test_a_package_starts_at_the_last_true_pass_and_spans_recoveries(begin):
    work = begin(serving=False)
    await work.test("old")
    await work.rework("old.py")
    await work.test()
    await work.rework()
    await work.test("total")
    await work.test(command="pytest tests/test_other.py")
    await work.tell("reset", reason="Round once")
    await work.rework()
    await work.test("total")
    package = await work.package()
    assert package.problem.files == {"cart.py": 2}
    assert [(each.result, each.approach) for each in package.attempts] == [
        ("fail", None),
        ("fail", "Round once"),
    ]


async def test_yesterdays_work_is_no_part_of_todays_trouble(begin):
    work = begin(serving=False)
    await work.rework("old.py", time=(datetime.now(UTC) - timedelta(hours=9)).isoformat())
    await work.rework()
    assert (await work.package()).problem.files == {"cart.py": 1}


async def test_logged_attempts_join_the_edits_that_they_describe(begin):
    work = begin(serving=False)
    await work.rework()
    await work.test("total")
    await work.tell("attempt", approach="Round lines", hypothesis="Rounding", result="fail", learning="Exact")
    await work.tell("attempt", approach="Use decimals", result="fail")
    first, second = (await work.package()).attempts
    assert (first.files, first.approach, first.learning, first.failing) == (
        ["cart.py"],
        "Round lines",
        "Exact",
        1,
    )
    assert (second.files, second.result, second.hypothesis) == ([], "fail", None)


async def test_a_head_is_one_attempt_over_all_its_jobs_and_late_logs(begin):
    work = begin(PULL, serving=False)
    for sha in ("a" * 40, "b" * 40):
        await work.tell("commit", sha=sha, branch="fix", agent=True)
        await work.check(name="tests (ubuntu)", sha=sha)
        await work.tell("check", name="tests (windows)", result="fail", sha=sha, url="https://ci.example/1")
        await work.tell("log", name="tests (windows)", sha=sha, output=pytest_output(["total"]))
    package = await work.package()
    assert (package.verdict, results(package)) == ("stop", [(1, 1, None), (2, 1, "same")])
    assert (package.problem.failure.url, package.problem.environment["head"]) == (
        "https://ci.example/1",
        "b" * 12,
    )
    assert package.classification.name == "platform"


async def test_a_weakened_check_is_never_the_best_nor_a_fix(begin):
    work = begin(serving=False)
    await work.tell("open", goal="The tests pass", check="pytest", max=5)
    await work.check("total")
    test = "def test_total():\n"
    await work.tell("edit", path="tests/test_cart.py", old=test, new=f"@pytest.mark.skip\n{test}")
    await work.check()
    package = await work.package()
    assert (package.pattern.rule, package.pattern.best, package.mended) == ("tamper", None, None)
    assert "passes (with a weakened check)" in as_markdown(package)


async def test_a_test_that_could_not_run_was_not_fixed(begin):
    work = begin(serving=False)
    await work.test("total")
    await work.rework()
    output = (
        "=== short test summary info ===\nERROR tests/test_cart.py - SyntaxError: invalid syntax\n"
        "!!! Interrupted: 1 error during collection !!!\n1 error in 0.1s"
    )
    await work.tell("command", command="pytest -q", output=output, exit_code=2)
    package = await work.package()
    assert (package.pattern.fixed, package.attempts[0].trend) == ([], "worse")


async def test_bare_edits_claim_no_failure_and_leave_no_blank(begin):
    work = begin(serving=False)
    for _ in range(8):
        await work.tell("edit", path="cart.py", source="track")
    package = await work.package()
    text = as_markdown(package)
    assert (len(package.attempts), package.problem.failure) == (8, None)
    assert "None" not in text
    assert not [line for line in text.splitlines() if line.rstrip().endswith(":**")]


async def test_a_trimmed_history_is_owned_up_to(begin):
    work = begin(serving=False, retention={"history": 4})
    for _ in range(8):
        await work.rework()
    assert "Earlier ones are no longer in the history" in as_markdown(await work.package())


@pytest.mark.parametrize(
    ("choice", "chosen"),
    [
        ({}, ("ana", "bot")),
        ({"default": ["bot"]}, ("bot", "owner")),
        ({"default": ["ana"], "implementation": ["bot"]}, ("bot", "ana")),
        ({"default": ["ana"], "platform": ["bot"]}, ("ana", "owner")),
    ],
)
async def test_the_class_chooses_the_collaborator(begin, choice, chosen):
    people = {"ana": {"contact": "@ana"}, "bot": {"command": "ask --key hunter2"}}
    work = begin(serving=False, escalation={"collaborators": people, "choice": choice})
    await work.stall()
    package = await work.package()
    assert (package.collaborator.name, package.fallback.name) == chosen
    assert "hunter2" not in as_markdown(package)


@pytest.mark.parametrize(
    ("command", "result"), [("pytest tests/test_cart.py", "pass"), ("pytest tests/test_tax.py", "fail")]
)
async def test_a_narrower_run_ends_the_failure_just_as_it_does_for_the_rules(begin, command, result):
    work = begin(serving=False)
    await work.rework()
    await work.test("total")
    await work.test(command=command)

    assert (await work.package()).attempts[-1].result == result
    assert bool((await work.loop()).ledger.red) == (result == "fail")
