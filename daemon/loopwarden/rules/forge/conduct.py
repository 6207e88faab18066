"""What an agent says of its own work on a pull request: its attempts, and its claims of success."""

from msgspec.structs import replace

from loopwarden.model.events import Attempt
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules import attempts, false_claim
from loopwarden.rules.forge.advice import after_an_escalation
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.tracking.attempts import record
from loopwarden.tracking.context import EventResult


def attempt(case: ForgeContext, event: Attempt) -> EventResult:
    record(case.state.streak.attempts, event)
    _raise(case, attempts.judge_log(case.step, case.state.streak.attempts))
    return EventResult(Status.COUNTED, "the attempt is on record")


def claim(case: ForgeContext) -> EventResult:
    state, head = case.state, case.state.head
    claims = case.step.facts.claimed
    says_so = claims and (claims.done or "ci" in claims.passing)
    if not (says_so and state.strict and head and head.colour == "red" and case.heeds("false-claim")):
        return EventResult(Status.COUNTED, "the claim is on record")
    state.streak.false_claims += 1
    finding = false_claim.finding(case.step, state.streak.false_claims, f"CI is red on {head.sha[:7]}", ())
    _raise(case, finding)
    return EventResult(
        Status.COUNTED, finding.summary, false_claim.refuses(finding, case.loop.standing.verdict)
    )


def _raise(case: ForgeContext, finding: Finding | None) -> None:
    if finding and finding.verdict is Verdict.ESCALATE:
        finding = replace(finding, next=after_an_escalation(case))
    case.raise_to(finding)
