"""Proposals are rejected one after another, or several plans are open at once."""

from loopwarden.model.events import Turn
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import OpenedPlan

rule = Rule(
    "dialogue",
    "The agent's proposals do not meet what is wanted.",
    "Clarify what is wanted, or start afresh.",
)

_ASK = "Ask what is wanted before proposing more, or start afresh with one plan."


@rule.on(Turn)
def judge_rejections(turn: Turn, context: RuleContext) -> Finding | None:
    count = context.loop.episode.rejected_turns
    if not turn.rejected or turn.tools or count < context.limits.rejected_turns:
        return None
    summary = f"{count} turns in a row were rejected, with no tool call"
    return Finding(Verdict.WARN, summary=summary, evidence=(turn.plan or summary,), next=_ASK)


@rule.on(OpenedPlan)
def judge_plans(opened: OpenedPlan, context: RuleContext) -> Finding | None:
    if opened.open_plans < context.limits.open_plans:
        return None
    summary = f"{opened.open_plans} plans are open at once"
    return Finding(Verdict.WARN, summary=summary, evidence=(opened.plan,), next=_ASK)
