"""The TypeScript compiler, plain and with --pretty."""

from loopwarden.evidence.parsers import Reading, diagnostic, diagnostics, each, first, gist

MARKS = ("error TS", "Found 0 errors. Watching")

_ERROR = (
    r"(?:(?:\S+: )?([^\s:(]+(?:\([^\s\d]+\)[^\s:(]+)*)(?:\(\d+,\d+\): |:\d+:\d+ - ))?error (TS\d+): "
    r"(.*(?:\n  +\S.*){0,6})"
)


def read(text: str) -> Reading | None:
    errors = each(_ERROR, text)
    findings = [diagnostic(error, error[1] or "tsconfig", gist(error[3]), code=error[2]) for error in errors]
    return diagnostics(findings, lint=not findings and bool(first(r".{0,20}Found 0 errors\. Watching", text)))
