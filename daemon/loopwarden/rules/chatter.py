"""Bots keep talking or pushing on a pull request, and nothing changes."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.forge.context import as_evidence
from loopwarden.tracking.records import BotComments, Evidence, IdlePushes, RepeatedMessage

rule = Rule(
    "chatter",
    "Bots keep talking or pushing, and nothing changes.",
    "Settle the point that they discuss, or turn one of them off.",
    spares_people=False,
)


@rule.on(BotComments)
def judge_comments(comments: BotComments, context: RuleContext) -> Finding | None:
    if comments.in_a_row < context.limits.forge.bot_comments:
        return None
    return _finding(
        context, f"bots wrote {comments.in_a_row} comments in a row, with no commit and no person"
    )


@rule.on(RepeatedMessage)
def judge_message(message: RepeatedMessage, context: RuleContext) -> Finding | None:
    if message.times < context.limits.forge.bot_comments:
        return None
    summary = f"{message.login} wrote the same message {message.times} times, with no commit in between"
    return _finding(context, summary, as_evidence([message.text]))


@rule.on(IdlePushes)
def judge_pushes(pushes: IdlePushes, context: RuleContext) -> Finding | None:
    if pushes.in_a_row < context.limits.forge.idle_pushes:
        return None
    return _finding(context, f"a bot pushed {pushes.in_a_row} times in a row without changing anything")


def _finding(context: RuleContext, summary: str, evidence: Evidence = ()) -> Finding:
    if context.loop.forge and context.loop.forge.strict:
        return Finding(Verdict.ESCALATE, summary=summary, evidence=evidence)
    # An escalation would fail the status, and keep a person from merging their own work.
    advice = "Turn off the bot or the workflow that keeps doing this. It does not hold up the pull request."
    return Finding(Verdict.WARN, summary=summary, evidence=evidence, next=advice)
