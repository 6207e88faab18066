"""Tracks what is said on a pull request: reviews, comments, and an agent's attempts and claims."""

from loopwarden.model.bounded import remember, touch
from loopwarden.model.events import Attempt, Claim, Comment, Review
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Reviews
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Status
from loopwarden.tracking.attempts import log_attempt
from loopwarden.tracking.context import EventResult, counted
from loopwarden.tracking.forge.context import ForgeContext, as_evidence, commit_key, digest
from loopwarden.tracking.forge.selection import is_agent_author
from loopwarden.tracking.records import BotComments, FailedIteration, FalseClaim

_MOST_REVIEWS = 20
_MOST_THREADS = 50


def on_review(context: ForgeContext, review: Review) -> EventResult:
    state, reviews, who = context.state, context.state.reviews, review.actor[:100] or "a reviewer"
    is_head = state.head is not None and commit_key(review.sha or "") == commit_key(state.head.sha)
    if review.sha and not is_head and commit_key(review.sha) in state.former:
        return EventResult(Status.STALE, f"the review is of {review.sha[:7]}, which is no longer the head")
    identity = digest(review.actor, review.result, review.findings)
    if identity in reviews.seen:
        return EventResult(Status.DUPLICATE, "this review was already reported")
    remember(reviews.seen, [identity], _MOST_REVIEWS)
    if not review.actor.endswith("[bot]"):
        state.bot_comments = {}
    reviews.objectors = [objector for objector in reviews.objectors if objector != digest(review.actor)]
    if review.result == "approved":
        if not reviews.objectors:
            state.reviews = Reviews(seen=reviews.seen)
        return counted(f"{who} approved")
    remember(reviews.objectors, [digest(review.actor)], _MOST_REVIEWS)
    findings = [review.findings] if isinstance(review.findings, str) else review.findings
    findings = [text for text in findings if text.strip()]
    summary, advice = f"{who} requested changes", "Answer each finding: make the change, or say why not."
    context.notify(
        context.loop, Kind.FEEDBACK, Finding(summary=summary, evidence=tuple(findings), next=advice)
    )
    _count_round(context, review, findings)
    return counted(summary)


def on_comment(context: ForgeContext, comment: Comment) -> EventResult:
    state, who = context.state, comment.actor[:100] or "someone"
    if not (comment.bot or is_agent_author(context.limits.forge, comment.actor)):
        state.bot_comments = {}
        advice = "Read the comment, and answer it if it asks something of this pull request."
        finding = Finding(summary=f"{who} commented", evidence=(comment.body,), next=advice)
        context.notify(context.loop, Kind.FEEDBACK, finding)
        return counted(finding.summary)
    # One review can open dozens of threads, and each may be answered, so each thread has its own count.
    thread = digest(comment.thread)
    touch(state.bot_comments, thread, state.bot_comments.get(thread, 0) + 1, _MOST_THREADS)
    context.note(BotComments(state.bot_comments[thread]))
    return counted(f"{who} is a bot, and commented")


def on_attempt(context: ForgeContext, attempt: Attempt) -> EventResult:
    log_attempt(context, context.state.streak.attempts, attempt)
    return counted("the attempt is on record")


def on_claim(context: ForgeContext, claim: Claim) -> EventResult:
    state, head, claims = context.state, context.state.head, context.facts.claimed
    claims_success = claims and (claims.done or "ci" in claims.passing)
    if claims_success and state.strict and head and head.colour == "red":
        state.streak.false_claims += 1
        context.note(FalseClaim(f"CI is red on {head.sha[:7]}", state.streak.false_claims))
    return counted("the claim is on record")


def _count_round(context: ForgeContext, review: Review, findings: list[str]) -> None:
    """Each head on which changes are requested is one round."""
    head, reviews = context.state.head, context.state.reviews
    if head is not None:
        if head.reviewed:
            return
        head.reviewed = True
    reviews.rounds += 1
    # A review's free text is often a set phrase, so only a list of findings is compared with the last one.
    asked = digest(sorted(findings)) if findings and isinstance(review.findings, list) else None
    earlier = [asked] * reviews.times_asked if asked and asked == reviews.asked else []
    if reviews.asked and not earlier:
        reviews.recoveries = 0
    reviews.asked, reviews.times_asked = asked, len(earlier) + 1
    maximum = max(context.state.max or 0, context.limits.max_review)
    context.note(FailedIteration("review", reviews.rounds, maximum, as_evidence(findings), asked, earlier))
