"""jest."""

import re

from loopwarden.evidence.parsers import ParsedFailure, Reading, each, first, gist_above_stack, sections, tally
from loopwarden.model.triage import Stage

MARKS = ("Tests:  ", "● ", "No tests found")

_HEADING = r" ?(?:FAIL|PASS) +(?:\S+ +)??(\S+\.\w+)(?: \(.*\))? *$| {2}● (.+)"
_END = r"Test Suites: |Summary of all failing|-{5,}\|"
_NOT_A_TEST = re.compile(
    r"Console$|(?:Validation|Deprecation) (?:Warning|Error)|Cannot log after|process\.exit called"
)
_UNLOADED = "Test suite failed to run"


def read(text: str) -> Reading | None:
    summaries = each(r"Tests: +(?:\d+ [a-z]+, )*\d+ total", text)
    if not summaries and not first(r" ?FAIL +\S.*\.[cm]?[jt]sx?\b| {2}● .*\n\n {4}\S", text):
        return Reading(passed=0) if first(r"No tests found, exiting with code", text) else None
    findings, file = [], ""
    for heading, body in sections(_HEADING, text, until=_END):
        if heading[1]:
            file = heading[1]
        elif not _NOT_A_TEST.match(heading[2]):
            name = heading[2].strip().replace(" › ", " > ")
            message = gist_above_stack(body)
            findings.append(ParsedFailure(f"{file}::{name}" if file else name, message, heading.start()))
    counts = tally(summaries)
    unloaded = {finding.id for finding in findings if finding.id.endswith(_UNLOADED)}
    if not summaries:
        return Reading(findings) if findings else None
    suites = tally(each(r"Test Suites: \d+ failed", text))
    if not counts["failed"] and not suites:
        findings = []
    stage: Stage = "build" if unloaded and not counts["total"] else "test"
    skipped = counts["skipped"] + counts["todo"]
    failed = counts["failed"] + len(unloaded) or suites["failed"]
    return Reading(findings, stage, counts["passed"], failed, skipped)
