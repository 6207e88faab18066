"""What an agent says of its own work on a pull request: its attempts, and its claims of success."""

from loopwarden.model.events import Attempt
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules.forge.advice import after_an_escalation
from loopwarden.rules.forge.bounds import key
from loopwarden.rules.forge.case import Case
from loopwarden.rules.step import Ruling


def attempt(case: Case, event: Attempt) -> Ruling:
    tried, approach = case.state.streak.attempts, key(event.approach.lower().split())
    if event.result == "fail":
        again = bool(event.approach.strip()) and approach in tried
        if len(tried) < case.step.limits.failed_attempts:
            tried.append(approach)
        if again or len(tried) >= case.step.limits.failed_attempts:
            summary = (
                "an approach that had failed was tried again" if again else f"{len(tried)} attempts failed"
            )
            case.raise_to(Finding(Verdict.ESCALATE, "attempts", summary, next=after_an_escalation(case)))
    return Ruling(Status.COUNTED, "the attempt is on record")


def claim(case: Case) -> Ruling:
    state, head = case.state, case.state.head
    if not (case.step.facts.claims and state.strict and head and head.colour == "red"):
        return Ruling(Status.COUNTED, "the claim is on record")
    state.streak.false_claims += 1
    summary = f"success was reported, but CI is red on {head.sha[:7]}"
    if state.streak.false_claims >= case.step.limits.false_claims:
        case.raise_to(Finding(Verdict.ESCALATE, "false-claim", summary, next=after_an_escalation(case)))
    else:
        case.raise_to(Finding(Verdict.WARN, "false-claim", summary, next="Fix it, or report that it fails."))
    return Ruling(Status.COUNTED, summary, deny=True)
