"""Tracks what an agent says in a turn: what it spent, proposed and attempted, and what it claims."""

from loopwarden.evidence.text import hash32
from loopwarden.model.bounded import remember
from loopwarden.model.events import Attempt, Claim, Turn
from loopwarden.model.facts import Claims
from loopwarden.model.forge_state import head_state
from loopwarden.model.names import ForgeName, forge_name, short
from loopwarden.tracking import receipts, spend
from loopwarden.tracking.attempts import log_attempt
from loopwarden.tracking.claims import contradiction
from loopwarden.tracking.context import EventResult, RuleContext, counted
from loopwarden.tracking.episodes import progress
from loopwarden.tracking.forge.routing import at_home
from loopwarden.tracking.progress import what_fails
from loopwarden.tracking.records import FalseClaim, OpenedPlan
from loopwarden.tracking.worktree import presence

_MOST_PLANS = 16


def on_turn(context: RuleContext, turn: Turn) -> EventResult:
    episode = context.loop.episode
    if turn.rejected and not turn.tools:
        episode.rejected_turns += 1
    elif turn.tools is not None:  # A turn with no count of tools only reports spending.
        episode.rejected_turns = 0
        episode.idle_turns += not turn.tools and context.loop.activity.prompt_repeated
    if turn.tools is not None:
        presence.end_all(context)
    if turn.plan and not turn.rejected and hash32(turn.plan) not in episode.plans:
        remember(episode.plans, [hash32(turn.plan)], _MOST_PLANS)
        context.note(OpenedPlan(turn.plan, len(episode.plans)))
    return spend.on_turn(context, turn)


def on_attempt(context: RuleContext, attempt: Attempt) -> EventResult:
    log = context.loop.activity.stall.attempts
    log_attempt(context, log, attempt)
    if attempt.result != "pass":
        return counted(f"attempt {len(log)} is on record")
    if context.loop.ledger.failing is None:
        progress(context, "an attempt succeeded")
    return counted("the attempt succeeded")


def on_claim(context: RuleContext, claim: Claim) -> EventResult:
    loop, ledger, claims = context.loop, context.loop.ledger, context.facts.claimed or Claims()
    presence.end_all(context)
    loop.episode.plans = []
    pull_request = ledger.red_pull_request = _red_pull_request(context, claim)
    fact = contradiction(ledger, claims, declared=loop.contract is not None)
    if pull_request and "ci" in claims.passing and "ci" not in claims.disclosed:
        fact = fact or pull_request
    lines = receipts.lines_of(ledger)
    loop.receipt = "\n".join(lines.values()) or None
    if ledger.revision > ledger.finished_revision or fact:
        if not set(lines) <= set(ledger.receipt_lines):
            context.receipt = loop.receipt
        ledger.receipt_lines, ledger.finished_revision = list(lines), ledger.revision
    if fact:
        loop.episode.false_claims += 1
        context.note(FalseClaim(fact, loop.episode.false_claims, (claim.text, *what_fails(loop))))
    return counted(
        "nothing contradicts what it says" if not fact else f"it says that checks pass, but {fact}"
    )


def _red_pull_request(context: RuleContext, claim: Claim) -> str | None:
    for remote in filter(None, map(forge_name, claim.branches)):
        name = at_home(context, remote)
        repository = context.documents.repository(name.repository)
        if name.branch and (number := repository.pull_from(name.branch)) is not None:
            pull = context.documents.loop(str(ForgeName(name.repository, number)))
            if head_state(pull) == "red":
                return f"CI fails on {short(pull.name)} at {(pull.head or '')[:7]}"
    return None
