"""One failure has one fingerprint, in whatever mode its tool ran, and another cause has another.

Each row of modes.jsonl was recorded three times: a failure, the same in another folder with its lines
shifted, and another cause. Folders were renamed, and the frames of libraries were left out.
"""

import json
from pathlib import Path

import pytest

from loopwarden.evidence.triage import triage

RECORDINGS = Path(__file__).parent / "parsers/samples/modes.jsonl"
MODES = [json.loads(line) for line in RECORDINGS.read_text(encoding="utf-8").splitlines()]


def failed(text):
    return triage(text, exit_code=1)


def ids(text):
    return [failure.id for failure in failed(text).failures]


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode["command"])
def test_a_repeat_keeps_its_fingerprint_and_another_cause_does_not(mode):
    first, again, other = (
        triage(mode[run], exit_code=mode["exit_code"]) for run in ("first", "again", "other_cause")
    )
    assert first.result == "fail"
    assert first.fingerprint == again.fingerprint != other.fingerprint
    assert any(mode["test"] in failure.id for failure in first.failures)


@pytest.mark.parametrize(
    "form",
    [
        "╷\n│ Error: Unsupported argument\n│\n│   on main.tf line {n}:\n│    {n}: {name} = 1\n╵\n",
        "Error: Cannot find module '/data/job{n}/{name}.js'\n",
        "Error: Undefined variable.\n  ╷\n{n} │ color: ${name};\n  ╵\n",
        "error: the template is invalid\n\n    no value for {name}\n",
        "docs/a.rst:{n}: WARNING: no label {name}\ndocs: exit 1 (0.0{n} seconds) /a> sh pid=1{n}\n"
        "  docs: FAIL code 1 (0.0{n}=setup[0.0{n}]+cmd[0.01] seconds)\n",
        "fmt....Failed\n- hook id: fmt\n\n--- a/{name}.py\n+++ b/{name}.py\n@@ -{n} +{n} @@\n-x=1\n",
        "loading {name}\nbash: line 1: 400{n} Bus error      ./{name}\n",
        "rule {name} is broken\n{n}\tx = 1\n\nSummary\nfiles: 1\nrules: 9\nlow: 0\nhigh: 1\n",
        "+ sleep 0.{n}\nthe key {name} is missing\nERROR: validation failed\n",
        "ERROR: the check failed\nexpected a {name}\n",
        "-{name}\n+other\nError: the snapshot is stale\n",
        "Error: no variable {name}\n  theme.less {n}:12  root\n",
        "Bad {name}: line {n} column 1 (char {n}0)\n",
        "a.py:{n} in function `f`:\n    X1: no word on {name}\n",
        "login    | FAIL |\n{name} != 42\n",
        "× no such rule\n  > {n} │ use {name}\n",
        "Failure in t.a\nKeyError: {name}\n\nRan 1 test in 0.{n}s\n\nFAILED (failures=1)\n",
        'Traceback (most recent call last):\n  File "a.py", line {n}, in f\n'
        "    assert {name}\nAssertionError\n",
    ],
)
def test_the_cause_counts_and_its_place_does_not_whatever_the_tool(form):
    runs = [("port", 3), ("port", 7), ("host", 3)]
    first, again, other = (failed(form.format(name=name, n=n)).fingerprint for name, n in runs)
    assert first == again != other


@pytest.mark.parametrize(
    ("log", "name"),
    [
        (
            'test_a.py .+++++++ Timeout +++++++\n  File "/v/_pytest/python.py", line 9, in call\n'
            '  File "tests/test_a.py", line 4, in test_wait\n    time.sleep(30)\n',
            "tests/test_a.py::test_wait",
        ),
        (
            "[ RUN      ] Cart.Tax\n[       OK ] Cart.Tax\n[ RUN      ] Cart.Total\nSegmentation fault\n",
            "Cart.Total",
        ),
        ("test_a (m.T.test_a) ... ok\ntest_b (m.T.test_b) ... \nKilled\n", "m.T.test_b"),
        (
            "a.py::test_a FAILED  [ 50%]\na.py::test_b \n##[error]The operation was canceled.\n",
            "a.py::test_b",
        ),
    ],
)
def test_the_test_that_never_ended_is_named(log, name):
    assert name in ids(log)


def test_a_report_is_found_among_the_output_of_its_tests():
    report = '<testsuite><testcase name="total"><failure>41</failure></testcase>\n</testsuite>\n'
    assert ids(f"connecting\n{report}done\n") == ["total"]


def test_a_file_at_the_top_of_a_checkout_has_one_id_in_every_checkout():
    checkouts = ["/home/ann/shop", "/home/runner/work/shop/shop", "/data/trees/fix-cart"]
    assert {ids(f"would reformat {top}/setup.py\n")[0] for top in checkouts} == {"setup.py:format"}
    assert {ids(f"would reformat {top}/cart/a.py\n")[0] for top in checkouts} == {"cart/a.py:format"}


def test_no_test_is_blamed_if_the_last_one_ended():
    assert ids("[ RUN      ] Cart.Tax\n[       OK ] Cart.Tax\nSegmentation fault\n") == ["error"]


def test_tasks_that_ran_side_by_side_are_read_apart():
    lines = ["cache miss, executing 1", "FAILED t.py::test_a - assert {} == 0", "1 failed in 0.1s"]
    log = "".join(f"{task}:e2e: {line.format(task)}\n" for line in lines for task in ("web", "api"))
    found = {failure.id: failure.message for failure in failed(log).failures}
    assert found == {"api::t.py::test_a": "assert api == 0", "web::t.py::test_a": "assert web == 0"}


def test_a_linter_with_the_layout_of_eslint_is_not_called_eslint():
    answer = failed("ci.yml\n  4:9       error    trailing spaces  (trailing-spaces)\n")
    assert (answer.tool, answer.failures[0].id) == (None, "ci.yml:error trailing spaces")


def test_only_the_machines_memory_is_infrastructure():
    assert failed("FATAL ERROR: Allocation failed - JavaScript heap out of memory\n").category == "unknown"
    assert failed("fatal: Out of memory, malloc failed\n").category == "infrastructure"
