"""ESLint's default format. Warnings fail nothing unless there are more than it allows."""

from loopwarden.evidence.parsers import Reading, diagnostic, diagnostics, each, first

MARKS = ("  error  ", " problem")

_ROW = r"((?:[A-Za-z]:)?[^\s:]+\.\w+)$(?=\n +\d+:\d+ )| +\d+:\d+ +(error|warning) +(\S.*)"


def read(text: str) -> Reading | None:
    summary = first(r"✖ \d+ problems? \((\d{1,9}) errors?, ", text)
    strict = "ESLint found too many warnings" in text
    findings, file = [], ""
    for row in each(_ROW, text):
        if row[1]:
            file = row[1]
        elif (file or summary) and (row[2] == "error" or strict):
            if not summary and row[3].endswith(")"):
                continue  # yamllint has this layout too, but puts its rule in brackets and prints no totals.
            message, gap, rule = row[3].rstrip().rpartition("  ")
            message, rule = (message.strip(), rule) if gap else (rule, None)
            findings.append(diagnostic(row, file, message, code=rule))
    if summary and not findings and int(summary[1]):
        return Reading(stage="build", failed=int(summary[1]), lint=True)
    return diagnostics(findings, lint=bool(summary))
