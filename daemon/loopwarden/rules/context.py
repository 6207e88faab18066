"""An agent's context is nearly used up while a check fails."""

from loopwarden.model.events import Turn
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.rules.standing import failing
from loopwarden.rules.step import Step

_HAND_OVER = "Write down what was tried and learnt, and hand over to a fresh session with the report."


def judge(step: Step, turn: Turn) -> Finding | None:
    if turn.context is None or not (red := failing(step.loop)):
        return None
    share = turn.context / 100 if turn.context > 2 else turn.context
    if share < step.limits.context_share:
        return None
    summary = f"{share:.0%} of the context is used, and {red.selection.key} still fails"
    evidence = advice.what_fails(step.loop)
    if step.loop.standing.verdict is Verdict.OK:
        return Finding(Verdict.WARN, "context", summary, evidence, _HAND_OVER)
    return Finding(Verdict.ESCALATE, "context", summary, evidence, advice.CALL_A_PERSON)
