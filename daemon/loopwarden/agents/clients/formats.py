"""Reads the formats that several clients share: loosely shaped JSON, patches, and growing transcripts.

These formats belong to the clients and may change with any release, so the readers are lenient.
"""

import json
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from loopwarden.agents.calls import FileEdit, Usage
from loopwarden.model.bounded import touch
from loopwarden.text import decode

_MAX_BYTES_PER_READ = 2 * 1024 * 1024
_MAX_RESPONSES = 64
_MAX_RESULTS = 16
_PATCH_FILE = re.compile(r"^[ \t]*\*\*\* (Add|Update|Delete) File: *(.+?)[ \t\r]*$", re.MULTILINE)
_PATCH_HUNK = re.compile(r"^@@.*$", re.MULTILINE)
_PATCH_MOVE = re.compile(r"^\*\*\* Move to: *(.+?)[ \t\r]*$", re.MULTILINE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_PAYLOAD_KEYS = ("text", "content", "file", "resource", "result", "filenames")
_MAX_DEPTH = 8


class LooseJson:
    """A JSON object in which a missing value, or one of the wrong type, reads as empty."""

    __slots__ = ("raw",)

    def __init__(self, value: object) -> None:
        self.raw: dict[str, Any] = value if isinstance(value, dict) else {}

    @classmethod
    def parse(cls, data: bytes) -> "LooseJson":
        try:
            return cls(msgspec.json.decode(data))
        except (ValueError, RecursionError):
            pass
        # A JavaScript client that shortens an output can cut a character in half.
        try:
            text = json.dumps(json.loads(decode(data)), ensure_ascii=False)
            return cls(json.loads(_SURROGATE.sub("\ufffd", text)))
        except (ValueError, RecursionError):
            return cls(None)

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __getitem__(self, key: str) -> "LooseJson":
        return LooseJson(self.raw.get(key))

    def nested(self, key: str) -> "LooseJson":
        """Return the object under this key, which may be given as JSON inside a string."""
        return self.parse(text.encode()) if (text := self.text(key)) else self[key]

    def text(self, key: str) -> str:
        return self.text_or_none(key) or ""

    def text_or_none(self, key: str) -> str | None:
        value = self.raw.get(key)
        return value if isinstance(value, str) else None

    def integer(self, key: str) -> int | None:
        value: Any = self.raw.get(key)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return int(value) if is_number and abs(value) < 2**48 and value % 1 == 0 else None

    def count(self, key: str) -> int:
        return max(0, self.integer(key) or 0)

    def amount(self, key: str) -> float:
        value = self.raw.get(key)
        return float(value) if isinstance(value, int | float) and 0 < value < 2**48 else 0.0

    def flag(self, key: str) -> bool:
        return self.raw.get(key) is True

    def each(self, key: str) -> list["LooseJson"]:
        value = self.raw.get(key)
        return [LooseJson(item) for item in value] if isinstance(value, list) else []


class RecordedResult(NamedTuple):
    exit_code: int
    output: str | None
    folder: str


class Transcript:
    """Follows the transcript of a running session, for the facts that the client's payloads leave out."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.position = 0
        self.usage = Usage()
        """The usage that no event has reported yet."""
        self.results: dict[str, RecordedResult] = {}
        """The results of commands that no event has reported yet, by the id of their call."""
        self.response = ""
        """The id of the model's latest response."""
        self.final_message = ""
        self.written_until = 0
        """The time of the latest hook call that the transcript holds, for a client that writes it late."""
        self._spent: dict[str, tuple[int, ...]] = {}

    def read(self, markers: tuple[bytes, ...], note: Callable[[LooseJson, "Transcript"], None]) -> None:
        """Give ``note`` each new line that holds one of the markers."""
        for line in self._new_lines():
            if any(marker in line for marker in markers):
                note(LooseJson.parse(line), self)

    def add_tokens(self, response: str, tokens: int, context: int, output: int = 0, model: str = "") -> None:
        """Count a response's tokens once, although clients write it several times as it grows.

        ``output`` is a part of ``tokens``. What ``context`` holds beyond ``tokens`` was read from a cache.
        """
        usage, before = self.usage, self._spent.get(response, (0, 0, 0))
        after = tuple(map(max, before, (tokens, output, context - tokens)))
        touch(self._spent, response, after, _MAX_RESPONSES)
        self.response = response
        usage.tokens += after[0] - before[0]
        usage.output_tokens += after[1] - before[1]
        usage.cached_tokens += after[2] - before[2]
        usage.context = context or usage.context
        # A client's own message, such as an error, has no tokens and names no real model.
        usage.model = model if model and tokens else usage.model

    def note_result(self, call: str, exit_code: int, output: str | None, folder: str) -> None:
        touch(self.results, call, RecordedResult(exit_code, output, folder), _MAX_RESULTS)

    def _new_lines(self) -> list[bytes]:
        with suppress(OSError, ValueError):
            status = os.stat(self.path)  # noqa: PTH116
            if not stat.S_ISREG(status.st_mode) or status.st_size == self.position:
                return []
            start = self.position if self.position < status.st_size else 0
            start = max(start, status.st_size - _MAX_BYTES_PER_READ)
            with open(self.path, "rb") as file:  # noqa: PTH123
                file.seek(start)
                whole, end, _unfinished = file.read(_MAX_BYTES_PER_READ).rpartition(b"\n")
            self.position = start + len(whole) + len(end)
            return whole.split(b"\n")
        return []


def call_digest(name: str, arguments: object) -> str:
    """Return a hash that serves as a call's id, for a client that gives none."""
    return blake2b(msgspec.json.encode([name, arguments], order="sorted"), digest_size=8).hexdigest()


def result_text(result: object, depth: int = 0) -> str:
    """Return the text of a tool's result as the model reads it, without the JSON around it."""
    if result is None or depth > _MAX_DEPTH:
        return ""
    if isinstance(result, list):
        return "\n".join(filter(None, (result_text(part, depth + 1) for part in result)))
    if not isinstance(result, dict):
        return str(result)
    if result.get("type") in ("image", "audio", "pdf"):
        # A digest stands in for the data, so that a different screenshot counts as new output. The digest is
        # spelt in letters, because numbers and hashes in an output are masked as noise.
        digest = blake2b(msgspec.json.encode(result), digest_size=8).digest()
        return f"[{result['type']} {''.join(chr(ord('g') + byte % 20) for byte in digest)}]"
    if held := [result[key] for key in _PAYLOAD_KEYS if key in result]:
        return next(filter(None, (result_text(part, depth + 1) for part in held)), "")
    return "\n".join(f"{key}: {result_text(value, depth + 1)}" for key, value in result.items())


def edits_in_patch(patch: str) -> list[FileEdit]:
    """Read the ``*** Begin Patch`` format of OpenAI's models into one change for each file."""
    _, *parts = _PATCH_FILE.split(patch)
    changes = []
    for action, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        old, new = _patch_sides(body)
        if action == "Add":
            changes.append(FileEdit(path, None, new, whole=True))
        elif action == "Delete":
            changes.append(FileEdit(path, None, "", whole=True, deletes=True))
        elif moved := _PATCH_MOVE.search(body):
            changes += [FileEdit(path, deletes=True), FileEdit(moved[1], old, new)]
        else:
            hunks = [_patch_sides(hunk) for hunk in _PATCH_HUNK.split(body) if hunk.strip()]
            changes.append(FileEdit(path, old, new, pieces=tuple(hunks) if len(hunks) > 1 else ()))
    return changes


def _patch_sides(body: str) -> tuple[str, str]:
    lines = body.split("\n")
    old, new = ("".join(f"{line[1:]}\n" for line in lines if line.startswith((sign, " "))) for sign in "-+")
    return old, new
