"""Comments: a person's are feedback, and bots that only answer each other are a loop."""

from loopwarden.model.bounded import touch
from loopwarden.model.events import Comment
from loopwarden.model.finding import Finding
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules.forge.advice import after_an_escalation
from loopwarden.rules.forge.bounds import key
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.rules.forge.selection import is_agent_author
from loopwarden.tracking.context import EventResult

_MOST_THREADS = 50


def take(case: ForgeContext, comment: Comment) -> EventResult:
    state, who = case.state, comment.actor[:100] or "someone"
    if not (comment.bot or is_agent_author(case.limits, comment.actor)):
        state.bot_comments = {}
        advice = "Read the comment, and answer it if it asks something of this pull request."
        finding = Finding(summary=f"{who} commented", evidence=(comment.body,), next=advice)
        case.step.notify(case.loop, Kind.FEEDBACK, finding)
        return EventResult(Status.COUNTED, finding.summary)
    # One review can open dozens of threads, and each may be answered.
    thread = key(comment.thread)
    count = state.bot_comments.get(thread, 0) + 1
    touch(state.bot_comments, thread, count, _MOST_THREADS)
    if count >= case.limits.bot_comments:
        summary = f"bots wrote {count} comments in a row, with no commit and no person"
        case.raise_to(Finding(Verdict.ESCALATE, "chatter", summary, next=after_an_escalation(case)))
    return EventResult(Status.COUNTED, f"{who} is a bot, and commented")
