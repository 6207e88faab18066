"""An agent opens a new pull request for each try: all fail alike, or each fixes the one before."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import FixChain, SharedFailure

rule = Rule(
    "respawn",
    "New pull requests keep failing as the earlier ones did.",
    "Find the cause that they share, and keep one pull request open for it.",
)


@rule.on(SharedFailure)
def judge_failure(shared: SharedFailure, context: RuleContext) -> Finding | None:
    if len(shared.numbers) + 1 < context.limits.forge.respawns:
        return None
    others = ", ".join(f"#{number}" for number in shared.numbers[-5:])
    summary = f"this pull request fails in the same way as its author's earlier ones ({others})"
    return Finding(Verdict.ESCALATE, summary=summary, evidence=shared.evidence)


@rule.on(FixChain)
def judge_chain(chain: FixChain, context: RuleContext) -> Finding | None:
    limit = context.limits.forge.respawns
    if chain.position >= limit:
        summary = f"this pull request is number {chain.position} in a chain of fixes for fixes"
        return Finding(Verdict.ESCALATE, summary=summary)
    # A stack of features may be red for a while, so it may grow longer, and only gets a warning.
    if chain.stacked >= limit + 2:
        summary = f"this pull request is number {chain.stacked} in a stack, each opened on one that was red"
        return Finding(Verdict.WARN, summary=summary, next="Make the first one pass before you open another.")
    return None
