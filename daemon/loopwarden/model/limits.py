"""Every number that the rules use: the ``[rules]`` table of the settings."""

from difflib import get_close_matches
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from loopwarden.model.events import ContractKind

Patterns = tuple[str, ...]
"""Names in which ``*`` stands for any text. Case does not matter."""


class ForgeLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    agent_authors: Patterns = ()
    """Logins whose pull requests are an agent's, besides bots. In these lists, `*` matches any text."""
    agent_labels: Patterns = ()
    """Labels that mark a pull request as an agent's."""
    agent_branches: Patterns = ("claude/*", "codex/*", "copilot/*", "cursor/*")
    """Branches whose pull requests are an agent's."""

    repositories: Patterns = ()
    """If set, only these repositories are watched: `OWNER/REPO` or `HOST/OWNER/REPO`."""
    ignore_repositories: Patterns = ()
    """Repositories that are not watched."""
    authors: Patterns = ()
    """If set, only these logins' pull requests are watched."""
    ignore_authors: Patterns = ()
    """Logins whose pull requests are not watched."""
    labels: Patterns = ()
    """If set, only pull requests with one of these labels are watched."""
    ignore_labels: Patterns = ()
    """Labels that keep a pull request from being watched."""
    branches: Patterns = ()
    """If set, only these branches, and pull requests from or into them, are watched."""
    ignore_branches: Patterns = ()
    """These branches, and pull requests from them, are not watched."""
    drafts: bool = True
    """Whether draft pull requests are watched."""
    required_checks: Patterns = ()
    """If set, only these jobs count, and a green head needs them all."""
    ignore_checks: Patterns = ()
    """Jobs that never count."""

    reruns: Annotated[int, Field(ge=0, le=3)] = 0
    """How often loopwarden re-runs a job on one head, after an outage or a flaky test."""

    bot_comments: PositiveInt = 8
    """Bot comments in a row, or repeats of one message, that count as `chatter`."""
    respawns: Annotated[int, Field(ge=2)] = 3
    """Pull requests that fail alike, or fix each other, that count as `respawn`."""

    log_seconds: PositiveFloat = 60
    """How long a failure waits for its log, and a green head for its diff."""
    quiet_minutes: PositiveFloat = 5
    """How long a head waits for a job that the previous head had."""
    memory_days: PositiveFloat = 14
    """How long flaky tests, hooked agents and failed pull requests are remembered."""
    idle_pushes: Annotated[int, Field(ge=2)] = 5
    """Bot pushes in a row with no change that count as `chatter`."""
    breakage: Annotated[int, Field(ge=2)] = 3
    """Open pull requests that must fail alike to count as `breakage`."""


__all__ = ["Limits"]

RULE_NAMES = (
    "max-iterations",
    "respawn",
    "gate",
    "on-success",
    "tamper",
    "false-claim",
    "degradation",
    "edits",
    "oscillation",
    "same-failure",
    "blast-radius",
    "stuck",
    "repeat",
    "nothing-new",
    "defiance",
    "attempts",
    "infrastructure",
    "context",
    "dialogue",
    "budget",
    "waiting",
    "time",
    "chatter",
    "breakage",
    "still-red",
)
"""Each rule is the module of its name in ``rules/``. Of equally grave findings, the first rule's wins."""
CONTRACT_RULES = ("budget", "gate", "max-iterations", "on-success")
"""These hold a loop to the terms that a person gave it, so no setting turns them off."""
OPTIONAL_RULES = tuple(sorted(set(RULE_NAMES).difference(CONTRACT_RULES)))


def _optional_rule(name: str) -> str:
    if name in CONTRACT_RULES:
        raise ValueError(f"`{name}` cannot be turned off: it holds a loop to its contract")
    if name not in OPTIONAL_RULES:
        (nearest,) = get_close_matches(name, OPTIONAL_RULES, n=1, cutoff=0)
        raise ValueError(f"there is no rule {name!r}; did you mean `{nearest}`?")
    return name


RuleNames = tuple[Annotated[str, AfterValidator(_optional_rule)], ...]


