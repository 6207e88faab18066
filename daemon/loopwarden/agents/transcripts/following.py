"""Follows a client's own record of a session, for what its payloads leave out."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from loopwarden.agents.calls import Usage
from loopwarden.agents.loose_json import LooseJson
from loopwarden.model.bounded import touch

_MOST_BYTES = 2 * 1024 * 1024
_MOST_REMEMBERED = 64
_MOST_RESULTS = 16


class CommandResult(NamedTuple):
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
        self.results: dict[str, CommandResult] = {}
        """The results of commands that no event has reported yet, by the id of their call."""
        self.response = ""
        """The id of the model's latest response."""
        self.last_words = ""
        self._spent: dict[str, int] = {}

    def read(self, markers: tuple[bytes, ...], note: Callable[[LooseJson, "Transcript"], None]) -> None:
        """Give ``note`` each new line that holds one of the markers."""
        for line in self._new_lines():
            if any(marker in line for marker in markers):
                note(LooseJson.parse(line), self)

    def spend(self, response: str, tokens: int, context: int) -> None:
        """Count a response's tokens once, although clients write it several times as it grows."""
        before = self._spent.get(response, 0)
        touch(self._spent, response, max(before, tokens), _MOST_REMEMBERED)
        self.response = response
        self.usage.tokens += max(0, tokens - before)
        self.usage.context = context or self.usage.context

    def note_result(self, call: str, result: CommandResult) -> None:
        touch(self.results, call, result, _MOST_RESULTS)

    def _new_lines(self) -> list[bytes]:
        with suppress(OSError, ValueError):
            status = os.stat(self.path)  # noqa: PTH116
            if not stat.S_ISREG(status.st_mode) or status.st_size == self.position:
                return []
            start = max(self.position if self.position < status.st_size else 0, status.st_size - _MOST_BYTES)
            with open(self.path, "rb") as file:  # noqa: PTH123
                file.seek(start)
                whole, end, _unfinished = file.read(_MOST_BYTES).rpartition(b"\n")
            self.position = start + len(whole) + len(end)
            return whole.split(b"\n")
        return []
