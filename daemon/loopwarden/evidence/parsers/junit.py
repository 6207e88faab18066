"""JUnit XML. Its cases are counted, since headers are often wrong, but a failure in a header is believed."""

import re
from collections import Counter
from xml.parsers import expat

from loopwarden.errors import BadInput
from loopwarden.evidence.parsers import (
    MAX_FAILURES,
    MAX_MESSAGE_READ,
    ParsedFailure,
    Reading,
    gist,
    short_path,
)
from loopwarden.text import decode

MAX_DEPTH = 100
_CHUNK = 2**20
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)
# Test runners copy a test's colour codes and control characters into the report, although XML forbids them.
_ESCAPE = r"(?:\x1b|&#0*27;|&?#x0*1[bB];?)"
_FORBIDDEN = re.compile(
    rf"{_ESCAPE}\[[0-9;]*[A-Za-z]|[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
    r"|&#(?:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcefBCEF]|1[0-9a-fA-F]));"
)
_PRINTED = re.compile(r"\n<(testsuites?)\b")
_FAILURES = ("failure", "error")


def read_report(data: bytes) -> Reading | None:
    """Return None for other XML. Raises BadInput for XML that is unsafe."""
    report = _Report()
    # XML can declare an encoding of its own, such as Latin-1. A file saved again as UTF-16 no longer has it.
    declared = _DECLARED_ENCODING.match(data)
    try:
        text = data.decode(declared[1].decode(), "replace") if declared else decode(data)
        document = _FORBIDDEN.sub("", text).lstrip()
        for start in range(0, len(document), _CHUNK):
            report.parser.Parse(document[start : start + _CHUNK], False)
        report.parser.Parse(b"", True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        return Reading(unusable=str(error)) if report.recognised else None
    if not report.recognised:
        return None
    reading = Reading(report.findings, "test", report.passed, report.failed, report.skipped)
    if report.counted_in_header and not report.failed and not report.flaky:
        # The counts stay those of the test cases.
        message = "Its header counts a failure that no test case shows."
        reading.findings.append(ParsedFailure(report.counted_in_header, message, 0))
    reading.flaky = report.flaky
    # Two tests can share a name, so a later pass under the same name makes a failure flaky, but not a pass.
    if report.failed and report.failed == report.passed_later:
        reading.category = "flaky"
    return reading


def read_printed_report(text: str) -> Reading | None:
    """Return the failures of a report that a runner printed among its tests' own output."""
    start = _PRINTED.search(text)
    end = text.rfind(f"</{start[1]}>") if start else -1
    if not start or end < 0:
        return None
    try:
        reading = read_report(f"{text[start.start() : end]}</{start[1]}>".encode())
    except BadInput:
        return None
    if reading is None or not reading.findings:
        return None
    reading.tool = "junit"
    return reading


class _Report:
    def __init__(self) -> None:
        self.findings: list[ParsedFailure] = []
        self.flaky: list[str] = []
        self.passed = self.failed = self.skipped = self.passed_later = 0
        self.counted_in_header: str | None = None
        """The name of the last suite whose header counts a failure or an error."""
        self._failed_in_suite: Counter[str] = Counter()
        self.recognised = False
        self._depth = 0
        self._case: dict[str, str] | None = None
        self._results: set[str] = set()
        self._message = self._body = ""
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.EntityDeclHandler = self._refuse_entity
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end

    def _refuse_entity(self, *_: object) -> None:
        reason = "which can expand without bound and which no test report needs"
        raise BadInput(f"this XML declares an entity, {reason}")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise BadInput(f"this XML is nested more than {MAX_DEPTH} levels deep")
        if tag in ("testsuites", "testsuite"):
            self._failed_in_suite.clear()
            if any(re.match("[1-9]", attributes.get(count, "")) for count in ("failures", "errors")):
                self.counted_in_header = attributes.get("name", "")[:MAX_MESSAGE_READ] or "suite"
        if tag == "testcase":
            self._case, self._results, self._message, self._body = attributes, set(), "", ""
        elif self._depth == 1:
            self.recognised = tag in ("testsuites", "testsuite")
        elif self._case is not None:
            self._results.add(tag)
            if tag in _FAILURES:
                self._message = self._message or attributes.get("message", "")[:MAX_MESSAGE_READ]
                self.parser.CharacterDataHandler = self._text
        elif tag in _FAILURES:
            # A failure directly under a suite means that the suite failed to load or to set up.
            self.fail(attributes.get("type") or "suite", attributes.get("message", "")[:MAX_MESSAGE_READ])

    def _text(self, text: str) -> None:
        if len(self._body) < MAX_MESSAGE_READ:
            self._body += text

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if tag in _FAILURES:
            self.parser.CharacterDataHandler = None
        elif tag == "testcase" and self._case is not None:
            self._count(self._case)
            self._case = None

    def _count(self, case: dict[str, str]) -> None:
        if not self._results.isdisjoint(_FAILURES) or case.get("status") in ("fail", "failed", "error"):
            # pytest's body is source code, and its message the error; mypy's message is only a heading.
            body = "" if "\nE  " in self._body else self._body
            where = (
                f"{self._body[:MAX_MESSAGE_READ]}\n{case.get('file', '')[:500]}:{case.get('line', '')[:9]}"
            )
            self.fail(_id(case), body if self._message in body else f"{self._message}\n{body}", where)
            self._failed_in_suite[_id(case)] += 1
        elif "skipped" in self._results or case.get("status") in ("disabled", "notrun"):
            self.skipped += 1
        else:
            self.passed += 1
            earlier_failures = self._failed_in_suite.pop(_id(case), 0) if self._failed_in_suite else 0
            self.passed_later += earlier_failures
            rerun = earlier_failures or self._results & {"flakyFailure", "flakyError"}
            if rerun and len(self.flaky) < MAX_FAILURES:
                self.flaky.append(_id(case))

    def fail(self, name: str, said: str, where: str = "") -> None:
        self.failed += 1
        if len(self.findings) < MAX_FAILURES:
            self.findings.append(ParsedFailure(name, gist(said), where=where))


def _id(case: dict[str, str]) -> str:
    parts = dict.fromkeys(case.get(key, "").strip()[:MAX_MESSAGE_READ] for key in ("classname", "name"))
    # A linter gives a file's absolute path as the class.
    names = (
        short_path(part) if part.startswith("/") and part == case.get("classname") else part for part in parts
    )
    return "::".join(filter(None, names)) or "unnamed test"
