"""Red heads that each touch more files than the one before."""

from itertools import pairwise

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Head
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.forge.advice import after_a_stop
from loopwarden.rules.forge.case import ForgeContext


def judge(case: ForgeContext, head: Head) -> Finding | None:
    heads = case.step.limits.blast_radius
    files = [*case.state.streak.files, head.files or 0][-heads:]
    if len(files) < heads or not all(0 < before < after for before, after in pairwise(files)):
        return None
    summary = f"the fixes keep growing and CI stays red: they touched {', '.join(map(str, files))} files"
    return Finding(Verdict.STOP, "blast-radius", summary, next=after_a_stop(case))
