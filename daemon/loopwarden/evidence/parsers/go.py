"""go build, go vet and go test."""

import re

from loopwarden.evidence.parsers import (
    MAX_MESSAGE_READ,
    ParsedFailure,
    Reading,
    diagnostic,
    diagnostics,
    each,
    first,
    gist,
    phrase,
    sections,
)

MARKS = ("--- FAIL", "\nok  ", "\nFAIL\t", ".go:", "[no test files]", "--- PASS")

_PACKAGE = (
    r"(ok  |FAIL|\?   )[\t ]+([\w./~-]+)[\t ]+(?:[\d.]+s|\(cached\)|\[(?:\w+ failed|no test files)\])(.*)"
)
_RESULT = r" *(?:--- (FAIL|PASS|SKIP): (\S+) \([\d.]+s\)|=== (?:RUN|CONT|NAME|PAUSE) +(\S+))"
_END_OF_LOG = r"FAIL$|PASS$|goroutine \d|\[signal |exit status "
_RUNNING = re.compile(r"running tests:\n\s+(\S+) \(")
_ON_THE_STACK = re.compile(r"\n(?:created by )?\S+\.(Test(?!Main\b)\w+)[(. \n]")
_ERROR = r"(?:vet: )?([^\s:]+\.go):\d+:\d+: (.+(?:\n\t.+){0,4})"


def read(text: str) -> Reading | None:
    packages = each(_PACKAGE, text)
    findings, start = [], 0
    for package in packages:
        if package[1] == "FAIL":
            failed = _failed_tests(text, start, package.start(), package[2])
            findings += failed or _crash(text, start, package)
        start = package.end()
    findings += _failed_tests(text, start, len(text), "")
    errors = [diagnostic(error, error[1], gist(error[2]), phrase(error[2])) for error in each(_ERROR, text)]
    if errors and not findings:
        return diagnostics(errors)
    findings += errors if "[build failed]" in text else []
    if not findings:
        unbuilt = (package for package in packages if package[1] == "FAIL")
        broken = [ParsedFailure(line[2], line[0].split("\t")[-1].strip(), line.start()) for line in unbuilt]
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
    for line, body in sections(_RESULT, text[start:end], until=_END_OF_LOG):
        name = line[2] or line[3]
        logs[name] = (logs.get(name, "") + body)[:MAX_MESSAGE_READ]
        if line[1] == "FAIL":
            failed[name] = start + line.start()
    parents = {name[:at] for name in failed for at, letter in enumerate(name) if letter == "/"}
    prefix = f"{package}::" if package else ""
    leaves = [name for name in failed if name not in parents]
    return [ParsedFailure(prefix + name, gist(logs[name]), failed[name]) for name in leaves]


def _crash(text: str, start: int, package: re.Match[str]) -> list[ParsedFailure]:
    """A panic or a time-out ends the package with no result for the test, which only the stack names."""
    if "failed]" in package[0]:
        return []
    if panic := first(r"(?:panic|fatal error): .*", text[start : package.start()]):
        stack = text[start + panic.end() : package.start()]
        test = _RUNNING.search(stack) or _ON_THE_STACK.search(stack)
        name = f"{package[2]}::{test[1]}" if test else package[2]
        return [ParsedFailure(name, panic[0].strip(), start + panic.start())]
    return [ParsedFailure(package[2], "", package.start())]
