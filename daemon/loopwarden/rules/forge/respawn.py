"""A new pull request for each try: with the same failure, or each to fix the one before."""

import re

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import HeadFailure
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.forge.advice import after_an_escalation
from loopwarden.rules.forge.case import ForgeContext

RULE = "respawn"
_A_FIX = r"(?i)\b(?:fix|repair)\w*\b"
_FIXES = re.compile(_A_FIX + r"[^#!]{0,80}[#!]([0-9]{1,18})\b")


def note(case: ForgeContext, failure: HeadFailure | None) -> None:
    pull = case.pull
    pull.failed = (pull.failed or case.now) if failure else None
    pull.signature = failure.signature if failure else None


def judge(case: ForgeContext, failure: HeadFailure) -> Finding | None:
    assert case.name.number is not None
    if not failure.signature or not case.state.author:
        return None
    earlier = [
        number
        for number, pull in case.repository.pulls.items()
        if number < case.name.number
        and (pull.author, pull.signature) == (case.state.author, failure.signature)
        and pull.chain
        and case.remembers(pull.failed)
    ]
    if len(earlier) + 1 < case.limits.respawns:
        return None
    others = ", ".join(f"#{number}" for number in sorted(earlier)[-5:])
    summary = f"this pull request fails in the same way as its author's earlier ones ({others})"
    return Finding(Verdict.ESCALATE, RULE, summary, next=after_an_escalation(case))


def judge_opening(case: ForgeContext, title: str) -> Finding | None:
    """A fix for a fix targets an agent's red pull request, or says in its title that it fixes one."""
    # A stack of features also targets branches that are red now and then.
    mends = not title or re.search(_A_FIX, title[:500])
    named = {int(number) for number in _FIXES.findall(title[:500])}
    parents = [
        pull.chain
        for number, pull in case.repository.pulls.items()
        if number in named or (mends and pull.branch == case.state.base and pull.branch and pull.failed)
    ]
    case.pull.chain = place = max(parents, default=0) + 1
    if place < case.limits.respawns:
        return None
    summary = f"this pull request is number {place} in a chain of fixes for fixes"
    return Finding(Verdict.ESCALATE, RULE, summary, next=after_an_escalation(case))
