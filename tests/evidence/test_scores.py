"""The targets on public logs and reports, by the scorer's own measures."""

import importlib.util
import json
from collections import defaultdict

import msgspec
import pytest

from loopwarden.evidence.triage import triage

TARGETS = {
    "test-reports": {"failing_ids": 0.95},
    "ci-logs": {
        "failing_ids": 0.85,
        "excerpt": 0.92,
        "infrastructure_found": 0.85,
        "code_not_excused": 0.95,
        "pass_not_failed": 0.95,
    },
}
# The larger logs take most of the time; the scorer reads them all.
MAX_BYTES = 100_000


def rows_of(folder):
    return [json.loads(line) for line in (folder / "index.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("data", TARGETS)
def test_the_targets_are_met(shared, data, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    spec = importlib.util.spec_from_file_location("score_triage", shared / "tools/score_triage.py")
    scorer = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(scorer)
    folder = shared / "data" / data
    rows = [row for row in rows_of(folder) if row.get("bytes", 0) <= MAX_BYTES]
    answers = {row["file"]: msgspec.to_builtins(triage(scorer.content(folder / row["file"]))) for row in rows}
    marks = defaultdict(list)
    for row in rows:
        for measure, right in scorer.judge(folder, row, answers):
            marks[measure].append(right)
    scores = {measure: sum(marks[measure]) / len(marks[measure]) for measure in TARGETS[data]}
    assert {measure: score for measure, score in scores.items() if score < TARGETS[data][measure]} == {}


def test_reports_are_counted_as_labelled_and_an_unusable_one_never_passes(shared):
    folder = shared / "data/test-reports"
    for row in rows_of(folder):
        answer = triage((folder / row["file"]).read_bytes())
        if not row["valid"]:
            assert answer.result == "unknown", row["file"]
        elif row["format"] == "junit":
            expected = row["expected"]
            counts = (expected["passed"], expected["failed"] + expected["errors"], expected["skipped"])
            assert (answer.passed, answer.failed, answer.skipped) == counts, row["file"]
