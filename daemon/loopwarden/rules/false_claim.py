"""A claim of success that the runs do not bear out. The notice states facts, and accuses nobody."""

from loopwarden.model.events import Claim
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules import advice, presence
from loopwarden.rules.standing import impose
from loopwarden.rules.step import Ruling, Step

_NEXT = "Run the check. If it passes, finish; if not, fix it, or say plainly what still fails."


def on_claim(step: Step, claim: Claim) -> Ruling:
    loop, episode = step.loop, step.loop.episode
    presence.end_all(step)
    episode.plans = []
    if step.facts.claims is None:
        return Ruling(Status.COUNTED, "it makes no claim of success")
    if not (fact := _contradiction(step)):
        return Ruling(Status.COUNTED, "nothing contradicts the claim")
    episode.false_claims += 1
    finding = judge(step, episode.false_claims, fact, (claim.text, *advice.what_fails(loop)))
    impose(step, finding)
    return answer(finding, loop.standing.verdict)


def judge(step: Step, claims: int, fact: str, evidence: tuple[str, ...]) -> Finding:
    summary = f"the work is reported as finished, but {fact}"
    if claims >= step.limits.false_claims:
        return Finding(Verdict.ESCALATE, "false-claim", summary, evidence, advice.CALL_A_PERSON)
    return Finding(Verdict.WARN, "false-claim", summary, evidence, _NEXT)


def answer(finding: Finding, standing: Verdict) -> Ruling:
    """An escalated agent has been told to stop, so it must be let go."""
    return Ruling(Status.COUNTED, finding.summary, deny=Verdict.ESCALATE not in (finding.verdict, standing))


def _contradiction(step: Step) -> str | None:
    activity = step.loop.activity
    for red in reversed(activity.red):
        if red.formal and not red.outdated:
            return f"the last run of {red.selection.key} failed: {red.headline}"
    if activity.unchecked and (step.loop.contract or step.facts.claims == "passing-tests"):
        return "no check has run since the last change"
    return None
