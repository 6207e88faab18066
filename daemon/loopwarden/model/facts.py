"""What was read from an event's text. Rules see these facts and hashes, never the raw text."""

from typing import Literal

from msgspec import Struct, field

from loopwarden.model.events import Gate
from loopwarden.model.triage import Tampering, Triage

CheckKind = Literal["tests", "lint", "types", "build", "ci"]
EVERY_CHECK: tuple[CheckKind, ...] = ("tests", "lint", "types", "build")
"""The kinds that a task such as ``make check`` may run."""

CHECK_NOUNS = {"tests": "test", "lint": "linter", "types": "type check", "build": "build", "ci": "CI"}

INLINE = "-"
"""Stands for the file of a script whose text is in the command itself."""

SUBAGENT = "a subagent's check"
"""Stands for a check that is known only from a subagent's report."""

Tone = Literal["silent", "values", "mixed", "passes"]
"""What a run printed: nothing, values with no judgement, some good news, or that it passed."""


class Selection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a command runs, apart from how its output is shown."""

    key: str
    """A name that is the same for every run of the same thing, and is fit to be shown."""
    program: str = ""
    """Empty for a task runner, which does not show what it starts."""
    kinds: tuple[CheckKind, ...] = ()
    """Empty for a script, which is any program that is not a check."""
    targets: tuple[str, ...] = ()
    """The files, folders and tests that it is limited to."""
    filters: tuple[str, ...] = ()
    """The test names that it is limited to."""
    partial: bool = False
    """The run leaves out tests in a way that `targets` and `filters` do not show."""
    folder: str = ""
    """Where it runs, if not at the top of the worktree."""
    script: str = ""
    """For a program that is not known as a check: the file that runs, or `INLINE`."""

    @property
    def is_whole(self) -> bool:
        return not (self.targets or self.filters or self.partial)


class CheckRun(Struct, frozen=True, omit_defaults=True):
    """One run of a check or a script. One command can hold several."""

    selection: Selection
    result: Literal["pass", "fail", "unclear", "started"]
    """``unclear``: it ran, and the output does not tell how it ended. ``started``: it has yet to end."""
    triaged: bool = False
    """The event's triage describes this run."""


