"""The check of a run passes, and the command that was to deliver its work fails."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import FailedDelivery

rule = Rule(
    "on-success",
    "The check passes, but the command that follows a success has failed.",
    "Find why that command fails. The work itself needs no change.",
)

_TRY_AGAIN = (
    "The work is kept. Mend that command, then repeat the `loopwarden run`, which starts no agent. "
    "For a card, answer its item with `loopwarden inbox retry`."
)


@rule.on(FailedDelivery)
def judge(failed: FailedDelivery, context: RuleContext) -> Finding:
    summary = f"the check passes, but on_success failed: {failed.cause}"
    return Finding(Verdict.ESCALATE, summary=summary, evidence=(failed.output or summary,), next=_TRY_AGAIN)
