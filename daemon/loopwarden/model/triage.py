"""What a check's output says, with the noise removed."""

import re
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

__all__ = ["STAGES", "Category", "Failed", "Pattern", "Stage", "Tampering", "Triage"]

Stage = Literal["setup", "build", "test"]
STAGES: tuple[Stage, ...] = ("setup", "build", "test")
Category = Literal["code", "infrastructure", "flaky", "unknown"]


class Failed(Struct):
    """One failing test or diagnostic. Its id holds no line number."""

    id: str
    message: str = ""


class SourcePlace(Struct, frozen=True):
    """A file as the tool spelt it, and a line in it."""

    path: str
    line: int | None = None


class LocatedFailure(Struct):
    """One failure as the tool wrote it. Diagnostics that share an id are apart here."""

    id: str
    message: str
    places: list[SourcePlace]
    """The places that the output names for it, the likeliest first."""


class Triage(Struct, kw_only=True):
    result: Literal["pass", "fail", "unknown"] = "unknown"
    tool: str | None = None
    stage: Stage | None = None
    failures: list[Failed] = []
    passed: int | None = None
    failed: int | None = None
    """Can exceed the number of ids: diagnostics of one kind in one file share an id."""
    skipped: int | None = None
    deselected: int | None = None
    fingerprint: str | None = None
    """Equal for the same failure under different noise; different when a value changed."""
    category: Category = "unknown"
    excerpt: str = ""
    truncated: bool = False
    """The output was too large to be read whole."""
    flaky: list[str] = []
    """Tests that failed, and passed when the tool ran them again."""
    refused: str | None = None
    """Why a report was not read at all: it is unsafe or too large."""
    cut_short: bool = False
    """The run ended early, or its list of failures was cut, so more may fail than is shown."""
    located: list[LocatedFailure] | UnsetType = UNSET
    """Is set only if ``triage`` was asked to locate the failures. It is never stored or compared."""


class Pattern(Struct, frozen=True, kw_only=True):
    """A user's own description of a tool. Each expression is searched for in one line at a time."""

    name: str
    failure: re.Pattern[str] | None = None
    """A line that reports a failure; its groups `id` and `message` are used where it has them."""
    success: re.Pattern[str] | None = None
    noise: re.Pattern[str] | None = None
    stage: Stage = "test"
    category: Literal["code", "infrastructure", "flaky"] = "code"


class Tampering(Struct):
    """One way in which a change weakens a check."""

    path: str
    kind: Literal["deleted", "skipped", "loosened", "swallowed", "unwrapped", "sleep", "configuration"]
    line: str
    test: str | None = None
