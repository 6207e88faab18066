"""The schema of a Loop Card. docs/loop-cards.md describes each key for users."""

import re
import shlex
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from loopwarden.model.events import Gate, OnStall
from loopwarden.settings import describe_error
from loopwarden.settings.schedules import Timetable, TimingSettings
from loopwarden.settings.section import Duration, Section

Archetype = Literal["convergence", "burn-down", "discovery", "pipeline", "watch"]
TriggerKind = Literal["manual", "interval", "schedule", "event", "self-paced"]
EVENT_BASE = "event"
"""The value of ``isolation.base`` that starts a run at the commit of the event that fired it."""

_SCORE = ("exit.score", "exit.threshold", "exit.lower_is_better")
_LIST = ("state.items", "state.items_from", "state.findings_of", "state.pilot_over", "iteration.lanes")
_QUIET = "exit.quiet_rounds"
_REQUIRED_KEY = {
    "convergence": "exit.check",
    "burn-down": "exit.check",
    "discovery": _QUIET,
    "pipeline": "stages",
    "watch": "iteration.check",
}
_UNUSED_KEYS = {
    "convergence": (*_LIST, _QUIET, "stages", "iteration.check"),
    "burn-down": (*_SCORE, _QUIET, "stages"),
    "discovery": (*_SCORE, *_LIST, "stages", "exit.check", "exit.known", "verification"),
    "pipeline": (*_SCORE, _QUIET, "iteration.check"),
    "watch": (*_LIST, "exit", "stages"),
}
_DEPENDS_ON = {
    "exit.threshold": "exit.score",
    "exit.lower_is_better": "exit.score",
    "verification.rubric": "verification.judge",
}
_COMMAND_KEYS = (
    "isolation.setup",
    "entry",
    "state.items_from",
    "iteration.check",
    "exit.check",
    "verification.commands",
    "verification.judge",
    "stop.on_success",
    "stop.on_fail",
)
_TRIGGER_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "manual": ((), ()),
    "interval": (("every",), ()),
    "schedule": (("cron",), ("timezone",)),
    "event": (("on",), ("loops", "branches")),
    "self-paced": ((), ("fallback",)),
}
"""The required and the optional keys of each kind of trigger."""


def _check_text(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("it is empty, or not text")
    return text


def _check_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", text):
        advice = "use up to 64 letters, digits, `-`, `_` or `.`, and no space"
        raise ValueError(f"{text!r} is not a name; {advice}")
    return text


Name = Annotated[str, AfterValidator(_check_name)]
Text = Annotated[str, AfterValidator(_check_text)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(lambda each: [each] if isinstance(each, str) else each)]
Argv = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: shlex.split(given) if isinstance(given, str) else given),
    Field(min_length=1),
]
Number = Annotated[int, Field(ge=1, le=10**6, strict=True)]


class ExitSection(Section):
    check: Text | None = None
    known: Texts = ()
    score: Text | None = None
    threshold: float | None = Field(None, allow_inf_nan=False)
    lower_is_better: bool = False
    quiet_rounds: Number | None = None


class IterationSection(Section):
    unit: Text
    agent: Argv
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
    agent: Argv | None = None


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


class StopSection(Section):
    max: Number
    on_stall: OnStall = "stop"
    on_success: Text | None = None
    on_fail: Text | None = None


class BudgetSection(Section):
    minutes: float | None = Field(None, gt=0, le=10**7)
    tokens: int | None = Field(None, ge=1, le=2**53)
    cost: float | None = Field(None, gt=0, le=10**9)

    def amounts(self) -> list[str]:
        """The limits that are set, in words, such as "30 minutes"."""
        return [f"{str(amount).removesuffix('.0')} {name}" for name, amount in self if amount]


class GatesSection(Section):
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

    def describe(self) -> str:
        return f"on {' '.join([self.on, *self.paths])}" if self.on else str(self.timetable() or self.kind)


class IsolationSection(Section):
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
    exit: ExitSection = ExitSection()
    iteration: IterationSection
    stages: tuple[CardStage, ...] = ()
    verification: VerificationSection = VerificationSection()
    state: StateSection = StateSection()
    stop: StopSection
    budget: BudgetSection = BudgetSection()
    gates: GatesSection = GatesSection()
    trigger: Trigger = Trigger()
    isolation: IsolationSection = IsolationSection()

    @property
    def has_list(self) -> bool:
        return self.archetype in ("burn-down", "pipeline")

    def stage_after(self, passed: int) -> CardStage | None:
        """The next stage. An item that passed them all and was reopened repeats the last one."""
        return self.stages[min(passed, len(self.stages) - 1)] if self.stages else None

    def value(self, key: str) -> object:
        """The value of a dotted key, such as ``exit.check``."""
        table, _, name = key.partition(".")
        return getattr(getattr(self, table), name) if name else getattr(self, table)

    def sets(self, key: str) -> bool:
        table, _, name = key.partition(".")
        return name in getattr(self, table).model_fields_set if name else table in self.model_fields_set

    def commands(self) -> Iterator[tuple[str, str]]:
        """Every shell command in the card, as (key, command)."""
        for key in _COMMAND_KEYS:
            value = self.value(key)
            yield from ((key, str(each)) for each in (value if isinstance(value, tuple) else [value]) if each)
        yield from ((f"stages.{stage.name}.check", stage.check) for stage in self.stages)


def contradictions(card: Card) -> Iterator[str]:
    """Names each key that is missing for the archetype, has no effect, or conflicts with another."""
    kind = card.archetype
    if not card.value(_REQUIRED_KEY[kind]):
        yield f"{_REQUIRED_KEY[kind]}: a {kind} card needs it"
    yield from (f"{key}: a {kind} card has no use for it" for key in _UNUSED_KEYS[kind] if card.sets(key))
    for key, other in _DEPENDS_ON.items():
        if card.sets(key) and not card.value(other):
            yield f"{key}: it needs `{other}`"
    if card.iteration.lanes > 1 and card.isolation.mode == "in-place":
        yield "iteration.lanes: lanes need worktrees, and `isolation.mode` is in-place"
    if card.iteration.lanes > 1 and card.verification.person:
        yield "iteration.lanes: the verifier and the judge choose among lanes, not `verification.person`"
    on_a_commit = card.trigger.on in ("red-check", "review") and kind in ("convergence", "watch")
    if card.isolation.base == EVENT_BASE and not on_a_commit:
        yield "isolation.base: `event` is for a convergence or watch card that a red check or a review fires"
    if (card.exit.quiet_rounds or 0) > card.stop.max:
        yield f"{_QUIET}: it is more than `stop.max`, so the card could never end"
    try:
        card.trigger.timetable()
    except ValidationError as error:
        yield from (f"trigger: {describe_error(fault, TimingSettings)}" for fault in error.errors())
