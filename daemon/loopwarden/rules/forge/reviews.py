"""Reviews: each head on which changes are requested is one round."""

from loopwarden.model.events import Review
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Reviews
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules.forge.advice import after_a_stop, after_an_escalation, listed
from loopwarden.rules.forge.bounds import commit_key, key
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.rules.forge.recovery import after_recoveries
from loopwarden.tracking.context import EventResult

_MOST = 20


def take(case: ForgeContext, review: Review) -> EventResult:
    state, reviews, who = case.state, case.state.reviews, review.actor[:100] or "a reviewer"
    is_head = state.head is not None and commit_key(review.sha or "") == commit_key(state.head.sha)
    if review.sha and not is_head and commit_key(review.sha) in state.former:
        return EventResult(Status.STALE, f"the review is of {review.sha[:7]}, which is no longer the head")
    said = key(review.actor, review.result, review.findings)
    if said in reviews.heard:
        return EventResult(Status.DUPLICATE, "this review was already reported")
    reviews.heard = [*reviews.heard, said][-_MOST:]
    if not review.actor.endswith("[bot]"):
        state.bot_comments = {}
    objectors = [objector for objector in reviews.objectors if objector != key(review.actor)]
    if review.result == "approved":
        reviews.objectors = objectors
        if not objectors:
            state.reviews = Reviews(heard=reviews.heard)
        return EventResult(Status.COUNTED, f"{who} approved")
    reviews.objectors = [*objectors, key(review.actor)][-_MOST:]
    findings = [review.findings] if isinstance(review.findings, str) else review.findings
    findings = [text for text in findings if text.strip()]
    summary = f"{who} requested changes"
    advice = "Answer each finding: make the change, or say why not."
    case.step.notify(
        case.loop, Kind.FEEDBACK, Finding(summary=summary, evidence=tuple(findings), next=advice)
    )
    _count_round(case, review, findings)
    return EventResult(Status.COUNTED, summary)


def maximum(case: ForgeContext) -> int:
    return max(case.state.max or 0, case.step.limits.max_review)


def _count_round(case: ForgeContext, review: Review, findings: list[str]) -> None:
    head, reviews = case.state.head, case.state.reviews
    if head is not None:
        if head.reviewed:
            return
        head.reviewed = True
    reviews.rounds += 1
    # A review's free text is often a set phrase, so only a list of findings can be "the same".
    asked = key(sorted(findings)) if findings and isinstance(review.findings, list) else None
    repeated = asked is not None and asked == reviews.asked
    if reviews.asked and not repeated:
        reviews.recoveries = 0
    reviews.asked = asked
    if reviews.rounds >= maximum(case):
        summary = f"changes were requested on {reviews.rounds} heads, and the maximum is {maximum(case)}"
        finding = Finding(
            Verdict.ESCALATE, "max-iterations", summary, listed(findings), after_an_escalation(case)
        )
    elif repeated:
        summary = "the last push changed nothing: the review has the same findings as before"
        finding = Finding(Verdict.STOP, "same-failure", summary, listed(findings), after_a_stop(case))
        finding = after_recoveries(case, finding, reviews.recoveries)
    else:
        return
    if case.state.strict:
        reviews.finding = case.gravest(finding, reviews.finding)
