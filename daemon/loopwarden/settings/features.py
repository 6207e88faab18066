"""The tables that each tune one feature: watches, triage, notifications, escalation and agents."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, SecretStr, field_validator, model_validator

from loopwarden.model.report import ProblemClass
from loopwarden.model.spend import Price
from loopwarden.model.triage import Pattern, Stage
from loopwarden.settings.section import Duration, PartName, PathSetting, Section, ShellLine
from loopwarden.settings.sinks import check_web_address


class WatchSettings(Section):
    path: PathSetting
    """A git worktree or a plain folder."""
    check: str | None = Field(None, min_length=1)
    """A shell command to run when edits settle."""
    settle: Duration = 1.0
    """How long files must stay unchanged before the check runs."""
    timeout: Duration = 600.0
    """How long the check may take."""
    ignore: list[str] = []
    """Patterns to leave out, besides those in `.gitignore`."""
    poll: bool = False
    """Scan every second, for a mount that reports no changes."""


class PatternSettings(Section):
    """One tool, outage or kind of noise. Each expression is searched for in one line at a time."""

    name: str = Field(min_length=1)
    """The name that is shown as the tool."""
    failure: str | None = None
    """Matches a failure's line. The groups `id` and `message` are optional."""
    success: str | None = None
    """Matches the line that reports success."""
    noise: str | None = None
    """Matches text that changes from run to run."""
    stage: Stage = "test"
    """The failure's stage: `setup`, `build` or `test`."""
    category: Literal["code", "infrastructure", "flaky"] = "code"
    """The failure's category: `code`, `infrastructure` or `flaky`."""

    @field_validator("failure", "success", "noise")
    @classmethod
    def _is_an_expression(cls, value: str | None) -> str | None:
        try:
            if value is not None and re.search(value, ""):
                raise ValueError("it matches an empty line, so it would match every output")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        return value

    @model_validator(mode="after")
    def _matches_something(self) -> Self:
        if not (self.failure or self.success or self.noise):
            raise ValueError("a pattern needs `failure`, `success` or `noise`")
        return self

    def compiled(self) -> Pattern:
        return Pattern(
            name=self.name,
            failure=re.compile(self.failure) if self.failure else None,
            success=re.compile(self.success) if self.success else None,
            noise=re.compile(self.noise) if self.noise else None,
            stage=self.stage,
            category=self.category,
        )


class TriageSettings(Section):
    """How the output of checks is read."""

    patterns: list[PatternSettings] = []
    """Your own tools, outages and noise."""

    def compiled(self) -> tuple[Pattern, ...]:
        return tuple(pattern.compiled() for pattern in self.patterns)


_PerMillion = Annotated[float, Field(ge=0, le=10**9)]


class PriceSettings(Section):
    """What a million tokens of a model cost you. A plain number in place of the table is its `input`."""

    input: _PerMillion
    """The price of a million input tokens, cache writes included."""
    output: _PerMillion | None = None
    """The same for output tokens. By default, it equals `input`."""
    cached: _PerMillion = 0
    """The same for tokens that are read from a cache."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_number(cls, value: object) -> object:
        return {"input": value} if isinstance(value, int | float | str) else value

    def as_price(self) -> Price:
        return Price(self.input, self.input if self.output is None else self.output, self.cached)


class NotifySettings(Section):
    remind_after: Duration = 3600
    """How long an escalation stands before it is repeated."""
    reminders: NonNegativeInt = 3
    """How often one escalation is repeated."""
    health_after: Duration = 120
    """How long a fault lasts before a `health` notice goes out."""
    heartbeat_url: Annotated[SecretStr | None, AfterValidator(check_web_address)] = None
    """An address to fetch while the daemon works, for an outside monitor."""
    heartbeat_every: Duration = 60
    """The time between heartbeats."""
    first_retry: Duration = 1
    """The pause after a sink's first failure. It then doubles."""
    longest_retry: Duration = 300
    """The longest of those pauses."""
    forget_after: Duration = 7 * 86400
    """How long notices wait for an absent daemon's sinks."""


OWNER = "owner"
"""The person who started the work. This collaborator needs no settings."""


class CollaboratorSettings(Section):
    contact: str | None = None
    """How to reach a person or a team."""
    command: ShellLine | None = None
    """A shell command that reads the prompt and prints an answer."""


class EscalationSettings(Section):
    collaborators: dict[PartName, CollaboratorSettings] = {}
    """The people, teams and commands that can help, by name."""
    choice: dict[ProblemClass | Literal["default"], list[PartName]] = {}
    """The first and second collaborator for each class of problem, or for `default`."""
    ask_on: list[Literal["stop", "escalate"]] = []
    """The verdicts on which a collaborator's command is run."""
    timeout: Duration = 10 * 60
    """How long a command may take to answer."""
    keep_solutions: Duration = 365 * 86400
    """How long a recorded solution is offered."""

    @model_validator(mode="after")
    def _names_its_collaborators(self) -> Self:
        for kind, names in self.choice.items():
            if not 1 <= len(names) <= 2:
                raise ValueError(f"choice.{kind}: name a first choice and at most one fallback")
            for name in names:
                if name != OWNER and name not in self.collaborators:
                    raise ValueError(f"choice.{kind}: no collaborator is named {name!r}")
        if self.ask_on and not any(each.command for each in self.collaborators.values()):
            raise ValueError("`ask_on` needs a collaborator with a `command`")
        return self

    def chosen_for(self, kind: ProblemClass) -> list[str]:
        """The first choice, and the fallback if there is one."""
        default = self.choice.get("default") or list(self.collaborators)
        return list(dict.fromkeys([*self.choice.get(kind, []), *default, OWNER]))[:2]


class AgentSettings(Section):
    fail_closed: bool = False
    """Allow agents only their reading tools while the daemon cannot answer."""
    max_refusals: NonNegativeInt = 3
    """How often a false claim is refused within one prompt."""
    take_within: Duration = 15 * 60.0
    """How long a notice waits for an agent before it is `unattended`."""
    expect_for: Duration = 12 * 3600.0
    """How long after its last hook an agent is expected to take notices."""
    wake: bool = True
    """Wake an idle agent for a notice, if its client allows."""
    interrupt: bool = False
    """Send SIGINT to an escalated `codex exec`, which hooks cannot halt."""
