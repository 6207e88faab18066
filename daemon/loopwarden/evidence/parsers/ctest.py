"""CTest."""

from loopwarden.evidence.parsers import ParsedFailure, Reading, each, first, out_of, sections

MARKS = ("% tests passed", "No tests were found!!!")


def read(text: str) -> Reading | None:
    runs = each(r"\d+% tests passed(?:, (\d{1,9}) tests? failed)? out of (\d{1,9})", text)
    if not runs:
        return Reading(passed=0) if first(r"No tests were found!!!", text) else None
    findings = [
        ParsedFailure(test[1], test[2], listing.start())
        for listing, body in sections(r"The following tests FAILED:$", text, until=r"\S")
        for test in each(r"[\t ]+\d+ - (.+) \(([^()\n]+)\)", body)
    ]
    skipped = len(each(r"[\t ]+\d+ - .+ \(Skipped\)", text))
    return out_of(sum(int(run[2]) for run in runs), findings, sum(int(run[1] or 0) for run in runs), skipped)
