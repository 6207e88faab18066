"""cargo: rustc's and clippy's errors, the test harness, and nextest."""

import re

from loopwarden.evidence.parsers import (
    ParsedFailure,
    Reading,
    diagnostic,
    diagnostics,
    each,
    first,
    gist,
    phrase,
    sections,
    tally,
)

MARKS = ("test result: ", "... FAILED", " stdout ----", "\nerror", "Finished ", " tests run: ", " test run: ")

_FAILED = r"test (.+?) \.\.\. FAILED$| +(?:FAIL|SIG[A-Z]+|TIMEOUT) \[ *[\d.]+s\] (?:\(.*?\) )?\S+ (\S+)$"
_SUMMARY = r"test result: (?:ok|FAILED)\. \d+ passed.*| +Summary \[ *[\d.]+s\] [\d/]+ tests? run: .*"
_ERROR = r"error(?:\[(E\d+)\])?: (.+)(?:\n  +[^\s-].*){0,3}\n +--> (\S+?\.rs|\S*Cargo\.toml):\d+:\d+$"
_PANIC = r"thread '(.*)' (?:\(\d+\) )?panicked at .*"
_SHORT_ERROR = r"(\S+\.rs):\d+:\d+: error(?:\[(E\d+)\])?: (.+)"
_FINISHED = r" +Finished (?:`?[\w-]+`? )(?:profile )?\[.*\] target\(s\) in "


def read(text: str) -> Reading | None:
    summaries, findings = each(_SUMMARY, text), _failed_tests(text)
    counts = tally(summaries)
    errors = _errors(text)
    if errors and not findings and not counts["failed"]:
        return diagnostics(errors)
    if summaries:
        skipped = counts["ignored"] + counts["skipped"]
        return Reading(findings, "test", counts["passed"], counts["failed"], skipped, counts["filtered"])
    if findings:
        return Reading(findings)
    # A finished build is a pass only if nothing ran after it, such as a program or tests that hung.
    built = first(_FINISHED, text) and not first(r" +Running |error\b", text)
    return Reading(stage="build", clean=True) if built else None


def _failed_tests(text: str) -> list[ParsedFailure]:
    starts = {line[1] or line[2]: line.start() for line in each(_FAILED, text)}
    # The last list is the only one with -q, and the only whole one if the tests' output breaks up lines.
    for listing in each(r"failures:((?:\n    \S.*)+)\n\ntest result: ", text):
        starts = dict.fromkeys(listing[1].split("\n    ")[1:], listing.start()) | starts
    failed = {name: ParsedFailure(name, "", at) for name, at in starts.items()}
    for heading, body in sections(r"---- (.+) stdout ----$", text, until=r"(?:failures|successes):$"):
        if heading[1] in failed or "\nsuccesses:\n" not in text:
            failed[heading[1]] = ParsedFailure(heading[1], _panic(body), heading.start())
    # With --nocapture there are no such sections, but a panic names its thread, and so the test.
    for panic, body in sections(_PANIC, text, until=r"$|test \S+ \.\.\. |failures:$"):
        if (finding := failed.get(panic[1])) and not finding.message:
            finding.message = _panic(panic[0] + body)
    for finding in failed.values():
        finding.id = re.sub(r" \(line \d+\)", "", finding.id)
    return list(failed.values())


def _panic(body: str) -> str:
    """Return the panic's message, without what the test printed before it."""
    panic = first(r"thread '.*' (?:\(\d+\) )?panicked at (?:\S+:\d+:\d+:$)?", body)
    said = body[panic.end() :] if panic else body
    return gist(re.split(r"\n(?:note: run with|stack backtrace:)", said, maxsplit=1)[0])


def _errors(text: str) -> list[ParsedFailure]:
    findings = [diagnostic(error, error[1], error[3], error[2]) for error in each(_SHORT_ERROR, text)]
    for error, body in sections(_ERROR, text, until=r"$"):
        lint = re.search(r"index\.html#(\w+)", body)
        label = re.search(r"\^ (\S.*)", body)
        code = error[1] or (lint[1] if lint else phrase(error[2]))
        message = f"{error[2]}: {label[1]}" if label else error[2]
        findings.append(diagnostic(error, error[3], message, code))
    return findings
