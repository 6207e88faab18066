"""TAP: prove -v, bats, tape, and `node --test` through a pipe before Node 23."""

import re

from loopwarden.evidence.parsers import (
    MAX_FAILURES,
    MAX_MATCHES,
    MAX_MESSAGE_READ,
    ParsedFailure,
    Reading,
    each,
    first,
    gist,
    sections,
    tally,
)

MARKS = ("\nok ", "not ok ", "\n1..", "TAP version")

_POINT = r"( *)(not )?ok\b(?: (\d+))?(?: -)?(?: (.*?))??(?: +# *((?i:skip|todo)|time=).*)?$"
_PLAN = r"1\.\.(\d{1,9})(?: #.*)?$"
_YAML_NOISE = re.compile(
    r"\n( +)(?:duration_ms|location|stack|at|failureType|type):.*(?:\n\1 +.*)*|\n +(?:---|\.\.\.)(?=\n|$)"
)


def read(text: str) -> Reading | None:
    plans = each(_PLAN, text)
    if not plans and not first(r"TAP version \d+$| *not ok \d+ ", text):
        return None
    findings: list[ParsedFailure] = []
    passed = skipped = top_level = 0
    below: list[tuple[int, ParsedFailure]] = []  # Failures wait here, since their suite is reported later.
    previous_depth = 0
    for point, body in sections(_POINT, text, until=r" *(?:# Subtest|1\.\.\d|# tests \d)"):
        depth, name, directive = len(point[1]), point[4] or f"test {point[3]}", (point[5] or "").lower()
        is_suite, previous_depth = depth < previous_depth, depth
        top_level += not depth
        inner = [finding for level, finding in below if level > depth] if is_suite else []
        for finding in inner:
            finding.id = f"{name} > {finding.id}"
        if inner:
            below = [(min(level, depth), finding) for level, finding in below]
        elif directive in ("skip", "todo"):
            skipped += not is_suite
        elif not point[2]:
            passed += not is_suite
        elif len(findings) < MAX_FAILURES:
            message = gist(_YAML_NOISE.sub("", body[:MAX_MESSAGE_READ]))
            findings.append(ParsedFailure(name, message, point.start()))
            below.append((depth, findings[-1]))
    findings += _cut_short(text, sum(int(plan[1]) for plan in plans), top_level) if not findings else []
    reading = Reading(findings, passed=passed, failed=len(findings), skipped=skipped)
    return _with_totals(reading, text, complete=bool(plans))


def _cut_short(text: str, planned: int, reported: int) -> list[ParsedFailure]:
    if bail := first(r" *Bail out!(.*)", text):
        return [ParsedFailure("bail out", bail[1].strip(), bail.start())]
    # A final plan with too few tests above it only means that the start of the output was cut off.
    planned_first = first(rf"{_PLAN}\n(?:#.*\n)*(?:not )?ok ", text)
    if planned_first and reported < min(planned, MAX_MATCHES) and not first(r"# tests \d", text):
        return [ParsedFailure("plan", f"{planned} tests were planned and {reported} ran", len(text) - 1)]
    return []


def _with_totals(reading: Reading, text: str, *, complete: bool) -> Reading:
    lines = each(r"# (?:pass|fail|skipped|todo|cancelled) +\d+$", text)
    if totals := tally(lines, r"(?P<word>[a-z]+) +(?P<n>\d+)"):
        reading.passed, reading.failed = totals["pass"], totals["fail"] + totals["cancelled"]
        reading.skipped = max(reading.skipped or 0, totals["skipped"] + totals["todo"])
    elif not complete and not reading.findings:
        reading.passed = None
    if first(r"# duration_ms \d", text):
        reading.tool = "node --test"
    return reading
