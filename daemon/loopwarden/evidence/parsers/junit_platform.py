"""The JUnit Platform's console launcher, by itself or under Ant."""

from loopwarden.evidence.parsers import ParsedFailure, Reading, each, tally

MARKS = (" tests successful ",)

_ANT = r"(?: *\[\w+\] )?"
_FAILURE = rf"{_ANT} +MethodSource \[className = '(.+?)', methodName = '(.+?)'.*\n{_ANT} +=> (.*)"


def read(text: str) -> Reading | None:
    counts = tally(each(rf"{_ANT}\[ +\d+ tests \w+ +\]", text), r"(?P<n>\d+) tests (?P<word>\w+)")
    if not counts:
        return None
    findings = [ParsedFailure(f"{test[1]}.{test[2]}", test[3], test.start()) for test in each(_FAILURE, text)]
    skipped = counts["skipped"] + counts["aborted"]
    return Reading(findings, "test", counts["successful"], counts["failed"], skipped)
