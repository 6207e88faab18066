"""An agent's context is nearly used up while a check fails."""

from loopwarden.model.events import Turn
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext

_HAND_OVER = "Write down what was tried and learnt, and hand over to a fresh session with the report."


def judge(step: RuleContext) -> Finding | None:
    turn, loop = step.event, step.loop
    if not isinstance(turn, Turn) or turn.context is None or not (red := loop.ledger.failing):
        return None
    share = turn.context / 100 if turn.context > 2 else turn.context
    # Hooks report the context after every step, and a check that has failed once is no stall.
    in_passing = turn.source.startswith("hook") and turn.tools is None
    if share < step.limits.context_share or (in_passing and not red.attempts):
        return None
    summary = f"{share:.0%} of the context is used, and {red.selection.key} still fails"
    already_warned = (
        "context" in loop.episode.warned if in_passing else loop.standing.verdict is not Verdict.OK
    )
    if already_warned and not (in_passing and red.attempts < step.limits.warn_same_failure):
        return Finding(Verdict.ESCALATE, "context", summary, advice.what_fails(loop), advice.CALL_A_PERSON)
    return Finding(Verdict.WARN, "context", summary, advice.what_fails(loop), _HAND_OVER)
