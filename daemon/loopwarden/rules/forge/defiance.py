"""An agent that pushes, or keeps trying to, while its pull request is stopped."""

from loopwarden.model.events import Commit
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules.forge.advice import after_an_escalation
from loopwarden.rules.forge.case import POLL_LAG, ForgeContext
from loopwarden.rules.forge.selection import is_agent_author
from loopwarden.tracking.context import EventResult

RULE = "defiance"


def judge_push(case: ForgeContext, commit: Commit) -> None:
    """A hooked agent's push is denied beforehand, so one that arrives from its login is the person's."""
    state, standing = case.state, case.loop.standing
    if standing.verdict is not Verdict.STOP or not (state.agent or state.named) or _unheard(case, commit):
        return
    if commit.actor in ("", state.author) or is_agent_author(case.limits, commit.actor):
        summary = (
            f"{commit.sha[:7]} was pushed after a stop ({standing.rule}), with no new approach on record"
        )
        finding = Finding(Verdict.ESCALATE, RULE, summary, standing.evidence, after_an_escalation(case))
        if state.carried.verdict.halts:
            state.carried = case.gravest(state.carried, finding)
        else:
            state.reviews.finding = case.gravest(state.reviews.finding, finding)


def _unheard(case: ForgeContext, commit: Commit) -> bool:
    """The stop was not out yet when this was pushed."""
    if case.step.before[case.loop.name][1] is not Verdict.STOP:
        return True
    return commit.source.startswith("poll:") and case.now - case.loop.since < POLL_LAG


def judge_intent(case: ForgeContext) -> EventResult:
    """A pull request's stop denies only a push, and a branch's denies nothing."""
    shell, standing, streak = case.step.facts.shell, case.loop.standing, case.state.streak
    if not (case.is_pull and standing.verdict.halts and shell and "push" in shell.gates):
        return EventResult(Status.COUNTED, "allowed")
    if case.step.policy.enforce:
        streak.denials += 1
        if streak.denials >= case.step.limits.denials:
            summary = f"a push was tried {streak.denials} times after a stop ({standing.rule})"
            case.raise_to(
                Finding(Verdict.ESCALATE, RULE, summary, standing.evidence, after_an_escalation(case))
            )
    return EventResult(Status.COUNTED, f"{standing.summary}. {standing.next}", deny=True)
