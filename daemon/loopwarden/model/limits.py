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
    """Logins whose pull requests are an agent's, besides bots. In these lists `*` stands for any text."""
    agent_labels: Patterns = ()
    """Labels that mark a pull request as an agent's."""
    agent_branches: Patterns = ("claude/*", "codex/*", "copilot/*", "cursor/*")
    """Branches whose pull requests are an agent's."""

    repositories: Patterns = ()
    """If any are given, only these repositories are watched: `OWNER/REPO` or `HOST/OWNER/REPO`."""
    ignore_repositories: Patterns = ()
    """Repositories that are not watched."""
    authors: Patterns = ()
    """If any are given, only pull requests by these logins are watched."""
    ignore_authors: Patterns = ()
    """Logins whose pull requests are not watched."""
    labels: Patterns = ()
    """If any are given, only pull requests with one of these labels are watched."""
    ignore_labels: Patterns = ()
    """Labels that keep a pull request from being watched."""
    branches: Patterns = ()
    """If any are given, only these branches, and pull requests from or into them, are watched."""
    ignore_branches: Patterns = ()
    """Branches that are not watched, nor are the pull requests from them."""
    drafts: bool = True
    """Whether draft pull requests are watched."""
    required_checks: Patterns = ()
    """If any are given, only these jobs count, and a head is not green until each has reported."""
    ignore_checks: Patterns = ()
    """Jobs that never count."""

    reruns: Annotated[int, Field(ge=0, le=3)] = 0
    """How often, on one head, loopwarden re-runs a job whose failure is infrastructure or flaky."""

    bot_comments: PositiveInt = 8
    """Bot comments in a row with no person, or repeats of one message, that are chatter with no commit."""
    respawns: Annotated[int, Field(ge=2)] = 3
    """Pull requests of one author that fail alike, or fixes for fixes, that bring an escalation."""

    log_seconds: PositiveFloat = 60
    """How long a failure waits for its log, and a green head for its diff."""
    quiet_minutes: PositiveFloat = 5
    """How long a head waits in silence for a job that the head before it had."""
    memory_days: PositiveFloat = 14
    """How long a repository remembers a flaky test, a hooked agent and a failed pull request."""
    idle_pushes: Annotated[int, Field(ge=2)] = 5
    """Pushes in a row by a bot, each changing nothing, that are chatter."""
    breakage: Annotated[int, Field(ge=2)] = 3
    """Open pull requests that must fail alike for the failure to count as the repository's."""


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
    """Counted edits of one file that bring a warning."""
    stop_edits: PositiveInt = 8
    """Counted edits of one file that bring a stop."""
    stop_any_edits: PositiveInt | None = None
    """If set: edits of any kind of one file that bring a stop. Never less than `stop_edits`."""
    stop_troubled_edits: PositiveInt | None = None
    """If set: like `stop_any_edits`, but only after `troubles` failures. Never less than `stop_edits`."""
    troubles: PositiveInt = 5
    """Failed runs, and edits of the file that did not apply, from which `stop_troubled_edits` holds."""
    count_every_edit: bool = False
    """Count every edit, not only the retries."""
    warn_same_failure: PositiveInt = 3
    """Sightings of one failure, each after an attempt, that bring a warning."""
    stop_same_failure: PositiveInt = 8
    """Sightings of one failure, each after an attempt, that bring a stop."""
    warn_same_output: PositiveInt = 5
    """Runs of a reproduction script, each after a change and with one output, that bring a warning."""
    strict_same_failure: Annotated[int, Field(ge=2, le=16)] = 2
    """Sightings of one failure that stop a declared loop or an agent's pull request."""
    warn_oscillation: PositiveInt = 1
    """Returns to an earlier failure or content that bring a warning."""
    stop_oscillation: PositiveInt = 5
    """Returns to an earlier failure or content that bring a stop."""
    warn_repeats: PositiveInt = 4
    """Repeats of a call or an error, with no change in between, that bring a warning."""
    stop_repeats: Annotated[int, Field(ge=1, le=64)] = 8
    """Repeats of a call or an error, with no change in between, that bring a stop."""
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
    """The share of an agent's context, used while a check fails, that brings a warning."""
    rejected_turns: PositiveInt = 3
    """Rejected turns in a row, with no tool call, that bring a warning."""
    open_plans: Annotated[int, Field(ge=2, le=16)] = 2
    """Plans open at once that bring a warning."""
    infrastructure_failures: PositiveInt = 3
    """Failures of the machinery in a row that bring an escalation."""
    still_red: PositiveInt = 3
    """Failures in a row of a schedule's check, or of a branch, that bring an escalation."""
    flapping: Annotated[int, Field(ge=2)] = 3
    """Times that a schedule's check begins to fail, with no steady result between, before it goes quiet."""
    steady_runs: PositiveInt = 5
    """Runs in a row with one result that make a schedule's check steady, once `steady_minutes` are over."""
    steady_minutes: PositiveFloat = 60
    """How long that result must have lasted."""
    denials: PositiveInt = 3
    """Denied calls under one stop that bring an escalation."""
    recoveries: Annotated[int, Field(ge=0)] = 2
    """Recoveries with no progress after which the next stop is an escalation."""
    lapse_hours: PositiveFloat = 4
    """Idle hours after which an observed loop's counters lapse."""
    presence_minutes: PositiveFloat = 30
    """How long after their last event an agent's hooks count as active, and commands as visible."""
    settle_seconds: PositiveFloat = 5
    """How long after an agent's call the watcher may still report what the call changed."""
    call_minutes: PositiveFloat = 10
    """How long an agent's command counts as running when its end is never reported."""
    blast_radius: Annotated[int, Field(ge=2, le=16)] = 3
    """Failing iterations in a row, each touching more files than the last, that bring a stop."""
    stuck_iterations: PositiveInt = 3
    """Iterations in a row in which a work list gets nothing done that bring an escalation."""
    stuck_items: PositiveInt = 3
    """Work items blocked in a row that bring an escalation."""
    max_fix: PositiveInt = 3
    """The iterations of a `fix` loop whose contract names no maximum."""
    max_review: PositiveInt = 5
    """The iterations of a `review` loop, and the review rounds of a pull request."""
    max_quality_gate: PositiveInt = 5
    """The iterations of a `quality-gate` loop, and the red heads of a pull request."""
    max_refine: PositiveInt = 3
    """The iterations of a `refine` loop."""
    max_retry: PositiveInt = 3
    """The iterations of a `retry` loop."""
    forge: ForgeLimits = ForgeLimits()
    off: RuleNames = ()
    """Rules that never warn, stop or escalate, by name."""
    warn_same_test: PositiveInt = 5
    """Attempts after which one test still fails, in whatever way, that bring a warning."""
    stop_same_test: PositiveInt = 12
    """Attempts after which one test still fails, in whatever way, that bring a stop."""
    warn_nothing_new: PositiveInt = 10
    """Calls in a row that change nothing and show nothing new that bring a warning."""
    stop_nothing_new: PositiveInt = 20
    """Calls in a row that change nothing and show nothing new that bring a stop."""
    max_tokens: PositiveInt | None = None
    """If set: the tokens that one loop may spend until a person resumes it."""
    max_cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """If set: the same for its cost, as far as that is known."""
    warn_spend: Annotated[float, Field(gt=0, le=1)] = 0.8
    """The share of `max_tokens` or `max_cost` that brings a warning."""

    def max_iterations(self, kind: ContractKind) -> int:
        most: int = getattr(self, f"max_{kind.replace('-', '_')}")
        return most
