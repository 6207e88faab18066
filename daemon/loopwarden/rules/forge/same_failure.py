"""A push that leaves the failure as it was."""

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import HeadFailure
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.forge.advice import after_a_stop
from loopwarden.rules.forge.case import ForgeContext


def judge(case: ForgeContext, failure: HeadFailure) -> Finding | None:
    heads = case.step.limits.strict_same_failure
    if case.state.streak.signatures[1 - heads :] != [failure.signature] * (heads - 1):
        return None
    summary = f"the last push changed nothing: {heads} heads in a row fail in the same way"
    return Finding(Verdict.STOP, "same-failure", summary, next=after_a_stop(case))
