"""The counters of a loop that is observed or declared. Every list and table in them is bounded."""

from msgspec import Struct, field

from loopwarden.model.checks import Measure as Measure  # Release 0.1.0 had it here.
from loopwarden.model.finding import Finding


class EditMeter(Struct, frozen=True, array_like=True):
    """A file's edits, and the limits that the `edits` rule holds them to."""

    count: int
    warn: int
    stop: int
    any_kind: bool = False
    """The count is of all edits, and not only of the retries."""
    off: bool = False
    """The settings turn the rule off for this file."""


class FileWork(Struct, kw_only=True, omit_defaults=True):
    """What an episode did to one file."""

    saves: int = 0
    """All edits, whether counted or not."""
    misses: int = 0
    """The edits that did not apply."""
    advances: int = 0
    """The counted edits that met a new failure with a change in a new place."""
    setbacks: int = 0
    """The episode's `setbacks` at the last edit."""
    written: list[int] = []
    """Hashes of the lines that the episode wrote."""
    contents: list[int] = []
    """Hashes of the contents that it had, oldest first."""
    returns: int = 0
    iteration: int = 0
    """The loop's `iterations` at the last edit."""
    last_call: int = 0
    stopped: bool = False
    reworded: bool = False
    """The episode changed what the program has always printed."""
    meter: EditMeter | None = None
    """As of the last edit, or of the edit that brought the verdict on this file."""


class Sighting(Struct, array_like=True):
    count: int
    changes: int
    """The loop's `changes` when it was last counted."""


class ActorCalls(Struct, kw_only=True, omit_defaults=True):
    """One actor's calls since the last change."""

    repeats: dict[int, int] = {}
    """How often each of its latest calls gave one result, by the hash of both."""
    counter: tuple[int, int, int] | None = None
    """For the last call: its hash without numbers, the sum of those numbers, and its key in `repeats`."""
    idle: int = 0
    """Calls in a row that showed nothing new."""
    turns: list[int] = []
    """Hashes of the model's latest turns that have been counted."""
    error: int = 0
    errors: int = 0
    misses: int = 0
    """Edits that did not apply."""
    last: float = 0.0
    slept: bool = False


class Poll(Struct, kw_only=True, omit_defaults=True):
    since: float
    last: float
    results: list[int] = []
    other_calls: int = field(default=0, name="asides")
    """Other calls since the last poll."""


class Episode(Struct, kw_only=True, omit_defaults=True):
    """The counters that progress and recovery both start again."""

    started: float = 0.0
    edits: dict[str, int] = {}
    """Counted edits, by path."""
    files: dict[str, FileWork] = {}
    setbacks: int = 0
    """How often something failed."""
    sightings: dict[str, Sighting] = {}
    """By the failure's fingerprint."""
    failure_repeated: bool = field(default=False, name="unmoved")
    """The last failure was one that had been seen before."""
    failure_returns: int = field(default=0, name="swings")
    """How often an earlier failure came back."""
    callers: dict[str, ActorCalls] = {}
    poll: Poll | None = None
    repeated: list[int] = []
    """Hashes of the calls that a stop denies."""
    denials: int = 0
    false_claims: int = 0
    rejected_turns: int = 0
    plans: list[int] = []
    idle_turns: int = 0
    """Turns in a row that answered a script's repeated prompt with no call."""
    warned: dict[str, int] = {}
    """The rules that have warned, each with the hash of the model's turn in which it did."""
    denied_turn: int = 0
    """The hash of the model's last turn that was stopped or denied."""
    quiet: list[tuple[str | None, str | None]] = []
    """The rules that a person called wrong, each with its subject."""


class LoggedAttempt(Struct, array_like=True):
    approach: list[int]
    learning: list[int]
    """Both hold the hashes of their words."""
    failed: bool
    label: str


class StallCounters(Struct, kw_only=True, omit_defaults=True):
    """The counters that outlast a recovery: only progress or a person starts them again."""

    recoveries: int = 0
    seconds: float = 0.0
    """Active time while a check failed."""
    attempts: list[LoggedAttempt] = []


class Save(Struct, kw_only=True, omit_defaults=True):
    """A recent save, kept in order to recognise it when a second source reports it."""

    path: str
    digest: int | None = None
    time: float
    sources: list[str]
    counted: bool = False
    text_unknown: bool = field(default=False, name="blind")


class RunningCall(Struct, kw_only=True, omit_defaults=True):
    """An agent's call that may be changing files now."""

    actor: int
    until: float
    call_hash: int = field(default=0, name="said")
    path: str | None = None
    """None for a command, which can change any file."""
    incidental: bool = False
    """The call's changes are a side effect, not an attempt."""


class Activity(Struct, kw_only=True, omit_defaults=True):
    """What is known of the work across episodes."""

    last: float = 0.0
    hooked: float = 0.0
    """When an agent's hooks were last heard from."""
    ran: float = 0.0
    """When a command or a check was last seen."""
    changes: int = 0
    """How many attempts there have been."""
    job_started: float = 0.0
    """When a job was last left running, unless it has been seen to end."""
    subagents: bool = False
    """A subagent's own calls have been seen."""
    session: int = 0
    """The hash of the hooked session that worked here last, before any escalation."""
    blocker: str | None = None
    """The key of the check whose true pass lifts the stop or escalation."""
    pending: dict[str, float] = {}
    """Since when each unfinished check has been pending."""
    outages: int = 0
    outage_of: str = ""
    """The check that had those outages."""
    red_runs: int = 0
    """A schedule's failures in a row."""
    saves: list[Save] = []
    calls: list[RunningCall] = []
    prompts: list[int] = []
    prompt_repeated: bool = False
    """The last prompt came from a script, and had come before."""
    reasons: list[int] = []
    stall: StallCounters = field(default_factory=StallCounters)


class PastFailure(Struct, array_like=True):
    check: int
    """The hash of the check's name."""
    fingerprint: str
    is_baseline: bool = False


class IterationHistory(Struct, kw_only=True, omit_defaults=True):
    """How far a declared loop has come under its contract."""

    opened: float = 0.0
    used: int = 0
    """How many iterations are used."""
    named: int | None = None
    """The last `iteration` that a check named."""
    tokens: int = 0
    cost: float = 0.0
    changed: bool = False
    touched: list[int] = []
    """Hashes of the files changed since the last iteration."""
    judged: list[int] = []
    """Hashes of the checks that have reported since the last change."""
    files_touched: list[int] = field(default_factory=list, name="radius")
    """How many files the latest failing iterations touched."""
    failures: list[PastFailure] = field(default_factory=list, name="past_failures")
    """The failures since the last progress, oldest first."""
    idle_iteration: bool = False
    """The present iteration changed nothing."""
    idle: int = 0
    blocked: int = 0
    before_gate: Finding | None = None
    """The standing that a closed gate replaced. Approving the gate brings it back."""
