"""Perl's prove, which names files and not single tests."""

from loopwarden.evidence.parsers import ParsedFailure, Reading, each, gist, out_of, sections

MARKS = ("\nFiles=",)


def read(text: str) -> Reading | None:
    runs = each(r"Files=\d+, Tests=(\d{1,9}), .*\nResult: (PASS|FAIL|NOTESTS)", text)
    if not runs:
        return None
    explanation: dict[str, str] = {}
    heading = r"# +Failed test(?: '(.*)'\n#)? +at (\S+) line \d+\."
    for test, body in sections(heading, text, until=r"[^#]|# Looks like"):
        explanation[test[2]] = gist(f"{explanation.get(test[2], '')}\n{test[1] or ''}{body.replace('#', '')}")
    reported = each(r"(\S+) +\(Wstat: (\d+).* Failed: (\d{1,9})\)", text)
    files = [file for file in reported if file[2] != "0" or file[3] != "0"]
    findings = [
        ParsedFailure(file[1], explanation.get(file[1], f"wait status {file[2]}"), file.start())
        for file in files
    ]
    failed = sum(int(file[3]) or 1 for file in files) or sum(run[2] == "FAIL" for run in runs)
    return out_of(sum(int(run[1]) for run in runs), findings, failed)
