"""pytest, at any verbosity, with xdist and reruns."""

import re

from loopwarden.evidence.parsers import ParsedFailure, Reading, each, first, gist, sections, tally
from loopwarden.evidence.parsers.unittest import exception_of, with_source

_SUMMARY_MARKS = (" passed", " failed", " error", "ed in ", "no tests ran")
MARKS = (*_SUMMARY_MARKS, "FAILED", "ERROR", "= FAILURES =", "= test session")

_COUNT = (
    r"\d+ (?:subtests? )?(?:passed|failed|errors?|skipped|deselected|xfailed|xpassed|(?:pytest-)?warnings?"
    r"|rerun)"
)
_SUMMARY = (
    rf"(?:=+ )?(?:{_COUNT}(?:, \d+ [a-z -]+?)*|no tests ran) in [\d.]+(?:s"
    rf"| seconds)(?: \([\d:]+\))?(?: =+)? *$"
)
_NODE = r"[^\s:]+\.\w+(?:::[^\s\[]+(?:\[.*?\](?= - | *$| \w| +\[))?)?"
_LISTED = rf"(FAILED|ERROR|SUBFAIL\S*) (?:\[[\d.]+s\] )?({_NODE})(?: - (.*)| *)$"
_VERBOSE = (
    rf"(?:\[gw\d+\] (?:\[ *\d+%\] )?(?:FAILED|ERROR) ({_NODE})"
    rf"|(?=\S+::)({_NODE})(?: <- \S+)? (?:FAILED|ERROR)\b)"
)
_HEADING = r"_+ (?!_ )(?:ERROR (at \w+ of|collecting) )?(\S.*?) _+$"
_REFUSED = (
    r"ERROR: (?:usage: (?:pytest|py\.test|__main__\.py|python -m pytest)|file (?:or directory )?not found: "
    r"|not found: \S+::)"
)
_INNER_RUN = r"(?:-+ Captured stdout \w+ -+\n|\S+::\S+ )=+ test session starts"
# An assertion's explanation spells out the address of each function that it calls.
_FUNCTION = re.compile(r"<function ([\w.]+) at 0x[0-9a-f]+>(?=\()")
_NAMES = re.compile(r"\+ +(?:where|and) +<function [\w.]+ at 0x[0-9a-f]+> = [\w.]+$")
_SUBTEST = re.compile(r" \(\w+=.*\)$")
_CONFTEST = r"ImportError while loading conftest '.*$"


def read(text: str) -> Reading | None:
    summaries = each(_SUMMARY, text)
    framed = summaries or first(r"=+ (?:FAILURES|ERRORS|test session starts|short test summary info) =", text)
    listed = [line for line in each(_LISTED, text) if framed or "::" in line[2]]
    if len(summaries) > 1 and first(_INNER_RUN, text):
        # Tests of a plugin run pytest themselves, and print what it said.
        listed = [line for line in listed if line.start() > summaries[-2].start()]
        summaries = summaries[-1:]
    if not framed and not listed and not first(_VERBOSE, text):
        return _never_started(text)
    details = _details(text) if framed else {}
    findings = _findings(text, listed, details)
    if not summaries and not findings:
        return Reading()
    counts = tally(summaries)
    failed = counts["failed"] + counts["error"] + counts["errors"]
    if summaries and not failed and not listed:
        findings = []  # these failures are from an inner run, or passed on a rerun
    uncollected = "error during collection" in text or "errors during collection" in text
    uncollected |= bool(findings) and "ERROR collecting" in text and not counts["passed"] + counts["failed"]
    reading = Reading(findings, "build" if uncollected else "test")
    if counts["rerun"]:
        rerun = {line[1] or line[2] for line in each(rf"RERUN ({_NODE})|(?=\S+::)({_NODE}) RERUN", text)}
        still_failing = {finding.id for finding in findings}
        reading.flaky = sorted(rerun - still_failing) if rerun or failed else ["pytest"]
    if summaries:
        reading.passed, reading.failed = counts["passed"] + counts["xpassed"], failed
        reading.skipped, reading.deselected = counts["skipped"] + counts["xfailed"], counts["deselected"]
    return reading


def _findings(
    text: str, listed: list[re.Match[str]], details: dict[str, list[ParsedFailure]]
) -> list[ParsedFailure]:
    named = {line[2]: ParsedFailure(line[2], line[3] or "", line.start()) for line in listed}
    for line in each(_VERBOSE, text):
        node = line[1] or line[2]
        named.setdefault(node, ParsedFailure(node, "", line.start()))
    for finding in named.values():
        if found := details.get(_heading_of(finding.id)):
            detail = found.pop(0)
            finding.message, finding.at = detail.message or finding.message, detail.at
    # With no short summary (old versions, -rs, or a log cut short), only the headings name the tests.
    # With -rf or -rE, the summary lists only one kind.
    kinds = {line[1] for line in listed}
    partial = len(kinds) == 1 and "= ERRORS =" in text and "= FAILURES =" in text
    unnamed = [detail for found in details.values() for detail in found] if partial or not listed else []
    return [*named.values(), *unnamed]


def _heading_of(node: str) -> str:
    name, bracket, parameters = node.partition("[")
    return (".".join(part for part in name.split("::")[1:] if part != "()") or name) + bracket + parameters


def _details(text: str) -> dict[str, list[ParsedFailure]]:
    details: dict[str, list[ParsedFailure]] = {}
    for block, content in sections(r"=+ (?:FAILURES|ERRORS) =+$", text, until=r"={3,} [a-z\d].* ={3,}$"):
        for heading, body in sections(_HEADING, content, until=r"-+ Captured .* -+$"):
            name = _SUBTEST.sub("", heading[2].removeprefix("[doctest] "))
            raised = each(r"E(?: +(.*))?$", body)
            lines = (line[1] or "" for line in raised)
            explanation = _FUNCTION.sub(r"\1", "\n".join(line for line in lines if not _NAMES.match(line)))
            if not explanation and "\nTraceback (most recent call last):" in body:  # --tb=native
                explanation = exception_of(body)
            message = gist(explanation or "\n".join(body.split("\n")[-4:]))
            source = body.rfind("\n", 0, raised[0].start()) if raised else 0
            if marked := each(r"> +(.*)", body):
                message = with_source(message, marked[-1][1])
            at = block.end() + heading.end() + max(source, 0)
            details.setdefault(name, []).append(ParsedFailure(name, message, at))
    return details


def _never_started(text: str) -> Reading | None:
    if broken := first(_CONFTEST, text):
        message = gist("\n".join(line[1] for line in each(r"E +(.*)", text)))
        return Reading([ParsedFailure("conftest.py", message, broken.start())], "build")
    if refused := first(_REFUSED, text):
        reason = first(r"\S.*: error: (.*)", text) or first(r"ERROR: (.*)", text)
        return Reading([ParsedFailure("pytest:usage", reason[1] if reason else "", refused.start())], "setup")
    return None
