"""One parser a tool. A new one is a file with `MARKS` and `read`, a line here, and its samples."""

from loopwarden.evidence.parsers import pytest, unittest
from loopwarden.evidence.parsers.reading import Parser

PARSERS: dict[str, Parser] = {
    "pytest": pytest,
    "unittest": unittest,
}
