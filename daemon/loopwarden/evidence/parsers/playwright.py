"""Playwright Test."""

import re

from loopwarden.evidence.parsers import Reading, each, failures, first, sections, tally

MARKS = (" passed (", " failed\n")

_TOTAL = r"  \d+ (?:passed \([\d.]+\w+\)|failed|flaky|skipped|did not run)$"
_TITLE = r"((?:\[[^\]\n]+\] › )?\S+?):\d+:\d+ › (.+?)[ ─]*$"
_SIGN = rf"Running \d+ tests? using \d+ workers?|  \d+ passed \([\d.]+\w+\)$|  \d+ failed\n +{_TITLE}"


def read(text: str) -> Reading | None:
    if not first(_SIGN, text):
        return None
    flaky = [
        _id(test)
        for _, listed in sections(r"  \d+ flaky$", text, until=r"(?!    )")
        for test in each(rf"    {_TITLE}", listed)
    ]
    end = r" +(?:>? ?\d+ \||Call log:|attachment #|Error Context:|Retry #)|  \d+ \w"
    findings = [test for test in failures(rf"  \d+\) {_TITLE}", text, end, name=_id) if test.id not in flaky]
    counts = tally(each(_TOTAL, text))
    # Failures are listed above the count of passes, so that count proves nothing if their heading is cut off.
    cut_off = list(counts) == ["passed"] and first(rf"    {_TITLE}\n  \d+ passed|(?<=\A\n)  \d+ passed", text)
    if not counts or cut_off:
        return Reading(findings)
    passed, skipped = counts["passed"] + counts["flaky"], counts["skipped"] + counts["did"]
    return Reading(findings, "test", passed, counts["failed"], skipped, flaky=flaky)


def _id(test: re.Match[str]) -> str:
    return f"{test[1]}::{test[2]}".replace(" › ", " > ")
