"""dotnet build and dotnet test; MSVC writes its errors in the same way."""

import re

from loopwarden.evidence.parsers import LABEL_FIRST, Reading, diagnostic, each, failures, first, tally

_SUMMARY_MARKS = (" - Failed: ", "Total tests: ", "Test summary: ", "Test run summary: ")
MARKS = (": error ", ": fatal error ", "Build succeeded", "  Error Message:", *_SUMMARY_MARKS)

_ERROR = (
    r" *(?:\d+>)?(\S[^\n(]*?)(?:\([\d,]+\))? ?: (?:fatal )?error ((?!TS)[A-Z]{1,7}\d{3,5}): (.*?)"
    r"(?: \[\S+\])?$"
)
_TEST = r" {1,2}(?:Failed|X) (\S.*?)(?: \[[^\]\n]*s\])?\n +Error Message:"
_SUMMARY = (
    r"(?:Passed|Failed|Skipped)! +- Failed: .*|Test summary: total: .*"
    r"|(?:Total tests: \d+|Test run summary: .*)(?:\n +\w+: \d+)+"
)


def read(text: str) -> Reading | None:
    findings = failures(_TEST, text, until=r" +Stack Trace:|$")
    # MSBuild prints each error twice.
    errors = {error[0].strip(): error for error in each(_ERROR, text)}.values()
    if errors and not findings:
        found = [diagnostic(error, error[1], error[3], code=error[2]) for error in errors]
        restoring = all(error[2].startswith("NU") for error in errors)
        native = all(re.fullmatch(r"(?:C|LNK)\d+", error[2]) for error in errors)
        tool = "msvc" if native else None
        return Reading(found, "setup" if restoring else "build", failed=len(found), tool=tool)
    if counts := tally(each(_SUMMARY, text), LABEL_FIRST):
        passed = counts["passed"] + counts["succeeded"]
        return Reading(findings, "test", passed, counts["failed"], counts["skipped"])
    if findings:
        return Reading(findings)
    return Reading(stage="build", clean=True) if first(r"Build succeeded(?:\.$| in | with )", text) else None
