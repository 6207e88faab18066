import re
import shlex
from pathlib import Path

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from loopwarden.evidence.diffs import cut_diff
from loopwarden.evidence.reduce import DIFF_SIZE
from loopwarden.model.history import AttemptCounter
from loopwarden.model.loop import Contract, Loop
from loopwarden.model.status import describe
from loopwarden.reports.component import variables_of
from loopwarden.reports.history import read_series
from loopwarden.reports.render import as_markdown, as_prompt
from loopwarden.reports.report import attempts_in
from loopwarden.store.protocol import Transaction, Write
from loopwarden.tracking.documents import LOOP_PREFIX
from loopwarden.workspace.trees import shortened
from tests.evidence.test_diffs import adding
from tests.support.driving import REPLAY, agent, json_of, printed
from tests.support.repos import make_repo
from tests.support.story import pytest_output

PULL = "forge.example/acme/shop#7"
SAMPLES = Path(__file__).parent / "samples"


def rows(markdown):
    """The number, the change and the result of each row in the table of attempts."""
    return [tuple(row) for row in re.findall(r"^\| (\d+) \| (.*?) \| (.*?) \|", markdown, re.MULTILINE)]


def added_lines(diff, path):
    """How many lines the diff of one file shows, and how many it says are left out."""
    section = diff.partition(f"+++ {path}\n")[2].partition("\n--- ")[0].partition("\ndiff --git")[0]
    left_out = re.findall(r"^\\ \[(\d+) more lines? of this file\]", section, re.MULTILINE)
    return len(re.findall(r"^\+", section, re.MULTILINE)), sum(map(int, left_out))


async def try_once(work, kind, number, *failing):
    if kind == "pull-request":
        await work.tell("commit", sha=f"{number:07}".ljust(40, "f"), branch="fix", agent=True)
    else:
        await work.rework()
    await (work.test(*failing) if kind == "observed" else work.check(*failing))


async def start(begin, kind, **settings):
    work = begin(PULL if kind == "pull-request" else "shop", serving=False, **settings)
    if kind == "declared":
        await work.tell("open", goal="The tests pass", check="pytest -q", max=20)
    return work


@pytest.mark.parametrize("kind", ["observed", "declared", "pull-request"])
async def test_attempts_keep_their_numbers_and_trends_when_the_history_is_trimmed(begin, kind):
    work = await start(begin, kind, retention={"history": 6})
    for number in range(1, 10):
        await try_once(work, kind, number, *"abcdefghij"[number:])
    report = await work.package()
    assert [(each.number, each.trend) for each in report.attempts] == [
        (7, "better"),
        (8, "better"),
        (9, "better"),
    ]
    assert (report.baseline, report.attempt_count, report.complete) == (None, 9, False)
    for text in (as_markdown(report), as_prompt(report)):
        assert "Attempts 1 to 6 are no longer kept" in text
    report.pattern.rule = "edits"
    pattern = as_markdown(replace(report, verdict="stop")).partition("## Pattern")[2]
    assert "only the attempts that are kept" in pattern
    assert "Failed in every kept attempt" in pattern
    assert (await variables_of(work.runtime, await work.loop()))["ATTEMPT_COUNT"] == "9"


async def test_a_report_still_counts_and_names_the_failure_when_every_attempt_is_trimmed(begin):
    work = begin(serving=False, retention={"history": 3})
    await work.stall()
    for _ in range(3):
        await work.tell("intent", command="ls")
    text = as_markdown(await work.package())
    assert "(2 attempts" in text
    assert "Attempts 1 to 2 are no longer kept" in text
    assert "saw no check fail" not in text
    assert "assert 41 == 42" in text.partition("## Problem")[2].partition("## Attempts")[0]


async def test_edits_before_the_first_check_turn_out_to_be_one_attempt(begin):
    work = begin(serving=False)
    for _ in range(3):
        await work.rework()
    assert (await work.package()).attempt_count == 3
    await work.test("total")
    (attempt,) = (await work.package()).attempts
    assert (attempt.number, attempt.failing, attempt.diff.count("+rate")) == (1, 1, 3)


