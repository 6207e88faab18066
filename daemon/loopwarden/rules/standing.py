"""How findings move a loop's verdict, and how episodes begin."""

from msgspec.structs import replace

from loopwarden.evidence.text import clip, plural
from loopwarden.model.episode import Episode, RedCheck, Stall
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules import advice
from loopwarden.rules.step import Ruling, Step

# These name one act, not a count, so they say more than a warning that is already in force.
_POINTED = ("tamper", "false-claim", "dialogue")


def impose(step: Step, finding: Finding | None, blocker: str | None = None) -> None:
    """A verdict only rises here. `blocker` is the check whose true pass will lift it."""
    if finding is None or step.is_off(finding):
        return
    loop, standing = step.loop, step.loop.standing
    if finding.verdict is Verdict.STOP and not standing.verdict.halts:
        finding = _unless_past_recovery(step, finding)
    rises = finding.verdict.severity > standing.verdict.severity
    refreshes = finding.verdict is standing.verdict is Verdict.WARN and (
        finding.rule == standing.rule or finding.rule in _POINTED
    )
    if not rises and not refreshes:
        return
    evidence = tuple(clip(passage, 800) for passage in finding.evidence[:4] if passage)
    loop.standing = replace(finding, summary=clip(finding.summary, 800), evidence=evidence)
    if finding.verdict.halts and not standing.verdict.halts:
        red = failing(loop) or next(reversed(loop.activity.red), None)
        loop.activity.blocker = blocker or (red.selection.key if red else None)


def _unless_past_recovery(step: Step, stop: Finding) -> Finding:
    loop = step.loop
    recoveries = loop.activity.stall.recoveries
    if recoveries >= step.limits.recoveries and stop.rule != "degradation":
        summary = f"{stop.summary}; {plural(recoveries, 'recovery', 'recoveries')} did not help"
    elif loop.contract and loop.contract.on_stall == "escalate":
        summary = stop.summary
    else:
        return stop
    return Finding(Verdict.ESCALATE, stop.rule, summary, stop.evidence, advice.CALL_A_PERSON)


def graded(count: int, warn: int, stop: int) -> Verdict | None:
    return Verdict.STOP if count >= stop else Verdict.WARN if count >= warn else None


def failing(loop: Loop) -> RedCheck | None:
    """The real check that failed last, if any still does."""
    for red in reversed(loop.activity.red):
        if red.formal:
            return red
    return None


def clear(step: Step, why: str, evidence: tuple[str, ...] = ()) -> None:
    loop = step.loop
    loop.activity.blocker = None
    if loop.standing.verdict is not Verdict.OK:
        loop.standing = Finding(summary=clip(why, 400), evidence=evidence, next=advice.GO_ON)


def begin_episode(step: Step) -> None:
    step.loop.episode = Episode(started=step.now)
    for red in step.loop.activity.red:
        del red.fingerprints[:-1]


def progress(step: Step, why: str, *, lifts: bool = False) -> None:
    """Progress lifts a warning. A stop or an escalation stays, with its counters, unless it `lifts`."""
    loop = step.loop
    loop.activity.stall = Stall()
    if loop.standing.verdict.halts and not lifts:
        return
    begin_episode(step)
    if not (loop.activity.weakenings and loop.standing.rule == "tamper"):
        clear(step, why)


def start_afresh(step: Step, why: str) -> None:
    """Every counter and clock starts again. What fails is still known."""
    activity = step.loop.activity
    activity.stall, activity.weakenings, activity.pending = Stall(), [], {}
    activity.outages = activity.red_runs = 0
    for red in activity.red:
        red.best, red.fingerprints = red.last, []
    begin_episode(step)
    clear(step, why)


def counted(step: Step, otherwise: str, *findings: Finding | None) -> Ruling:
    """Imposes the findings. The reason is the gravest one's summary."""
    found = [finding for finding in findings if finding and not step.is_off(finding)]
    if not found:
        return Ruling(Status.COUNTED, otherwise)
    gravest = max(found, key=lambda finding: finding.verdict.severity)
    impose(step, gravest)
    return Ruling(Status.COUNTED, gravest.summary)
