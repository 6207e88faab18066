"""The TypeScript compiler, plain and with --pretty."""

from loopwarden.evidence.parsers.reading import (
    ParsedFailure,
    Reading,
    diagnostics,
    each,
    first,
    gist,
    short_path,
)

MARKS = ("error TS", "Found 0 errors. Watching")

_ERROR = (
    r"(?:(?:\S+: )?([^\s:(]+(?:\([^\s\d]+\)[^\s:(]+)*)(?:\(\d+,\d+\): |:\d+:\d+ - ))?error (TS\d+): "
    r"(.*(?:\n  +\S.*){0,6})"
)


def read(text: str) -> Reading | None:
    findings = [
        ParsedFailure(f"{short_path(error[1] or 'tsconfig')}:{error[2]}", gist(error[3]), error.start())
        for error in each(_ERROR, text)
    ]
    return diagnostics(findings, lint=not findings and bool(first(r".{0,20}Found 0 errors\. Watching", text)))
