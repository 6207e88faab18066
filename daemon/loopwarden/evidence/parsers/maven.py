"""Maven, with Surefire's and Failsafe's formats old and new."""

import re

from loopwarden.evidence.parsers import (
    LABEL_FIRST,
    ParsedFailure,
    Reading,
    diagnostics,
    each,
    failures,
    first,
    out_of,
    sections,
    tally,
)
from loopwarden.evidence.parsers.javac import compiler_error

MARKS = ("Tests run: ", "<<< ", "BUILD FAILURE", "BUILD SUCCESS\n", "[ERROR] ")

_LEVEL = r"(?:\[(?:ERROR|INFO|WARNING)\] )?"
_CASE = rf"{_LEVEL}(?!Tests run: |\[)(\S.*?)(?: --| ) Time elapsed: [\d.,]+ s(?:ec)? +<<< (?:FAILURE|ERROR)!"
_TOTAL = rf"{_LEVEL}Tests run: \d+, Failures: \d+, Errors: \d+, Skipped: \d+(?:, Flakes: \d+)? *$"
_LISTING = rf"{_LEVEL}(?:Failures|Errors|Failed tests|Tests in error): *"
_COMPILER = (
    r"\[ERROR\] ((?:[A-Za-z]:)?[^\s:]+\.(?:java|kt|scala)): ?[\[(]\d+, ?\d+[\])] (?:error: )?(.+)"
    r"(?:\n.*?(symbol: .+))?"
)


def read(text: str) -> Reading | None:
    totals = each(_TOTAL, text)
    counts = tally(totals, LABEL_FIRST)
    failed = counts["failures"] + counts["errors"]
    findings = failures(_CASE, text, r"[\t ]+at |\[[A-Z]+\] |Running |Results ?:", lambda case: _id(case[1]))
    flaky = [_id(line[1]) for line in each(r"\[WARNING\] ([\w.$]+\.\w+\S*)\n\[ERROR\] +Run 1: ", text)]
    if totals and not failed and counts["flakes"]:
        flaky, findings = flaky or [finding.id for finding in findings], []
    findings = [finding for finding in findings if finding.id not in flaky]
    if failed and not findings:
        findings = _listed(text)
    if not findings and not failed:
        # Maven prints each error twice.
        errors = {error[0].split("\n")[1]: error for error in each(_COMPILER, text)}
        if errors:
            return diagnostics([compiler_error(error) for error in errors.values()])
    broke = first(rf"{_LEVEL}BUILD FAILURE|\[ERROR\] Failed to execute goal ", text)
    if findings or failed or (totals and not broke):
        reading = out_of(counts["run"], findings, failed, counts["skipped"]) if totals else Reading(findings)
        reading.flaky = flaky
        return reading
    if broke:
        return Reading(stage="build", broke=True)
    if first(r"\[INFO\] BUILD SUCCESS$", text):
        untested = first(r"\[INFO\] (?:No tests to run|Tests are skipped)", text)
        return Reading(passed=0) if untested else Reading(stage="build", clean=True)
    return None


def _id(name: str) -> str:
    old = re.fullmatch(r"(.+)\(([\w$]+(?:\.[\w$]+)+)\)", name.strip())
    return f"{old[2]}.{old[1]}" if old else name.strip()


def _listed(text: str) -> list[ParsedFailure]:
    """Read the final list of failures, for a log whose details went to files or were cut off."""
    return [
        ParsedFailure(_id(line[1]), line[2], listing.start())
        for listing, body in sections(_LISTING, text, until=rf"{_LEVEL}Tests run: ")
        for line in each(
            rf"{_LEVEL}  (?!Run \d|at )([\w$]+(?:[.(>][^\s:]+|(?= on instance |: )))(?::\d+\S*|:)? *(.*)",
            f"\n  {body.lstrip(' ')}",
        )
    ]