class Limits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    warn_edits: PositiveInt = 5
    """Retries of one file that bring a warning."""
    stop_edits: PositiveInt = 8
    """Retries of one file that bring a stop."""
    stop_any_edits: PositiveInt | None = None
    """Edits of one file, retries or not, that bring a stop. It is never below `stop_edits`."""
    stop_troubled_edits: PositiveInt | None = None
    """The same, but only after `troubles` failures."""
    troubles: PositiveInt = 5
    """Failed runs and edits after which `stop_troubled_edits` applies."""
    count_every_edit: bool = False
    """Count every edit, not only the retries."""
    warn_same_failure: PositiveInt = 3
    """Sightings of one failure that bring a warning."""
    stop_same_failure: PositiveInt = 8
    """Sightings of one failure that bring a stop."""
    warn_same_output: PositiveInt = 5
    """Attempts that leave a reproduction script's output unchanged, before a warning."""
    strict_same_failure: Annotated[int, Field(ge=2, le=16)] = 2
    """Equal failures in a row that stop a declared loop or a pull request."""
    warn_oscillation: PositiveInt = 1
    """Returns to an earlier failure or content that bring a warning."""
    stop_oscillation: PositiveInt = 5
    """Such returns that bring a stop."""
    warn_repeats: PositiveInt = 4
    """Repeats of a call or an error that bring a warning."""
    stop_repeats: Annotated[int, Field(ge=1, le=64)] = 8
    """Such repeats that bring a stop."""
    poll_minutes: PositiveFloat = 2
    """A call repeated after this long is waiting, not looping."""
    waiting_minutes: PositiveFloat = 60
    """How long polling, or a pending check, may go on."""
    false_claims: PositiveInt = 3
    """Unfounded claims of success that bring an escalation."""
    failed_attempts: Annotated[int, Field(ge=1, le=12)] = 3
    """Failed entries in the attempt log that bring an escalation."""
    failure_minutes: PositiveFloat = 90
    """Active minutes on one failure that bring an escalation."""
    gap_minutes: PositiveFloat = 15
    """A longer gap between events is not active time."""
    context_share: Annotated[float, Field(gt=0, le=1)] = 0.85
    """The share of an agent's context at which `context` warns."""
    rejected_turns: PositiveInt = 3
    """Rejected turns in a row that bring a warning."""
    open_plans: Annotated[int, Field(ge=2, le=16)] = 2
    """Plans open at once that bring a warning."""
    infrastructure_failures: PositiveInt = 3
    """Outages in a row that bring an escalation."""
    still_red: PositiveInt = 3
    """Failures in a row that escalate a schedule or a branch."""
    flapping: Annotated[int, Field(ge=2)] = 3
    """New failures, with no steady result between, that silence a schedule."""
    steady_runs: PositiveInt = 5
    """Runs in a row with one result that make a schedule steady."""
    steady_minutes: PositiveFloat = 60
    """How long that result must also have lasted."""
    denials: PositiveInt = 3
    """Denied calls under one stop that bring an escalation."""
    recoveries: Annotated[int, Field(ge=0)] = 2
    """Recoveries with no progress after which a stop escalates."""
    lapse_hours: PositiveFloat = 4
    """Idle hours after which an observed loop's counters and stop expire."""
    presence_minutes: PositiveFloat = 30
    """How long hooks and commands count as visible after their last event."""
    settle_seconds: PositiveFloat = 5
    """How long after a call a save still counts as the agent's."""
    call_minutes: PositiveFloat = 10
    """How long a command counts as running if it reports no end."""
    blast_radius: Annotated[int, Field(ge=2, le=16)] = 3
    """Failing iterations in a row, each touching more files, that bring a stop."""
    stuck_iterations: PositiveInt = 3
    """Iterations in a row with no work item done that bring an escalation."""
    stuck_items: PositiveInt = 3
    """Work items blocked in a row that bring an escalation."""
    max_fix: PositiveInt = 3
    """The default maximum of iterations in a `fix` loop."""
    max_review: PositiveInt = 5
    """The same for a `review` loop, and a pull request's review rounds."""
    max_quality_gate: PositiveInt = 5
    """The same for a `quality-gate` loop, and a pull request's red heads."""
    max_refine: PositiveInt = 3
    """The same for a `refine` loop."""
    max_retry: PositiveInt = 3
    """The same for a `retry` loop."""
    forge: ForgeLimits = ForgeLimits()
    off: RuleNames = ()
    """The names of rules that never fire."""
    warn_same_test: PositiveInt = 5
    """Sightings of one failing test, with any message, that bring a warning."""
    stop_same_test: PositiveInt = 12
    """Such sightings that bring a stop."""
    warn_nothing_new: PositiveInt = 10
    """Calls in a row that show nothing new, before a warning."""
    stop_nothing_new: PositiveInt = 20
    """Such calls before a stop."""
    max_tokens: PositiveInt | None = None
    """The tokens that one loop may spend until a person resumes it."""
    max_cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The same for its known cost."""
    warn_spend: Annotated[float, Field(gt=0, le=1)] = 0.8
    """The share of either cap that brings a warning."""

    def max_iterations(self, kind: ContractKind) -> int:
        most: int = getattr(self, f"max_{kind.replace('-', '_')}")
        return most
