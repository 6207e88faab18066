"""The JSON that test runners and linters print on request. Each has its own, but they name things alike.

No pass is read from it, since a field that is missed could hide a failure.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from loopwarden.evidence.parsers import (
    MAX_FAILURES,
    MAX_MESSAGE_READ,
    ParsedFailure,
    Reading,
    gist_above_stack,
    phrase,
    short_path,
)
from loopwarden.model.triage import Stage

_EVENT = re.compile(r'\n\{"(?:Time":"|Action":"|ImportPath":"|reason":"(?:compiler|build)-).*')
_START = re.compile(r'\n(?=\[\s*[{"]|\{\s*")')
_MAX_DOCUMENTS = 5000
_FILES = ("filePath", "filename", "file", "file_path", "path", "source", "name")
_TITLES = ("fullName", "fullTitle", "full_description", "nodeid")
_CODES = ("ruleId", "code", "rule", "check_name", "message-id")
_TEXTS = ("failureMessages", "err", "exception", "message", "description", "text")
_MILD = ("warning", "note", "info", "information", "1")


def unwrapped(text: str) -> str:
    """Replace the events of `go test -json` and of cargo by the ordinary output that they carry."""
    return _EVENT.sub(_output_of, text)


def _output_of(line: re.Match[str]) -> str:
    try:
        event = json.loads(line[0])
        output = event.get("Output") or event.get("message", {}).get("rendered")
    except (ValueError, AttributeError, RecursionError):
        return line[0]
    return "\n" + _encodable(output).removesuffix("\n") if isinstance(output, str) else ""


def read_report(text: str) -> Reading | None:
    """Return the failures in an output that is mostly JSON."""
    tests: list[ParsedFailure] = []
    diagnostics: list[ParsedFailure] = []
    size = end = 0
    for start in list(_START.finditer(text))[:_MAX_DOCUMENTS]:
        if start.end() < end:
            continue
        try:
            document, end = json.JSONDecoder().raw_decode(text, start.end())
            for is_test, finding in _failures(document, ""):
                (tests if is_test else diagnostics).append(finding)
        except (ValueError, RecursionError):
            return None
        size += end - start.end()
    findings = list({(each.id, each.message): each for each in tests or diagnostics}.values())
    if not findings or size < len(text) / 2:
        return None
    stage: Stage = "test" if tests else "build"
    return Reading(findings[:MAX_FAILURES], stage, failed=len(findings), lint=not tests, tool="json")


def _failures(value: object, file: str) -> Iterator[tuple[bool, ParsedFailure]]:
    """Yield each failure below a value, and whether it is a test. A file may be named further up."""
    if isinstance(value, dict):
        place = value.get("location")
        named = _field(value, _FILES) or (_field(place, _FILES) if isinstance(place, dict) else "")
        file = short_path(named) if re.search(r"\.\w+$", named) else file
        title, code, said = _field(value, _TITLES), _field(value, _CODES), _field(value, _TEXTS)
        if title:
            if value.get("err") or _field(value, ("status", "outcome")) == "failed":
                yield (
                    True,
                    ParsedFailure(f"{file}::{title}" if file else title, gist_above_stack(said), where=said),
                )
            return
        if file and said and any(key in value for key in _CODES):
            if _field(value, ("severity", "level")) not in _MILD:
                line = _field(place if isinstance(place, dict) else value, ("line", "row"))
                where = f"{named or file}:{line}"
                yield False, ParsedFailure(f"{file}:{code or phrase(said)}", said, where=where)
            return
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _failures(item, file)


def _field(record: dict[str, Any], keys: tuple[str, ...]) -> str:
    """Return the text of the first key that is set. Of a list or an error, that is its first message."""
    value = next((record[key] for key in keys if record.get(key)), "")
    if isinstance(value, list):
        value = value[0]
    if isinstance(value, dict):
        value = value.get("message", "")
    return _encodable(str(value)[:MAX_MESSAGE_READ])


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which nothing downstream could encode."""
    return text.encode(errors="replace").decode()
