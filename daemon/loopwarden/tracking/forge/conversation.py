"""Tracks what is said on a pull request: reviews, comments, and an agent's attempts and claims."""

import re

from loopwarden.model.bounded import remember, touch
from loopwarden.model.events import Attempt, Claim, Comment, Review
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import ForgeState, Reviews
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.tracking.attempts import log_attempt
from loopwarden.tracking.context import EventResult, counted
from loopwarden.tracking.forge.context import ForgeContext, as_evidence, commit_key, digest
from loopwarden.tracking.forge.selection import is_agent_author
from loopwarden.tracking.records import BotComments, FailedIteration, FalseClaim, RepeatedMessage

_MOST_REVIEWS = 20
_MOST_THREADS = 50
_MOST_MESSAGES = 20
_SHORT_MESSAGE = 12
"""A message with fewer letters, such as ``/retest`` or ``ping``, is never chatter by itself."""
_REMINDER_SECONDS = 12 * 3600
"""A person who repeats a message after so long a silence is reminding someone."""
_HEX_ID = re.compile(r"\b(?=[a-f]*[0-9])[0-9a-f]+\b")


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
    is_bot = comment.bot or is_agent_author(context.limits.forge, comment.actor)
    times = _count_message(context, comment, is_bot=is_bot)
    if is_bot:
        _count_bot_comment(context, comment)
        return counted(f"{who} is a bot, and commented")
    state.bot_comments = {}
    if times > 2:  # Passing it on again would only wake an agent that may answer with the same.
        return counted(f"{who} wrote the same message again")
    end_chatter(state)
    advice = "Read the comment, and answer it if it asks something of this pull request."
    finding = Finding(summary=f"{who} commented", evidence=(comment.body,), next=advice)
    context.notify(context.loop, Kind.FEEDBACK, finding)
    return counted(finding.summary)


def end_chatter(state: ForgeState) -> None:
    """A person's comment or push lifts a warning of chatter. An escalation waits for their command."""
    if (state.event_finding.rule, state.event_finding.verdict) == ("chatter", Verdict.WARN):
        state.event_finding = Finding()


def on_attempt(context: ForgeContext, attempt: Attempt) -> EventResult:
    log_attempt(context, context.state.streak.attempts, attempt)
    return counted("the attempt is on record")


def on_claim(context: ForgeContext, claim: Claim) -> EventResult:
    state, head, claims = context.state, context.state.head, context.facts.claimed
    # An agent's work can be done while CI is red for another reason.
    claims_success = claims and ("ci" in claims.passing or (claims.done and head and head.is_at_fault))
    if claims_success and state.strict and head and head.colour == "red":
        state.streak.false_claims += 1
        context.note(FalseClaim(f"CI is red on {head.sha[:7]}", state.streak.false_claims))
    return counted("the claim is on record")


def _count_message(context: ForgeContext, comment: Comment, *, is_bot: bool) -> int:
    """Count a login's repeats of one message, apart from its numbers, until a person says something new."""
    state, login, text = context.state, digest(comment.actor, is_bot), comment.body[:2000].lower()
    words, messages = re.findall(r"[^\W\d]+", _HEX_ID.sub("", text)), state.messages
    key = login + digest(comment.thread, words)
    if not is_bot:
        if key not in messages or context.now - state.person_spoke > _REMINDER_SECONDS:
            messages.update(dict.fromkeys(messages, 0))
        elif digest(login, text) not in state.said:  # A new number can be a real answer to someone else.
            messages.update({other: 0 for other in messages if not other.startswith(login)})
        state.person_spoke = context.now
        remember(state.said, [digest(login, text)], _MOST_MESSAGES)
    if len("".join(words)) < _SHORT_MESSAGE:
        return 1
    touch(messages, key, messages.get(key, 0) + 1, _MOST_MESSAGES)
    context.note(RepeatedMessage(comment.actor[:100] or "someone", comment.body, messages[key]))
    return messages[key]


def _count_bot_comment(context: ForgeContext, comment: Comment) -> None:
    state = context.state
    bots = state.commenting_bots = state.commenting_bots if state.bot_comments else []
    # Several bots that each report once on a push are not answering each other.
    is_another_bot = digest(comment.actor) not in bots and len(bots) >= 2 and not comment.thread
    if digest(comment.actor) not in bots:
        remember(bots, [digest(comment.actor)], _MOST_MESSAGES)
    # One review can open dozens of threads, and each may be answered, so each thread has its own count.
    thread = digest(comment.thread)
    touch(state.bot_comments, thread, state.bot_comments.get(thread, 0) + (not is_another_bot), _MOST_THREADS)
    context.note(BotComments(state.bot_comments[thread]))


def _count_round(context: ForgeContext, review: Review, findings: list[str]) -> None:
    """Each head on which changes are requested is one round."""
    head, reviews = context.state.head, context.state.reviews
    if head is not None:
        if head.reviewed or head.by_person:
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
