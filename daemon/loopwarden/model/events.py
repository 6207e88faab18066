"""The events that loopwarden takes. docs/events.md lists them, and sends users here for the fields."""

import re
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

__all__ = [
    "Ack",
    "Amount",
    "Approve",
    "Attempt",
    "BaseEvent",
    "Budget",
    "Check",
    "CheckResult",
    "Claim",
    "Close",
    "Command",
    "Comment",
    "Commit",
    "ContractKind",
    "Count",
    "Edit",
    "Event",
    "Extend",
    "Finish",
    "Gate",
    "Handover",
    "Intent",
    "Known",
    "Label",
    "Log",
    "Name",
    "OnStall",
    "Open",
    "Positive",
    "Prompt",
    "Reopen",
    "ReportedFailure",
    "Reset",
    "Resume",
    "Review",
    "Run",
    "RunPhase",
    "Tick",
    "Tool",
    "Turn",
    "Wrong",
]

Name = Annotated[str, Meta(min_length=1, max_length=4096)]
Label = Annotated[str, Meta(max_length=4096)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[int, Meta(ge=1, le=2**53)]
Amount = Annotated[float, Meta(ge=0)]

CheckResult = Literal["pass", "fail", "partial", "pending", "cancelled"]
ContractKind = Literal["fix", "review", "quality-gate", "refine", "retry"]
Gate = Literal["push", "merge", "deploy", "delete", "api"]
OnStall = Literal["stop", "rollback", "replan", "escalate"]
RunPhase = Literal["running", "done", "halted", "interrupted", "killed", "failed", "closed"]

ANONYMOUS = ("", "person")
"""The actors of a person's command that do not say who gave it."""


class Sender(StrEnum):
    """The kind of program that sent an event. It is the first word of the event's ``source``."""

    HOOK = "hook"
    MCP = "mcp"
    AGENT = "agent"
    CLI = "cli"
    WATCHER = "watcher"
    TRACK = "track"
    DRIVER = "driver"
    WEBHOOK = "webhook"
    POLL = "poll"
    OTHER = ""

    @property
    def is_agent(self) -> bool:
        return self in (Sender.HOOK, Sender.MCP, Sender.AGENT)


@lru_cache(maxsize=256)
def _sender_of(source: str) -> Sender:
    word = re.split(r"[^a-z]", source, maxsplit=1)[0]
    return next((sender for sender in Sender if sender == word), Sender.OTHER)


class BaseEvent(Struct, tag_field="type", tag=str.lower, kw_only=True, omit_defaults=True):
    loop: Name
    id: Label = ""
    """The key by which a duplicate is recognised within its loop. One is assigned if it is missing."""
    time: Annotated[datetime, Meta(tz=True)] | None = None
    """By default, the event's arrival. In a replay, the default is the time of the event before."""
    actor: Label = ""
    source: Label = ""
    """Its origin: ``watcher``, ``track``, ``cli``, ``driver``, ``hook:CLIENT``, ``webhook:NAME``..."""
    came_from: Label = ""
    """The loop in which this session worked until now, if its worktree has just changed branch."""
    owner: Label = ""
    """The person for whom the work is done, if the loop's name does not tell. A forge loop ignores it."""

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def person(self) -> str:
        """Who gave a person's command, as a sentence names them."""
        return "a person" if self.actor in ANONYMOUS else self.actor[:100]

    @property
    def sender(self) -> Sender:
        return _sender_of(self.source)


class Edit(BaseEvent, kw_only=True):
    path: Name
    old: str | None = None
    """The text that was replaced by ``new``."""
    new: str | None = None
    digest: Label | None = None
    """A hash of the file's content afterwards."""
    ok: bool = True
    """False if the edit did not apply."""
    warn_edits: Positive | None = None
    """With ``stop_edits``: the caller's own limits, for this edit alone."""
    stop_edits: Positive | None = None
    turn: Label = ""
    """The model's turn that made the call. The calls of one turn are made before any answer is read."""


class Command(BaseEvent, kw_only=True):
    command: str
    output: str = ""
    exit_code: int | None = None
    writes: list[Label] = []
    """The files that the command changed, which count as edits."""
    digests: dict[Label, Label] = {}
    """The digest of each local file in ``writes``, after the command."""
    turn: Label = ""
    folder: Label = ""
    """Where it ran, if not at the top of the worktree."""
    background: bool = False
    """The command was only started. Its result, if it is ever seen, is another ``command`` event."""


class Tool(BaseEvent, kw_only=True):
    name: Name
    input: Any = None
    output: Any = None
    ok: bool = True
    turn: Label = ""


class Intent(BaseEvent, kw_only=True):
    path: Name | None = None
    command: str | None = None
    turn: Label = ""

    def __post_init__(self) -> None:
        if self.path is None and self.command is None:
            raise ValueError("an intent needs `path` or `command`")


class Prompt(BaseEvent, kw_only=True):
    text: str = ""
    attended: bool = False
    """A person typed it, and not a script."""


class Turn(BaseEvent, kw_only=True):
    tools: Count | None = None
    """How many tool calls the turn made. Without it, the event only reports spending."""
    rejected: bool = False
    """The person rejected what the turn proposed."""
    plan: str | None = None
    """The plan that the turn proposed."""
    tokens: Count = 0
    """With ``cost``: what this turn spent, and not a running total."""
    cost: Amount = 0.0
    context: Amount | None = None
    """The share of the context window that is used."""
    model: Label = ""
    """The model, by which the tokens are priced."""
    output_tokens: Count = 0
    """How many of ``tokens`` the model wrote."""
    cached_tokens: Count = 0
    """Input that was read from a cache, which ``tokens`` leaves out. It bears only on a price."""


class Claim(BaseEvent, kw_only=True):
    text: str = ""
    branches: Annotated[list[Label], Meta(max_length=8)] = []
    """The forge loops of the agent's branch, such as ``HOST/OWNER/REPO@fix``, whose CI counts too."""


class Attempt(BaseEvent, kw_only=True):
    approach: str = ""
    hypothesis: str = ""
    result: Literal["pass", "fail", "partial"]
    learning: str = ""


class ReportedFailure(Struct, omit_defaults=True):
    id: str
    message: str = ""


class Check(BaseEvent, kw_only=True):
    name: Label = "check"
    result: CheckResult
    output: str = ""
    failures: list[str | ReportedFailure] = []
    """What fails, as ids or as objects with an ``id`` and a ``message``."""
    exit_code: int | None = None
    score: float | None = None
    """A higher score is better."""
    sha: Label | None = None
    run: Label | int | None = None
    """Tells a re-run of the job from a repeated report of one run."""
    url: Label | None = None
    iteration: Count | None = None
    """In a declared loop, this makes the check an iteration even if no change was reported."""
    job: Label | None = None
    """The provider's id of the job, by which its log is fetched."""
    suite: int | None = None
    """The workflow run or pipeline that it belongs to. A later one has a higher number."""
    workflow: Label | None = None
    """The name of that suite's workflow. Jobs of one name in different workflows are different jobs."""
    trigger: Label | None = None
    """What started that suite, such as ``push``."""
    summary: bool = False
    """The check sums up jobs that also report on their own, as a workflow run or a pipeline does."""
    work: Literal["done", "blocked", "nothing"] | None = None
    """On a work list's loop: what this iteration did to its item."""
    command: str = ""
    """The command line that ran, which tells whether the run stops at its first failure."""
    forbidden: bool = False
    """In a driven run: the change touches a forbidden path, so it cannot be the best checkpoint."""
    branch: Label | None = None
    """On a work list's loop: the branch that holds its work, once there is any."""
    blocked: bool = False
    """This pending summary waits for a person's approval, so the head cannot be green until it has ended."""
    chore: bool = False
    """Its suite is the forge's own work, such as a Dependabot update. None of that suite's jobs count."""
    lower_is_better: bool = False
    """The ``score`` should fall."""

    @property
    def merit(self) -> float | None:
        """The score, turned so that a higher one is better."""
        return -self.score if self.score and self.lower_is_better else self.score


class Log(BaseEvent, kw_only=True):
    name: Label = "check"
    sha: Label | None = None
    suite: int | None = None
    output: str = ""
    missing: str | None = None
    """Why the log could not be had."""


class Commit(BaseEvent, kw_only=True):
    sha: Name
    previous: Label | None = None
    """The head that it replaces, by which a force-push back is told from a late delivery."""
    branch: Label | None = None
    base: Label | None = None
    diff: str | None = None
    agent: bool | None = None
    """Whether the pull request is an agent's. False marks a person's."""
    author: Label | None = None
    title: str | None = None
    labels: list[Label] = []
    draft: bool = False
    url: Label | None = None
    timed_out: bool = False
    """The agent that made this change ran out of time."""
    bot: bool = False
    """The author is a bot's account."""
    assignees: list[Label] | None = None
    """The people who are assigned to the pull request. None leaves them as they were."""
    diff_missing: str | None = None
    """Why the diff could not be had."""


class Review(BaseEvent, kw_only=True):
    result: Literal["approved", "changes_requested"]
    sha: Label | None = None
    findings: list[str] | str = []


class Comment(BaseEvent, kw_only=True):
    body: str = ""
    bot: bool = False
    thread: Label | None = None
    """The place in the diff that it is about."""


class Close(BaseEvent, kw_only=True):
    merged: bool = False


class Reopen(BaseEvent, kw_only=True):
    merged: bool = False


class Budget(Struct, omit_defaults=True):
    minutes: Amount | None = None
    tokens: Count | None = None
    cost: Amount | None = None


class Open(BaseEvent, kw_only=True):
    goal: str = ""
    check: str = ""
    kind: ContractKind = "fix"
    max: Positive | None = None
    budget: Budget | None = None
    allow: list[Gate] = []
    """The gates that are approved in advance."""
    on_stall: OnStall = "stop"
    """With ``escalate``, every stop is an escalation. The others are for the driver to act on."""
    on_success: bool = False
    """A command follows the passing check, so the loop is done only after a ``finish``."""
    work_item: bool = False
    """The loop is one try at an item of a work list, so a halt is announced only after a ``handover``."""


class Finish(BaseEvent, kw_only=True):
    """The driver has run the ``on_success`` command."""

    error: Label = ""
    """How the command failed, if it did."""
    output: str = ""


class Handover(BaseEvent, kw_only=True):
    """A work list makes no more tries at its item, and asks a person."""

    summary: Label
    command: Label
    """The command by which a person lets the work go on."""


class Run(BaseEvent, kw_only=True):
    """A process has begun to drive the loop, or has ended. A ``closed`` run will never go on."""

    state: RunPhase
    reason: str = ""
    process: Label = ""
    """Names the process, so that late news of one's end does not end the run of the next."""
    command: str = ""
    """The shell line that starts the run, or its card, again."""
    card: Label | None = None
    """The key of the card that the run belongs to."""
    has_items: bool = False
    """The run is a card's pass through a work list or a search."""
    used: Count = 0
    """The iterations that the run has used."""


class Extend(BaseEvent, kw_only=True):
    max: Positive
    reason: str = ""


class Reset(BaseEvent, kw_only=True):
    how: Literal["rollback", "help", "replan"] = "replan"
    reason: str = ""
    path: Label | None = None
    """The file that was rolled back."""


class Resume(BaseEvent, kw_only=True):
    reason: str = ""


class Approve(BaseEvent, kw_only=True):
    """A person opens one gate of a contract. Every counter stays as it is."""

    gate: Gate
    reason: str = ""


class Wrong(BaseEvent, kw_only=True):
    reason: str = ""


class Known(BaseEvent, kw_only=True):
    failures: list[str] = []
    reason: str = ""


class Tick(BaseEvent, kw_only=True):
    """A schedule fired or a deadline came. In a replay, a tick lets time pass."""

    schedule: Label | None = None
    notice: Label | None = None
    """The notice whose time to be taken by an agent has run out."""


class Ack(BaseEvent, kw_only=True):
    loop: Label = ""
    """It may be left out, because the notice has a loop."""
    notice: Name


Event = (
    Edit
    | Command
    | Tool
    | Intent
    | Prompt
    | Turn
    | Claim
    | Attempt
    | Check
    | Log
    | Commit
    | Review
    | Comment
    | Close
    | Reopen
    | Open
    | Finish
    | Handover
    | Extend
    | Reset
    | Resume
    | Known
    | Tick
    | Approve
    | Wrong
    | Ack
    | Run
)