async def test_a_runs_record_says_what_it_cleared(begin):
    work = begin(serving=False)
    await work.test("total")
    await work.rework()
    await work.test(command="pytest tests/test_tax.py")
    await work.test(command="pytest tests/test_cart.py")
    failed, _, unrelated, passed = await work.runtime.reader.history(work.name)
    assert [record.checks[0].cleared for record in (unrelated, passed)] == [[], [failed.checks[0].name]]
    assert [(each.attempt.trend, each.attempt.mended) for each in (unrelated, passed)] == [
        (None, False),
        ("better", True),
    ]


@pytest.mark.parametrize(
    ("selection", "left", "result"),
    [
        ("tests/test_cart.py::test_other", ["total", "tax"], "2 still failing, not run again"),
        ("tests/test_cart.py::test_total", ["tax"], "1 still failing, not run again (best so far)"),
        ("-k test_total", ["tax"], "1 still failing, not run again (best so far)"),
    ],
)
async def test_after_a_narrow_pass_the_report_and_the_status_name_what_is_left(
    begin, selection, left, result
):
    work, ids = begin(serving=False), [f"tests/test_cart.py::test_{name}" for name in left]
    await work.test("total", "tax")
    await work.rework()
    await work.tell("command", command=f"pytest {selection}", output="1 passed in 0.01s", exit_code=0)
    report = await work.package()
    assert rows(as_markdown(report))[-1] == ("1", "cart.py", result)
    assert [each.id for each in report.problem.failure.failures] == describe(await work.loop()).failing == ids
    await work.test()
    assert rows(as_markdown(await work.package()))[-1][2] == "passes"


async def test_when_one_of_two_checks_passes_the_status_names_the_other(begin):
    work = begin(serving=False)
    await work.test("total")
    await work.tell(
        "command",
        command="mypy .",
        output="a.py:1: error: Bad  [misc]\nFound 1 error in 1 file (checked 1 source file)",
        exit_code=1,
    )
    await work.rework()
    await work.tell(
        "command", command="mypy .", output="Success: no issues found in 1 source file", exit_code=0
    )
    assert describe(await work.loop()).failing == ["tests/test_cart.py::test_total"]
    assert (await work.package()).attempts[-1].result == "fail"


@pytest.mark.parametrize("kind", ["declared", "pull-request"])
async def test_a_trimmed_history_of_the_first_release_keeps_the_true_numbers(begin, kind):
    work = await start(begin, kind, retention={"history": 6})
    for number in range(1, 9):
        await try_once(work, kind, number, *"abcdefghij"[number:])
    loop, records = await work.loop(), await work.runtime.reader.history(work.name)
    key, old = LOOP_PREFIX + work.name, replace(loop, attempts=AttemptCounter())
    lines = [encode(replace(each, checks=[], attempt=None)) for each in records]
    work = begin(work.name, serving=False, retention={"history": 6})
    await work.runtime.store.commit(Transaction(writes={key: Write(encode(old))}, history={work.name: lines}))
    for number in range(9, 13):
        await try_once(work, kind, number, "j")
        assert [each.number for each in (await work.package()).attempts] == [number - 2, number - 1, number]


async def test_an_outage_and_a_logged_attempt_do_not_shift_a_numbered_iteration(begin):
    work = await start(begin, "declared")
    await work.check("total", "tax", iteration=0)
    await work.rework()
    await work.tell("attempt", approach="Round lines", result="fail")
    await work.rework()
    await work.tell("attempt", approach="Use cents", result="fail")
    await work.tell("check", result="fail", output="OSError: [Errno 28] No space left on device")
    await work.check("total", iteration=1)
    (attempt,) = (await work.package()).attempts
    assert (attempt.number, attempt.approach, attempt.trend) == (1, "Round lines; Use cents", "better")


