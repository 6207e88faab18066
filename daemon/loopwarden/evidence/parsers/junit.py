"""JUnit XML. It is streamed, and its cases are counted, since headers are often wrong."""

import re
from xml.parsers import expat

from loopwarden.errors import BadInput
from loopwarden.evidence.parsers import MAX_FAILURES, MAX_MESSAGE_READ, ParsedFailure, Reading, gist
from loopwarden.text import decode

MAX_DEPTH = 100
_CHUNK = 2**20
_DECLARES_ENCODING = re.compile(r"""<\?xml[^>]*encoding=["'](?!utf)""", re.IGNORECASE)
_FAILURES = ("failure", "error")


def read_report(data: bytes) -> Reading | None:
    """Return None for other XML. Raises BadInput for XML that is unsafe."""
    report = _Report()
    text = decode(data).lstrip()
    # XML can declare an encoding of its own, such as Latin-1. Expat reads that from the bytes.
    document = data.lstrip() if _DECLARES_ENCODING.match(text) else text
    try:
        for start in range(0, len(document), _CHUNK):
            report.parser.Parse(document[start : start + _CHUNK], False)
        report.parser.Parse(b"", True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        return Reading(unusable=str(error)) if report.recognised else None
    if not report.recognised:
        return None
    return Reading(report.findings, "test", report.passed, report.failed, report.skipped, flaky=report.flaky)


class _Report:
    def __init__(self) -> None:
        self.findings: list[ParsedFailure] = []
        self.flaky: list[str] = []
        self.passed = self.failed = self.skipped = 0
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
            self._fail(attributes.get("type") or "suite", attributes.get("message", "")[:MAX_MESSAGE_READ])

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
        if not self._results.isdisjoint(_FAILURES):
            # pytest's body is source code, and its message the error; mypy's message is only a heading.
            body = "" if "\nE  " in self._body else self._body
            self._fail(_id(case), body if self._message in body else f"{self._message}\n{body}")
        elif "skipped" in self._results or case.get("status") in ("disabled", "notrun"):
            self.skipped += 1
        else:
            self.passed += 1
            if self._results & {"flakyFailure", "flakyError"} and len(self.flaky) < MAX_FAILURES:
                self.flaky.append(_id(case))

    def _fail(self, name: str, said: str) -> None:
        self.failed += 1
        if len(self.findings) < MAX_FAILURES:
            self.findings.append(ParsedFailure(name, gist(said)))


def _id(case: dict[str, str]) -> str:
    parts = dict.fromkeys(case.get(key, "").strip()[:MAX_MESSAGE_READ] for key in ("classname", "name"))
    return "::".join(filter(None, parts)) or "unnamed test"
