"""go build, go vet and go test."""

import re

from loopwarden.evidence.parsers.reading import (
    MAX_MESSAGE_READ,
    ParsedFailure,
    Reading,
    diagnostics,
    each,
    first,
    gist,
    phrase,
    sections,
    short_path,
)

MARKS = ("--- FAIL", "\nok  ", "\nFAIL\t", ".go:", "[no test files]", "--- PASS")

_PACKAGE = (
    r"(ok  |FAIL|\?   )[\t ]+([\w./~-]+)[\t ]+(?:[\d.]+s|\(cached\)|\[(?:\w+ failed|no test files)\])(.*)"
)
_RESULT = r" *(?:--- (FAIL|PASS|SKIP): (\S+) \([\d.]+s\)|=== (?:RUN|CONT|NAME|PAUSE) +(\S+))"
_ERROR = r"(?:vet: )?([^\s:]+\.go):\d+:\d+: (.+(?:\n\t.+){0,4})"


def read(text: str) -> Reading | None:
    packages = each(_PACKAGE, text)
    findings, start = [], 0
    for package in packages:
        if package[1] == "FAIL":
            findings += _failed_tests(text, start, package.start(), package[2]) or _crash(
                text, start, package
            )
        start = package.end()
    findings += _failed_tests(text, start, len(text), "")
    errors = [
        ParsedFailure(f"{short_path(e[1])}:{phrase(e[2])}", gist(e[2]), e.start()) for e in each(_ERROR, text)
    ]
    if errors and not findings:
        return diagnostics(errors)
    findings += errors if "[build failed]" in text else []
    if not findings:
        broken = [
            ParsedFailure(p[2], p[0].split("\t")[-1].strip(), p.start()) for p in packages if p[1] == "FAIL"
        ]
        if broken or not packages:
            return diagnostics(broken)
    # The last line says FAIL if any package failed, also one whose lines were cut off.
    reading = Reading(findings, failed=len(findings), broke=not findings and "\nFAIL\n" in text)
    if passes := each(r" *--- PASS: ", text):
        reading.passed, reading.skipped = len(passes), len(each(r" *--- SKIP: ", text))
    elif any(package[1] == "ok  " and "no tests to run" not in package[3] for package in packages):
        reading.clean = "--- SKIP: " not in text  # without -v, go prints no counts
    elif not findings:
        reading.passed = 0
    return reading


def _failed_tests(text: str, start: int, end: int, package: str) -> list[ParsedFailure]:
    """With -v a test's log comes before its result line, and without -v it comes after."""
    logs: dict[str, str] = {}
    failed: dict[str, int] = {}
    for line, body in sections(
        _RESULT, text[start:end], until=r"FAIL$|PASS$|goroutine \d|\[signal |exit status "
    ):
        name = line[2] or line[3]
        logs[name] = (logs.get(name, "") + body)[:MAX_MESSAGE_READ]
        if line[1] == "FAIL":
            failed[name] = start + line.start()
    parents = {name[:at] for name in failed for at, letter in enumerate(name) if letter == "/"}
    prefix = f"{package}::" if package else ""
    return [
        ParsedFailure(prefix + name, gist(logs[name]), at)
        for name, at in failed.items()
        if name not in parents
    ]


def _crash(text: str, start: int, package: re.Match[str]) -> list[ParsedFailure]:
    """A panic or a time-out ends the package with no test named."""
    if "failed]" in package[0]:
        return []
    panic = first(r"(?:panic|fatal error): .*", text[start : package.start()])
    return [
        ParsedFailure(
            package[2], panic[0].strip() if panic else "", start + panic.start() if panic else package.start()
        )
    ]
