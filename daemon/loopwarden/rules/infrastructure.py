"""A check that fails because of the machinery, not the code. It counts for no other rule."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.model.triage import Triage
from loopwarden.rules import advice
from loopwarden.rules.progress import headline
from loopwarden.rules.standing import impose
from loopwarden.rules.step import Ruling, Step


def on_outage(step: Step, name: str, result: Triage) -> Ruling:
    activity = step.loop.activity
    # An agent that tries other tests is finding out what can run here, not waiting for one check.
    explores = step.facts.shell is not None and name != activity.outage_of
    activity.outages, activity.outage_of = 1 if explores else activity.outages + 1, name
    if activity.outages < step.limits.infrastructure_failures:
        return Ruling(Status.COUNTED, f"{name} failed because of the machinery, not the code: run it again")
    summary = f"{name} failed {activity.outages} times in a row because of the machinery, not the code"
    remedy = f"Do not change the code: the check needs a re-run once that is mended. {advice.CALL_A_PERSON}"
    evidence = (headline(result) or result.excerpt,)
    impose(step, Finding(Verdict.ESCALATE, "infrastructure", summary, evidence, remedy), blocker=name)
    return Ruling(Status.COUNTED, summary)
