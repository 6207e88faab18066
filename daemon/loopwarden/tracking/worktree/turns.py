"""Tracks the end of an agent's turn: what it spent, what it proposed, and what it claims."""

from loopwarden.evidence.text import hash32
from loopwarden.model.bounded import remember
from loopwarden.model.events import Claim, Turn
from loopwarden.model.facts import Claims
from loopwarden.model.forge_state import head_state
from loopwarden.model.names import ForgeName, forge_name, short
from loopwarden.model.repository import REPOSITORY_PREFIX, RepositoryState
from loopwarden.tracking import receipts
from loopwarden.tracking.claims import contradiction
from loopwarden.tracking.context import EventResult, RuleContext, counted
from loopwarden.tracking.worktree import presence

_MOST = 2**60
_MOST_PLANS = 16


def on_turn(step: RuleContext, turn: Turn) -> EventResult:
    episode = step.loop.episode
    if course := step.loop.course:
        course.tokens = min(course.tokens + turn.tokens, _MOST)
        course.cost = min(course.cost + turn.cost, _MOST)
    if turn.rejected and not turn.tools:
        episode.rejected_turns += 1
    elif turn.tools is not None:  # Without it, a turn only reports what was spent.
        episode.rejected_turns = 0
        episode.idle_turns += not turn.tools and step.loop.activity.prompt_repeated
    if turn.tools is not None:
        presence.end_all(step)
    if turn.plan and not turn.rejected and hash32(turn.plan) not in episode.plans:
        remember(episode.plans, [hash32(turn.plan)], _MOST_PLANS)
        step.update.opened_plan = True
    return counted("a turn ended")


def on_claim(step: RuleContext, claim: Claim) -> EventResult:
    loop, record, claims = step.loop, step.loop.ledger, step.facts.claimed or Claims()
    presence.end_all(step)
    loop.episode.plans = []
    pull_request = record.red_pull_request = _red_pull_request(step, claim)
    fact = contradiction(record, claims, declared=loop.contract is not None)
    if pull_request and "ci" in claims.passing and "ci" not in claims.disclosed:
        fact = fact or pull_request
    lines = receipts.lines_of(record)
    loop.receipt = "\n".join(lines.values()) or None
    if record.revision > record.finished_revision or fact:
        if not set(lines) <= set(record.told):
            step.update.receipt = loop.receipt
        record.told, record.finished_revision = list(lines), record.revision
    if fact:
        loop.episode.false_claims += 1
        step.update.contradiction = fact
    return counted(
        "nothing contradicts what it says" if not fact else f"it says that checks pass, but {fact}"
    )


def _red_pull_request(step: RuleContext, claim: Claim) -> str | None:
    for name in filter(None, map(forge_name, claim.branches)):
        repository = step.documents.get(REPOSITORY_PREFIX + name.repository, RepositoryState, RepositoryState)
        if name.branch and (number := repository.pull_from(name.branch)) is not None:
            pull = step.documents.loop(str(ForgeName(name.repository, number)))
            if head_state(pull) == "red":
                return f"CI fails on {short(pull.name)} at {(pull.head or '')[:7]}"
    return None