async def test_a_result_that_comes_before_its_commit_belongs_to_that_commit(begin):
    work = begin(PULL, serving=False)
    await work.tell("commit", sha="a" * 40, branch="fix", agent=True)
    await work.check("total", sha="b" * 40)
    await work.check("total", "tax", sha="a" * 40)
    await work.tell("commit", sha="b" * 40, branch="fix", agent=True)
    found = [(each.number, each.sha[0], each.failing) for each in (await work.package()).attempts]
    assert found == [(1, "a", 2), (2, "b", 1)]


@pytest.mark.parametrize(("sees_edits", "change"), [(True, "changed nothing"), (False, "none seen")])
async def test_an_iteration_changed_nothing_only_if_changes_would_have_been_seen(begin, sees_edits, change):
    work = await start(begin, "declared")
    await work.check("total", "tax", iteration=0)
    if sees_edits:
        await work.rework()
    await work.check("total", iteration=1)
    await work.check("total", iteration=2)
    assert rows(as_markdown(await work.package()))[-1][:2] == ("2", change)


async def test_an_empty_push_changed_nothing_but_a_diff_that_could_not_be_fetched_proves_nothing(begin):
    work = begin(PULL, serving=False)
    await work.tell("commit", sha="a" * 40, branch="fix", agent=True)
    await work.tell("commit", sha="a" * 40, diff="")
    await work.check("total")
    await work.tell("commit", sha="b" * 40, diff="")
    await work.check("total")
    assert [each.unchanged for each in (await work.package()).attempts] == [False, True]


@pytest.mark.parametrize("lines", [300, 3000])
async def test_a_long_edit_is_cut_with_a_true_count(begin, lines):
    work = begin(serving=False)
    await work.tell(
        "edit", path="prices.py", new="".join(f"PRICE_{n} = 'a long name'\n" for n in range(lines))
    )
    await work.tell("edit", path="limit.py", old="LIMIT = 1\n", new="LIMIT = 2\n")
    (attempt,) = (report := await work.package()).attempts
    shown, left_out = added_lines(attempt.diff, "prices.py")
    assert (shown + left_out, left_out > 0) == (lines, True)
    assert "+LIMIT = 2" in attempt.diff
    assert attempt.diff in as_markdown(report)


@pytest.mark.parametrize("lengths", [[12] * 40, [300, 2, 3000, 40]], ids=["many edits", "long edits"])
async def test_the_edits_of_one_file_are_cut_and_counted_as_one_file(begin, lengths):
    work = begin(serving=False)
    await work.tell("open", goal="The prices are right", check="pytest", max=3)
    for edit, length in enumerate(lengths):
        lines = (f"PRICE_{edit}_{n} = 'a long name'\n" for n in range(length))
        await work.tell("edit", path="prices.py", new="".join(lines))
    await work.tell("edit", path="limit.py", old="LIMIT = 1\n", new="LIMIT = 2\n")

    (attempt,) = (await work.package()).attempts

    shown, left_out = added_lines(attempt.diff, "prices.py")
    hunks_left_out = len(lengths) - attempt.diff.partition("--- limit.py")[0].count("@@\n")
    assert shown + left_out == sum(lengths) + hunks_left_out
    assert "+LIMIT = 2" in attempt.diff
    assert "more file" not in attempt.diff


async def test_a_diff_that_the_driver_had_to_shorten_reads_as_if_it_was_cut_once(begin):
    diff = adding("huge.py", 30_000) + adding("limit.py", 1) + adding("large.py", 15_000)
    assert len(shortened(diff)) < len(diff)
    work = begin(serving=False)
    await work.tell("commit", sha="a" * 40, diff=shortened(diff), source="driver")

    (attempt,) = (await work.package()).attempts

    assert attempt.diff == cut_diff(diff, DIFF_SIZE).strip()
    assert sum(added_lines(attempt.diff, "b/huge.py")) == 30_000
    assert sum(added_lines(attempt.diff, "b/large.py")) == 15_000


