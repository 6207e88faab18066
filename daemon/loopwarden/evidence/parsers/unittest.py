"""Python's unittest, and the runners built on it: Django's, nose."""

import re

from loopwarden.evidence.parsers import (
    LABEL_FIRST,
    MAX_MESSAGE_READ,
    Reading,
    each,
    failures,
    gist,
    out_of,
    tally,
)

MARKS = ("\nRan ", "\nFAIL: ", "\nERROR: ", "\nFAILED (")

_HEADING = (
    r"(?:={20,}\n+(?:FAIL|ERROR|UNEXPECTED SUCCESS)(?: \[[\d.]+s\])?: (.+)"
    r"|(?:FAIL|ERROR): (\w+ \([\w.]+\).*))$"
)
_END = r"Ran \d+ tests? in |={20,}$|-+ >> begin captured|Std(?:out|err):$"
_BARE = re.compile(r"AssertionError(?:: (?:False is not true|True is not false))?|assert False")
_VERDICT = r"(?:OK|FAILED) \((?:[A-Za-z ]+=\d+(?:, )?)+\)"
_NOT_IMPORTED = re.compile(r"_FailedTest|ModuleImportFailure|^Failure: ")


def read(text: str) -> Reading | None:
    runs = each(r"Ran (\d{1,9}) tests? in [\d.]+s", text)
    verdicts = each(_VERDICT, text)
    findings = failures(_HEADING, text, _END, name=lambda line: _id(line[1] or line[2]), message=exception_of)
    if not runs and not findings and not verdicts:
        return None
    unloaded = findings and all(_NOT_IMPORTED.search(finding.id) for finding in findings)
    if not verdicts and not (runs and each(r"OK *$|NO TESTS RAN", text)):
        return Reading(findings, "build" if unloaded else "test")
    counts = tally(verdicts, LABEL_FIRST)
    expected = tally(verdicts, r"(?P<word>expected) failures=(?P<n>\d+)")["expected"]
    failed = counts["failures"] - expected + counts["errors"] + counts["successes"]
    skipped = counts["skipped"] + counts["skip"] + expected
    reading = out_of(sum(int(run[1]) for run in runs), findings, failed, skipped)
    if not runs:
        reading.passed = None
    if unloaded and not reading.passed:
        reading.stage = "build"
    return reading


def _id(heading: str) -> str:
    """`test_a (pkg.Case)` or, since 3.11, `test_a (pkg.Case.test_a)`. Subtests share their test's id."""
    named = re.match(r"(\w+) \(([\w.]+)\)", heading)
    if not named:
        return heading.strip()
    return named[2] if named[2].endswith(f".{named[1]}") else f"{named[2]}.{named[1]}"


def exception_of(body: str) -> str:
    """Return the exception that the last Python traceback in `body` ends with."""
    last_frame = body.rfind('\n  File "')
    raised = re.compile(r"\n(?=\S)").search(body, last_frame + 1) if last_frame >= 0 else None
    said = body[raised.start() :] if raised else body
    message = gist(re.sub(r"\n-{20,}(?=\n|$)", "", said[:MAX_MESSAGE_READ]))
    source = body[last_frame + 1 : raised.start()].split("\n")[1:2] if raised else []
    return with_source(message, "".join(source))


def with_source(message: str, source: str) -> str:
    """Add the source line to a message that holds no value, since it would fit any assertion of the test."""
    return f"{message}\n{source.strip()}".strip() if _BARE.fullmatch(message) else message
