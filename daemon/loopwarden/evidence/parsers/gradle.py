"""Gradle."""

from loopwarden.evidence.parsers import Reading, each, failures, first, out_of, tally

MARKS = (" FAILED\n", "BUILD FAILED", "BUILD SUCCESSFUL")

_TEST = r"([\w$].*) FAILED$(?=\n{1,2} {2,}\S)|([\w.$]+ > .+) FAILED$"
_SIGN_OF_GRADLE = (
    r"BUILD (?:FAILED|SUCCESSFUL)(?: in \d|\n\nTotal time: [\d.]+ (?:sec|min)s)|> Task :"
    r"|\d+ tests? completed, |[\w.$]+ > .+ FAILED$"
)


def read(text: str) -> Reading | None:
    if not first(_SIGN_OF_GRADLE, text):
        return None
    findings = failures(_TEST, text, until=r"\S", name=lambda test: _id(test[1] or test[2]))
    if summaries := each(r"\d+ tests? completed, \d+ failed.*", text):
        counts = tally(summaries)
        return out_of(counts["tests"] + counts["test"], findings, counts["failed"], counts["skipped"])
    if findings:
        return Reading(findings)
    if first(r"BUILD FAILED", text):
        return Reading(stage="build", broke=True)
    if not first(r"BUILD SUCCESSFUL", text):
        return None
    tested = first(r"> Task \S*:test(?: UP-TO-DATE| FROM-CACHE)?$", text)
    if not tested and first(r"> Task \S*:test (?:NO-SOURCE|SKIPPED)", text):
        return Reading(passed=0)
    return Reading(stage="test" if tested else "build", clean=True)


def _id(path: str) -> str:
    """Drop the executor from the id, because it differs from run to run."""
    parts = [part for part in path.split(" > ") if not part.startswith(("Gradle ", ":"))]
    return " > ".join(parts).replace(" > ", ".", 1).removesuffix("()")