async def test_a_secret_in_a_long_edit_is_masked(begin):
    work, token = begin(serving=False), "ghp_" + "a1B2" * 9
    await work.tell("edit", path="keys.py", new=f"KEY = '{token}'\n" + "filler = 1\n" * 400)
    (attempt,) = (await work.package()).attempts
    assert "+KEY = " in attempt.diff
    assert token not in attempt.diff


async def stored_by_the_first_release(begin, kind, skip=0):
    work = begin(PULL if kind == "pull-request" else "shop", serving=False)
    lines = (SAMPLES / f"history-0.1.0-{kind}.jsonl").read_bytes().splitlines()
    await work.runtime.store.commit(Transaction(history={work.name: lines[skip:]}))
    return work


@pytest.mark.parametrize(("kind", "skip"), [("observed", 0), ("declared", 0), ("declared", 1)])
async def test_a_history_of_the_first_release_shows_its_attempts(begin, kind, skip):
    work = await stored_by_the_first_release(begin, kind, skip)
    loop = Loop(name=work.name, kind=kind, contract=Contract(max=9) if kind == "declared" else None)
    baseline, attempts = attempts_in((await read_series(work.runtime, loop))[-1])
    assert baseline.failing == 2
    assert [(each.number, each.failing, each.trend) for each in attempts] == [
        (1, 1, "better"),
        (2, 1, "same"),
    ]
    assert "-rate = 1\n+rate = 2" in attempts[1].diff


async def test_attempts_after_the_upgrade_follow_on_from_those_before_it(begin):
    work = await stored_by_the_first_release(begin, "pull-request")
    await work.tell("commit", sha="d" * 40, branch="fix", agent=True)
    await work.tell("check", name="tests", sha="d" * 40, result="fail", output=pytest_output(["total"]))
    found = [(each.number, each.sha[0], each.failing) for each in (await work.package()).attempts]
    assert found == [(1, "a", 2), (2, "b", 1), (3, "c", 1), (4, "d", 1)]


def drive(daemon, folder, turns, *options):
    project = make_repo(folder / "shop", {**printed(*"abcde"), "limit.py": "LIMIT = 1\n"})
    command = ["run", "--goal", "The tests pass", "--check", REPLAY, "--json", *options]
    result = json_of(daemon.run(*command, "--", agent(folder, *turns), cwd=project))
    return result["run"], daemon.run("report", result["loop"]).stdout


def test_a_runs_report_shows_a_long_diff_a_time_out_and_an_idle_turn(serve, tmp_path):
    table = "for n in $(seq 200); do echo \"TABLE['a-rather-long-name-$n'] = $n\"; done"
    result = shlex.quote(printed(*"abcd")["result"])
    first = f"{table} >a.py; {table} >z.py; echo 'LIMIT = 2' >limit.py; printf %s {result} >result"
    _, report = drive(serve(), tmp_path, [first, "sleep 600"], "--max", "2", "--agent-timeout", "5s")
    assert rows(report)[-1][:2] == ("2", "changed nothing; the agent timed out")
    assert "timed out" not in rows(report)[-2][1]
    diff = report.partition("```diff\n")[2].partition("```")[0]
    assert [sum(added_lines(diff, f"b/{name}")) for name in ("a.py", "limit.py", "z.py")] == [200, 1, 200]
    assert added_lines(diff, "b/a.py")[1] > 0


def test_a_runs_report_has_the_runs_own_numbers_and_commands_in_a_trimmed_history(serve, tmp_path):
    turns = [printed(*"abcde"[number:]) for number in range(1, 5)]
    run, report = drive(serve("[retention]\nhistory = 4"), tmp_path, turns, "--max", "4")
    assert [(number, result) for number, _, result in rows(report)] == [
        ("3", "2 failing, 4 passing (best so far)"),
        ("4", "1 failing, 5 passing (best so far)"),
    ]
    assert "Attempts 1 to 2 are no longer kept" in report
    assert f"loopwarden diff {run}" in report
