"""bun test."""

from loopwarden.evidence.parsers import ParsedFailure, Reading, each, first, gist, tally

MARKS = ("\n(fail) ", " pass\n")


def read(text: str) -> Reading | None:
    failed, start = {}, 0
    for test in each(r"(\(fail\)|✗|\(pass\)|✓) (.+?)(?: \[[\d.]+m?s\])?$", text):
        if test[1] in ("(fail)", "✗") and test[2] not in failed:
            # The error is printed above the test's name.
            error = first(r"(?:error|\w*Error): ", text[start : test.start()])
            at = start + error.start() if error else test.start()
            failed[test[2]] = ParsedFailure(test[2], gist(text[at : test.start()]), at)
        start = test.end()
    findings = list(failed.values())
    if not first(r"Ran \d+ tests? across \d+ files?", text):
        return Reading(findings) if "\n(fail) " in text else None
    counts = tally(each(r" +\d+ (?:pass|fail|skip|todo|filtered out)$", text))
    skipped = counts["skip"] + counts["todo"]
    return Reading(findings, "test", counts["pass"], counts["fail"], skipped, counts["filtered"])
