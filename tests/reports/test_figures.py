"""A report gives scores, output and commands in a form that a person can use as it stands."""

import shlex

import pytest

from loopwarden.reports.failures import causes, load_results
from loopwarden.reports.render import as_markdown
from tests.support.story import pytest_output
from tests.web.browser import night


@pytest.mark.parametrize(
    ("scores", "lower"), [((900, 700, 800), True), ((-2, -5, 0), True), ((1234567, 1234569, 1234568), False)]
)
async def test_a_score_is_reported_as_it_was_measured(begin, scores, lower):
    work = begin()
    await work.tell("open", goal="It is fast", kind="refine", max=9)
    for score in scores:
        await work.rework()
        outcome = await work.tell("check", result="partial", score=score, lower_is_better=lower)
    assert outcome.reason.endswith(f"a score of {scores[2]}, after a score of {scores[1]}")
    report = await work.package()
    assert [(each.score, each.lower_is_better) for each in report.attempts] == [
        (each, lower) for each in scores
    ]
    assert f"score {scores[1]} (best so far)" in as_markdown(report)


@pytest.mark.parametrize(
    ("checks", "trend"),
    [
        ([(night.mypy_run(7), None), (night.SYNTAX_ERROR, None)], "worse"),
        ([(night.SYNTAX_ERROR, None), (night.mypy_run(7), None)], "better"),
        ([(night.pytest_run(2), 70), (night.BROKEN_BUILD, 99)], "worse"),
        ([(night.BROKEN_BUILD, 99), (night.pytest_run(2), 70)], "better"),
    ],
    ids=["syntax broken", "syntax mended", "import broken", "import mended"],
)
async def test_a_broken_build_ranks_below_a_whole_one_whatever_its_figure(begin, checks, trend):
    work = begin()
    await work.tell("open", max=9, source="driver")
    for number, (output, score) in enumerate(checks):
        await work.tell("commit", sha=str(number) * 40, source="driver")
        await work.tell("check", result="fail", output=output, score=score, iteration=number, source="driver")
    assert (await work.package()).attempts[-1].trend == trend


async def test_a_pull_requests_score_may_fall_too(begin):
    work = begin("git.example.com/acme/shop#7")
    for sha, score in [("a", 900), ("b", 700), ("c", 800)]:
        await work.tell("commit", sha=sha * 40, agent=True)
        await work.check("total", value=score, sha=sha * 40, score=score, lower_is_better=True)
    assert (await work.loop()).standing.summary.endswith("it scores 800, against 700")


@pytest.mark.parametrize(("count", "ending"), [(3, " and 2 more"), (30, " and at least 9 more")])
async def test_a_cause_does_not_pass_the_recorded_failures_off_as_all(begin, count, ending):
    work = begin("git.example.com/acme/shop#7")
    await work.tell("commit", sha="a" * 40)
    output = pytest_output([f"row_{row}" for row in range(count)])
    await work.tell("check", sha="a" * 40, result="fail", output=output)
    (cause,) = causes(await load_results(work.runtime, None, None))
    assert cause.summary.endswith(ending)


async def test_colour_codes_are_not_stored_except_as_part_of_a_file(begin):
    work, red = begin(), "\x1b[1;31mred\x1b[0m"
    await work.tell("command", command="./build", output=red * 100, exit_code=0)
    await work.tell("edit", path="banner.txt", new=red)
    command, edit = (record.event for record in await work.runtime.reader.history(work.name))
    assert (command.output, edit.new) == ("red" * 100, red)


async def test_commands_name_a_loop_in_full_once_it_has_a_namesake(begin):
    async def name_in_steps():
        return shlex.split((await work.package()).steps[-1].command)[2]

    work = begin("dev@studio:main:/work/a/shop")
    await work.stall()
    assert await name_in_steps() == "shop@main"
    await work.beside("dev@studio:main:/work/b/shop").rework()
    assert await name_in_steps() == work.name
