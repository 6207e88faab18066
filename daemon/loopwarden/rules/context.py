"""An agent's context window is nearly full while a check fails."""

from loopwarden.model.events import Sender, Turn
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.progress import what_fails

rule = Rule(
    "context",
    "The agent's context is nearly full while the check still fails.",
    "Take the work over in a fresh session, without repeating the attempts.",
)

_HAND_OVER = "Write down what was tried and learnt, and hand over to a fresh session with the report."


@rule.on(Turn)
def judge(turn: Turn, context: RuleContext) -> Finding | None:
    loop, limits = context.loop, context.limits
    if turn.context is None or not (red := loop.ledger.failing):
        return None
    share = turn.context / 100 if turn.context > 2 else turn.context
    # Hooks report the share after every step, so they also report it when a check has failed only once.
    mid_turn = turn.sender is Sender.HOOK and turn.tools is None
    if share < limits.context_share or (mid_turn and not red.attempts):
        return None
    summary = f"{share:.0%} of the context is used, and {red.selection.key} still fails"
    warned = rule.name in loop.episode.warned if mid_turn else loop.standing.verdict is not Verdict.OK
    if warned and not (mid_turn and red.attempts < limits.warn_same_failure):
        return Finding(Verdict.ESCALATE, summary=summary, evidence=what_fails(loop))
    return Finding(Verdict.WARN, summary=summary, evidence=what_fails(loop), next=_HAND_OVER)