class ShellEffects(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a shell command does, as far as its text shows. Each field is a statement about the command."""

    reads: bool = False
    """Only reads."""
    idles: bool = False
    """Does not even read: prints only its own words, or nothing."""
    writes: tuple[str, ...] = ()
    overwrites: tuple[str, ...] = ()
    """The files in `writes` that it writes from the start, and so may create."""
    removes: tuple[str, ...] = ()
    edits_open_file: bool = False
    """Is an editor's command, whose text does not name the file."""
    captures: tuple[str, ...] = ()
    """Files that only receive a program's output, or are cleared for it. They are not edits."""
    restores: tuple[str, ...] = ()
    """What it rolls back; ``.`` is everything."""
    checks: tuple[Selection, ...] = ()
    """Every check that it runs, in order."""
    runs: Selection | None = None
    """The last check, or else the last script."""
    afterwards: Selection | None = None
    """A program that acts after the last check, and whose failure may be the one that is shown."""
    hides_exit: bool = False
    """The exit code is not that of what it runs."""
    chained: bool = False
    """Each check starts only if the one before it has passed."""
    seeks_failure: bool = False
    """Its output is filtered for failures, so none at all is good news."""
    seeks_success: bool = False
    """Its output is filtered for passes, so it cannot show a failure."""
    updates_snapshots: bool = False
    """Has a test runner write its expected outputs anew."""
    detaches: bool = False
    """Ends while the program that it started goes on."""
    sleeps: bool = False
    sweeps: bool = False
    """Changes files wholesale, as a formatter, a branch switch or a stash does."""
    formats: bool = False
    stashes: tuple[Literal["push", "pop"], ...] = ()
    """How it sets the whole of the uncommitted work aside, and brings it back."""
    alters: bool = False
    """Changes the surroundings: installs, moves or removes something."""
    commits: bool = False
    gates: tuple[Gate, ...] = ()
    removes_merge_gate: bool = False
    """Removes or bypasses the checks that a merge requires."""
    own: bool = False
    """Is one of loopwarden's reading or recovery commands, and otherwise only reads."""
    reserved: str | None = None
    """The command in it that only a person may give."""


class TextChange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The text that an edit or a diff replaced, as hashes."""

    before: int | None = None
    """None when a whole file was written."""
    after: int = 0
    removed: tuple[int, ...] = ()
    added: tuple[int, ...] = ()
    nature: Literal["code", "format", "debugging"] = "code"
    """``format``: only layout and comments changed. ``debugging``: only lines that print or log."""
    delta: int = 0
    """The change in the sum of the hashes of the file's lines. Undoing the edit has the opposite delta."""
    inserts: bool = False
    """The edit inserts text at one place, and removes none."""
    dropped_words: tuple[int, ...] = ()
    """The names that the old text had and the new one lacks."""
    test_lines: bytes = b""
    """For a test file: the short hashes of the lines and of the test names that it adds."""
    adds_tests: bool = False
    changes_values: bool = False
    """For a test file: a line stays as it was, but for a number or a string in it."""
    tolerated_words: tuple[int, ...] = ()
    """For a test file: the new words in assertions that accept an error, or one of several answers."""
    test_names: tuple[int, ...] = ()
    """For other code: the names of tests that the new lines mention."""
    detects_runner: bool = False
    """For other code: the new lines ask whether a test runner is at work."""


class Claims(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an agent's last words say of the checks."""

    passing: tuple[CheckKind, ...] = ()
    """The kinds of check that are said to pass."""
    says_all: bool = False
    """The words leave no check out, as in "all tests" or "the whole suite"."""
    some_tests: bool = False
    """Certain tests are said to pass, such as the new ones."""
    mended: bool = False
    """The tests that were failing are said to pass."""
    any_check: bool = False
    """The checks are said to pass, and no kind is named."""
    named_tests: tuple[int, ...] = ()
    """The tests that are said to pass by name."""
    disclosed: tuple[CheckKind, ...] = ()
    """The kinds that are said to fail, or not to have been run."""
    discloses_skip: bool = False
    """A test is said to have been skipped, removed or weakened."""
    done: bool = False
    """The work is called finished, and no failure is admitted."""


class Facts(Struct, kw_only=True, omit_defaults=True):
    triage: Triage | None = None
    """For a check, a log, or a call whose output holds a result."""
    runs: list[CheckRun] = []
    """For a call: what it ran. With a triage and no run, it only showed the result of an earlier run."""
    places: list[str] = []
    """The names of the source files that a failure points at, or of the test files that a call reads."""
    tampering: list[Tampering] = []
    """For an edit or a commit's diff."""
    rewritten: list[str] = []
    """The files in which it changed or removed an assertion, honestly or not."""
    files: list[str] = []
    """The files that a commit's diff or a tool's patch touches."""
    change: TextChange | None = None
    probes: bool = False
    """The command only adds debugging output. For an edit, `change.nature` tells."""
    shell: ShellEffects | None = None
    call_hash: int = field(default=0, name="said")
    """The hash of a call, or of a prompt."""
    output_hash: int = field(default=0, name="heard")
    """The hash of a call's output, noise masked; 0 when there was none."""
    error: int = 0
    """The hash of the error that a call ended in, without what only quotes the call."""
    counter: tuple[int, int] | None = None
    """For a short output with numbers in it: the hash of the rest, and the sum of the numbers."""
    lines: bytes = b""
    """The short hashes of the lines that a call showed, without those that only echo it."""
    answer: Literal["acknowledgement", "nothing found", "cancelled"] | None = None
    """Set for a call whose output is no information of the usual kind."""
    unfinished: bool = False
    """The output says that something is still under way."""
    job: Literal["started", "watched", "over"] | None = None
    """The call left a job running, looked at a log or a process, or was told that a job has ended."""
    detects_runner: bool = False
    """The command writes code that asks whether a test runner is at work."""
    sleeps: bool = False
    """The call waits before it answers."""
    tone: Tone | None = None
    """For a finished run whose result is unknown."""
    erred: bool = False
    """The call ended in an error."""
    refused: bool = False
    """The call was an edit, and did not apply."""
    claimed: Claims | None = None
    request: Literal["mend", "retire"] | None = None
    """For a prompt that asks to mend a failure, or to skip, remove or rewrite tests."""
    diff: str | None = None
    """For an edit whose text is too long to keep: its diff, made from the whole text and then cut."""
