"""JUnit 4's own runner, and JUnit and TestNG under Ant."""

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

MARKS = ("Tests run: ", "\nOK (", "Total tests run: ")

_ANT = r"(?: *\[(?:junit|java|testng)\] )"


def read(text: str) -> Reading | None:
    summaries = each(rf"Tests run: \d+,  Failures: \d+$|{_ANT}Tests run: .*|{_ANT}?Total tests run: .*", text)
    passes = each(r"OK \((\d{1,9}) tests?\)$", text)
    if not summaries and not passes:
        return None
    heading = (
        rf"(?:{_ANT}?\d+\) |{_ANT}Testcase: )(\S+)\(([\w.$]+)\)(?::\s+(?:FAILED|Caused an ERROR))?$"
        rf"|{_ANT}Testcase: (\S+) took .*\n{_ANT}[\t ]*(?:FAILED|Caused an ERROR)$"
    )
    findings = failures(
        heading,
        text,
        until=rf"{_ANT}?[\t ]+at ",
        name=lambda test: test[3] or f"{test[2]}.{test[1]}",
        message=lambda body: gist(re.sub(_ANT, "", body[:MAX_MESSAGE_READ])),
    )
    counts = tally(summaries, LABEL_FIRST)
    total = counts["run"] + sum(int(run[1]) for run in passes)
    return out_of(total, findings, counts["failures"] + counts["errors"], counts["skipped"] + counts["skips"])
