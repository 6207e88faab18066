"""A work list gets nothing done."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import WorkItemEnded

rule = Rule(
    "stuck", "The work list has stopped getting shorter.", "Find what the blocked items have in common."
)


@rule.on(WorkItemEnded)
def judge(item: WorkItemEnded, context: RuleContext) -> Finding | None:
    if item.blocked >= context.limits.stuck_items:
        summary = f"{item.blocked} work items in a row are blocked"
    elif item.idle >= context.limits.stuck_iterations:
        summary = f"{item.idle} iterations in a row got no work item done"
    else:
        return None
    return Finding(Verdict.ESCALATE, summary=summary, evidence=(item.output or summary,))
