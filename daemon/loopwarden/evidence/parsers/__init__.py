"""What a parser returns, the functions that all parsers read with, and the table of parsers.

A parser is a module here with `MARKS` and `read`. It gets plain text that starts and ends with a newline, and
whose lines are of bounded length.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import islice
from operator import itemgetter
from typing import Protocol

from msgspec import Struct

from loopwarden.evidence.noise import portable_path
from loopwarden.model.triage import Category, Stage

MAX_FAILURES = 1000
MAX_MATCHES = 50_000
MAX_MESSAGE_READ = 6000
"""How much of what a tool says about one failure is read."""
_MESSAGE_LINES = 20
_FRAME = re.compile(r"\s*(?:at .*(?::\d+|\))(?: \{)?$|at \S+$|\.\.\. \d+ more|>? *\d* +\|(?: |$))")


class ParsedFailure(Struct):
    """A failure as the tool wrote it, and where in the text a person should look."""

    id: str
    message: str = ""
    at: int = 0
    where: str = ""
    """Text that names its file and line, if the text around ``at`` does not."""


class Reading(Struct):
    findings: list[ParsedFailure] = []
    stage: Stage = "test"
    passed: int | None = None
    failed: int | None = None
    skipped: int | None = None
    deselected: int | None = None
    clean: bool = False
    """True if the tool reported success without counting anything."""
    broke: bool = False
    """True if the tool reported failure without naming a test or a diagnostic."""
    flaky: list[str] = []
    """Tests that failed, and passed when the tool ran them again."""
    unusable: str | None = None
    """Why a report cannot be read."""
    lint: bool = False
    """True if a linter printed its summary, so these are not diagnostics that some test happened to print."""
    tool: str | None = None
    """The tool's name, if it differs from the parser's."""
    category: Category | None = None
    cut_short: bool = False
    """True if one of the tools in the output did not finish."""

    @property
    def fails(self) -> bool:
        return bool(self.findings or self.failed)

    @property
    def passes(self) -> bool:
        return not self.fails and not self.broke and bool(self.passed or self.clean)


class Parser(Protocol):
    @property
    def MARKS(self) -> tuple[str, ...]:  # noqa: N802 (a module's constant)
        """The parser runs only on text that holds one of these."""

    def read(self, text: str) -> Reading | None:
        """Return None if the tool did not write this text."""


@cache
def _line(pattern: str) -> re.Pattern[str]:
    # A literal newline in place of ^ lets the engine skip from line to line, which is several times faster.
    return re.compile(rf"\n(?:{pattern})", re.MULTILINE)


def each(pattern: str, text: str) -> list[re.Match[str]]:
    """Return the matches that begin at the start of a line."""
    return list(islice(_line(pattern).finditer(text), MAX_MATCHES))


def first(pattern: str, text: str) -> re.Match[str] | None:
    return _line(pattern).search(text)


def sections(pattern: str, text: str, until: str | None = None) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each heading, with the text from its end to the next heading or a line that matches `until`."""
    headings = each(pattern, text)
    for heading, following in zip(headings, [*headings[1:], None], strict=False):
        end = following.start() if following else len(text)
        stop = _line(until).search(text, heading.end(), end) if until else None
        yield heading, text[heading.end() : stop.start() if stop else end]


def gist(body: str) -> str:
    """Return the lines of a failure that say what went wrong, without stack frames or quoted source."""
    lines = (line.strip() for line in body[:MAX_MESSAGE_READ].split("\n") if not _FRAME.match(line))
    return "\n".join(islice(filter(None, lines), _MESSAGE_LINES))


def gist_above_stack(body: str) -> str:
    """Return the gist of a JavaScript error, without whatever follows its stack."""
    return gist(re.split(r"\n +at \S", body, maxsplit=1)[0])


def failures(
    heading: str,
    text: str,
    until: str,
    name: Callable[[re.Match[str]], str] = itemgetter(1),
    message: Callable[[str], str] = gist,
    offset: int = 0,
) -> list[ParsedFailure]:
    """Read each of the `sections` as one failure. `offset` is where `text` starts in the whole output."""
    found = sections(heading, text, until)
    return [ParsedFailure(name(line), message(body), offset + line.start()) for line, body in found]


def diagnostic(line: re.Match[str], path: str, message: str, code: str | None = None) -> ParsedFailure:
    """Name a compiler's or linter's error by its file and code, or by its first words if it has no code."""
    code = phrase(message) if code is None else code
    return ParsedFailure(f"{short_path(path)}:{code}", message, line.start())


def tally(
    summaries: Iterable[re.Match[str]], pattern: str = r"(?P<n>\d+) (?P<word>[A-Za-z]+)"
) -> Counter[str]:
    """Add up counts such as "2 failed, 3 passed" over every run in the output, by the lower-cased word."""
    counts: Counter[str] = Counter()
    for summary in summaries:
        for found in re.finditer(pattern, summary[0]):
            counts[found["word"].lower()] += int(found["n"][:12])
    return counts


LABEL_FIRST = r"(?P<word>[A-Za-z]+)(?:: +|=)(?P<n>\d+)"
"""The pattern for `tally` when a tool writes "Failures: 2"."""


def out_of(total: int, findings: list[ParsedFailure], failed: int, skipped: int = 0) -> Reading:
    """Build the reading of a tool that counts the tests that ran, and not the ones that passed."""
    return Reading(findings, passed=max(0, total - failed - skipped), failed=failed, skipped=skipped)


def diagnostics(findings: list[ParsedFailure], *, lint: bool = False) -> Reading | None:
    """Build the reading of a compiler or a linter. `lint` says that its summary was seen."""
    if not findings and not lint:
        return None
    return Reading(findings, "build", failed=len(findings), clean=not findings, lint=lint)


def short_path(path: str) -> str:
    """Cut an absolute path to the part that is the same in every checkout."""
    path = path.strip().replace("\\", "/").removeprefix("file://").removeprefix("./")
    return portable_path(path) if re.match(r"/|[A-Za-z]:/", path) else path


def phrase(message: str) -> str:
    """Return the first words of a diagnostic, to stand in for an error code that it lacks."""
    return " ".join(re.split(r"[;(\[]", message, maxsplit=1)[0].split()[:8]).rstrip(":.") or message[:60]


# If two parsers read the same output, the earlier one gives the tool's name.
_MODULES = (
    "pytest unittest sympy doctest mypy ruff pyright "
    "jest vitest mocha node jasmine karma ava playwright bun deno tsc eslint "
    "cargo go gtest ctest gcc javac maven gradle junit4 junit_platform "
    "rspec minitest phpunit dotnet swift exunit prove tap formatters"
)
_TOOL_NAMES = {"node": "node --test", "junit_platform": "junit platform"}
# The table comes last, because the parsers import the functions above.
PARSERS: dict[str, Parser] = {
    _TOOL_NAMES.get(name, name): import_module(f"{__name__}.{name}") for name in _MODULES.split()
}
