"""GoogleTest."""

from loopwarden.evidence.parsers import ParsedFailure, Reading, each, first, gist, sections, tally

MARKS = ("[  PASSED  ]", "[  FAILED  ]")


def read(text: str) -> Reading | None:
    details = {
        run[1]: ParsedFailure(run[1], gist(body[failure.end() :]), run.end() + failure.start())
        for run, body in sections(r"\[ RUN      \] (\S+)", text, until=r"\[ +(?:OK|FAILED|SKIPPED) +\]")
        if (failure := first(r"\S.*(?:: Failure$|\(\d+\): error: )", body))
    }
    failed = {line[1]: line.start() for line in each(r"\[  FAILED  \] ([\w/]+\.[\w/]+)", text)}
    findings = [details.get(name) or ParsedFailure(name, "", at) for name, at in failed.items()]
    totals = each(r"\[  (?:PASSED |SKIPPED) \] \d+ tests?\b", text)
    if not totals:
        return Reading(findings) if findings else None
    counts = tally(totals, r"(?P<word>[A-Z]+) +\] (?P<n>\d+)")
    return Reading(findings, passed=counts["passed"], failed=len(findings), skipped=counts["skipped"])
