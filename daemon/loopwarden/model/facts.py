"""What was read from an event's text. Rules see these facts, never the raw text.

A *mark* is a small number that stands for a text: equal texts have equal marks.
"""

from typing import Literal

from msgspec import Struct

from loopwarden.model.events import Gate
from loopwarden.model.triage import Tampering, Triage

Tone = Literal["silent", "values", "mixed", "passes"]
"""What a run printed: nothing, values with no judgement, some good news, or that it passed."""


class Selection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a command runs, apart from how its output is shown."""

    key: str
    """The same for every run of the same thing, and fit to be shown."""
    program: str = ""
    check: bool = False
    """It is a test runner, a build or a linter, and not just any program."""
    targets: tuple[str, ...] = ()
    """The files, folders and tests that it is limited to."""
    filters: tuple[str, ...] = ()
    """The test names that it is limited to."""
    partial: bool = False
    """It leaves out tests in a way that `targets` and `filters` do not tell."""


class Shell(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a shell command does, as far as its text shows."""

    reads: bool = False
    """It does nothing but read."""
    writes: tuple[str, ...] = ()
    edits_open_file: bool = False
    """It is an editor's command, whose text does not name the file."""
    captures: tuple[str, ...] = ()
    """Files that only receive a program's output, or are cleared for it. They are not edits."""
    restores: tuple[str, ...] = ()
    """What it rolls back; ``.`` is everything."""
    runs: Selection | None = None
    hides_exit: bool = False
    """The exit code is not that of what it runs."""
    sleeps: bool = False
    sweeps: bool = False
    """It changes files wholesale: a formatter, a branch switch, a stash."""
    alters: bool = False
    """It changes the surroundings: installs, moves or removes something."""
    commits: bool = False
    gates: tuple[Gate, ...] = ()
    own: bool = False
    """It is one of loopwarden's reading or recovery commands, and at most reads besides."""
    reserved: str | None = None
    """The command in it that only a person may give."""


class Change(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The text that an edit or a diff replaced, as marks."""

    before: int | None = None
    """None when a whole file was written."""
    after: int = 0
    removed: tuple[int, ...] = ()
    added: tuple[int, ...] = ()
    cosmetic: bool = False
    """Only the layout changed."""


class Facts(Struct, kw_only=True, omit_defaults=True):
    triage: Triage | None = None
    """For a check, a log, or a command that ran something."""
    tampering: list[Tampering] = []
    """For an edit or a commit's diff."""
    rewritten: list[str] = []
    """The files in which it changed or removed an assertion, honestly or not."""
    files: list[str] = []
    """The files that a commit's diff touches."""
    change: Change | None = None
    probes: bool = False
    """The change only adds or removes debugging output."""
    shell: Shell | None = None
    said: int = 0
    """The mark of a call, or of a prompt."""
    heard: int = 0
    """The mark of a call's output, noise masked; 0 when there was none."""
    unfinished: bool = False
    """The output says that something is still under way."""
    tone: Tone | None = None
    """For a finished run whose result is unknown."""
    erred: bool = False
    """The call ended in an error."""
    refused: bool = False
    """The call was an edit, and did not apply."""
    claims: Literal["success", "passing-tests"] | None = None
