"""Bots keep answering each other on a pull request."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import BotComments

rule = Rule(
    "chatter",
    "Bots answer each other, with no commit and no person.",
    "Settle the point that they discuss, or turn one of them off.",
)


@rule.on(BotComments)
def judge(comments: BotComments, context: RuleContext) -> Finding | None:
    if comments.in_a_row < context.limits.forge.bot_comments:
        return None
    summary = f"bots wrote {comments.in_a_row} comments in a row, with no commit and no person"
    return Finding(Verdict.ESCALATE, summary=summary)
