"""swift build, XCTest (also under xcodebuild) and Swift Testing."""

from loopwarden.evidence.parsers import ParsedFailure, Reading, diagnostic, diagnostics, each, first, out_of

MARKS = (".swift:", "Executed ", "Test run with ", "Build complete!", "Test Case '")

_XCTEST = r"\S.*?\.(?:swift|mm?):\d+: error: (?:-\[(\S+) (\w+)\]|([\w.]+\.\w+)) : (.*)"
_ISSUE = r"\S{1,2} +Test (.+?) recorded an issue(?: with .*?)? at \S+\.swift:\d+:\d+: (.*)"
_ERROR = r"(\S.*?\.swift):\d+:\d+: error: (.+)"
# Each suite has such a line; the outermost one has the totals.
_EXECUTED = (
    r"Test Suite '(?:All|Selected) tests' \w+ at .*\n\s*Executed (\d{1,9}) tests?, with "
    r"(?:(\d{1,9}) tests? skipped and )?(\d{1,9}) "
)
_RUN = r"\S{1,2} +Test run with (\d{1,9}) tests? (?:in \d+ suites? )?(passed|failed) after"


def read(text: str) -> Reading | None:
    findings = [ParsedFailure(e[3] or f"{e[1]}.{e[2]}", e[4], e.start()) for e in each(_XCTEST, text)]
    findings += [ParsedFailure(issue[1].strip('"'), issue[2], issue.start()) for issue in each(_ISSUE, text)]
    errors = {error[0]: error for error in each(_ERROR, text)}.values()
    if errors and not findings:
        return diagnostics([diagnostic(error, error[1], error[2]) for error in errors])
    executed, runs = each(_EXECUTED, text), each(_RUN, text)
    if executed or runs:
        # XCTest's and Swift Testing's totals count failed assertions, and not failed tests.
        red = any(int(run[3]) for run in executed) or any(run[2] == "failed" for run in runs)
        failed = len({finding.id for finding in findings}) or int(red)
        skipped = sum(int(run[2] or 0) for run in executed)
        return out_of(sum(int(run[1]) for run in executed + runs), findings, failed, skipped)
    if findings:
        return Reading(findings)
    built = first(r"Build complete!", text) and "Test Case '" not in text
    return Reading(stage="build", clean=True) if built else None
