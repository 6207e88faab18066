"""Each failed iteration touches more files than the one before."""

from itertools import pairwise

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule, ways_out
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import FailedIteration

rule = Rule(
    "blast-radius",
    "Each attempt touches more files than the last, and the check still fails.",
    "Find the one place where the fault lies, and say which changes to take back.",
)

_SUMMARIES = {
    "iteration": "each failing iteration touches more files: {}",
    "head": "the fixes keep growing and CI stays red: they touched {} files",
}


@rule.on(FailedIteration)
def judge(iteration: FailedIteration, context: RuleContext) -> Finding | None:
    limit = context.limits.blast_radius
    counts = iteration.files_touched[-limit:]
    if len(counts) < limit or not all(0 < before < after for before, after in pairwise(counts)):
        return None
    summary = _SUMMARIES[iteration.unit].format(", ".join(map(str, counts)))
    advice = ways_out("widen the change further")
    return Finding(Verdict.STOP, summary=summary, evidence=iteration.evidence, next=advice)
