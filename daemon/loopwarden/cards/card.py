"""What a Loop Card says. docs/loop-cards.md describes each key for users."""

import re
import shlex
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from loopwarden.model.events import Gate, OnStall
from loopwarden.settings.schedules import Timetable, TimingSettings
from loopwarden.settings.section import Duration, Section

Archetype = Literal["convergence", "burn-down", "discovery", "pipeline", "watch"]
TriggerKind = Literal["manual", "interval", "schedule", "event", "self-paced"]
EVENT_BASE = "event"


def _said(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("it is empty, or not text")
    return text


def _named(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", text):
        raise ValueError(
            f"{text!r} is not a name; use up to 64 letters, digits, `-`, `_` or `.`, and no space"
        )
    return text


Name = Annotated[str, AfterValidator(_named)]
Text = Annotated[str, AfterValidator(_said)]
Texts = Annotated[
    tuple[Text, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]
Words = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: shlex.split(given) if isinstance(given, str) else given),
    Field(min_length=1),
]
Number = Annotated[int, Field(ge=1, le=10**6, strict=True)]


class Exit(Section):
    check: Text | None = None
    known: Texts = ()
    score: Text | None = None
    threshold: float | None = Field(None, allow_inf_nan=False)
    lower_is_better: bool = False
    quiet_rounds: Number | None = None


class IterationSection(Section):
    unit: Text
    agent: Words
    prompt: str = ""
    check: Text | None = None
    needs_change: bool = False
    lanes: int = Field(1, ge=1, le=16, strict=True)
    agent_timeout: Duration = 1800
    check_timeout: Duration = 600
    backoff: Duration = 60


class CardStage(Section):
    name: Name
    prompt: Text
    check: Text
    agent: Words | None = None


class VerificationSection(Section):
    commands: Texts = ()
    max_diff_lines: Number | None = None
    forbidden: Texts = ()
    may_drop_tests: bool = False
    may_rewrite_tests: bool = False
    judge: Text | None = None
    rubric: str = ""
    person: bool = False


class StateSection(Section):
    file: Text | None = None
    items: Texts = ()
    items_from: Text | None = None
    findings_of: Text | None = None
    pilot_over: Number = 10


class Stop(Section):
    max: Number
    on_stall: OnStall = "stop"
    on_success: Text | None = None
    on_fail: Text | None = None


class CardBudget(Section):
    minutes: float | None = Field(None, gt=0, le=10**7)
    tokens: int | None = Field(None, ge=1, le=2**53)
    cost: float | None = Field(None, gt=0, le=10**9)


class Gates(Section):
    allow: tuple[Gate, ...] = ()


class Trigger(Section):
    kind: TriggerKind = "manual"
    every: Duration | None = None
    cron: str | None = None
    timezone: str | None = None
    on: Literal["red-check", "review", "file"] | None = None
    loops: Texts = ()
    branches: Texts = ()
    paths: Texts = ()
    fallback: Duration = 20 * 60

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        required, optional = _TRIGGER_KEYS[self.kind]
        if self.kind == "event" and self.on == "file":
            required, optional = ("on", "paths"), ()
        if missing := [key for key in required if not getattr(self, key)]:
            raise ValueError(f"this `{self.kind}` trigger needs `{missing[0]}`")
        if extra := sorted(self.model_fields_set - {"kind", *required, *optional}):
            raise ValueError(f"`{extra[0]}` has no meaning for this trigger, whose `kind` is {self.kind}")
        return self

    def timetable(self) -> Timetable | None:
        if self.kind not in ("interval", "schedule"):
            return None
        return TimingSettings(cron=self.cron, every=self.every, timezone=self.timezone).timetable()


_TRIGGER_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "manual": ((), ()),
    "interval": (("every",), ()),
    "schedule": (("cron",), ("timezone",)),
    "event": (("on",), ("loops", "branches")),
    "self-paced": ((), ("fallback",)),
}


class Isolation(Section):
    mode: Literal["worktree", "in-place"] = "worktree"
    folder: Text = "."
    base: Text = "HEAD"
    setup: Texts = ()
    copies: Texts = ()


class Card(Section):
    name: Name
    version: Number
    archetype: Archetype
    goal: Text
    entry: Texts = ()
    exit: Exit = Exit()
    iteration: IterationSection
    stages: tuple[CardStage, ...] = ()
    verification: VerificationSection = VerificationSection()
    state: StateSection = StateSection()
    stop: Stop
    budget: CardBudget = CardBudget()
    gates: Gates = Gates()
    trigger: Trigger = Trigger()
    isolation: Isolation = Isolation()

    @property
    def has_list(self) -> bool:
        return self.archetype in ("burn-down", "pipeline")

    def stage_after(self, passed: int) -> CardStage | None:
        """The last one again for an item that is through them all and has come back."""
        return self.stages[min(passed, len(self.stages) - 1)] if self.stages else None

    def value(self, key: str) -> object:
        """By its dotted key."""
        table, _, name = key.partition(".")
        return getattr(getattr(self, table), name) if name else getattr(self, table)

    def sets(self, key: str) -> bool:
        table, _, name = key.partition(".")
        return name in getattr(self, table).model_fields_set if name else table in self.model_fields_set
