"""Places a verified snapshot among the earlier ones, and puts that into words."""

from typing import Literal

from msgspec.structs import replace

from loopwarden.driver.plan import RunPlan
from loopwarden.driver.records import AgentTurn, RunRecord
from loopwarden.driver.results import Checkpoint, Verified
from loopwarden.driver.verification import CUT_SHORT
from loopwarden.evidence.text import one_line, plural
from loopwarden.model.checks import Measure
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.model.triage import Failed
from loopwarden.reports.quoting import abridged, listed
from loopwarden.reports.refusals import is_refusal, is_unearned
from loopwarden.tracking.progress import compare, headline, measure

_KEPT_OUTPUT = 24_000


def settled(checkpoint: Checkpoint, standing: LoopStatus, record: RunRecord, plan: RunPlan) -> Checkpoint:
    """With the rules' verdict, and small enough for the record. The whole output is in the run's logs."""
    verified = checkpoint.verified
    failures = [Failed(each.id, one_line(each.message, 200)) for each in verified.triage.failures]
    checkpoint = replace(
        checkpoint,
        verified=replace(
            verified,
            output=abridged(verified.output, _KEPT_OUTPUT),
            triage=replace(verified.triage, failures=failures, excerpt=""),
        ),
        verdict=standing.verdict,
        rule=standing.rule,
        target=_target(verified),
    )
    if not record.checkpoints:
        return checkpoint
    fixed, broken = changes(record.checkpoints[record.current], checkpoint)
    trend = _against(checkpoint, record.checkpoints[record.best], plan)
    return replace(checkpoint, fixed=fixed, broken=broken, against_best=trend)


def changes(before: Checkpoint, after: Checkpoint) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What was fixed, and what broke. A test that was weakened, or did not get to run, was not fixed."""
    then, now = before.verified.failing, after.verified.failing
    fixed = [each for each in then if each not in now and each != "verify:change"]
    unproven = is_tampered(after) or _trend(after, before) == "worse" or _never_finished(after.verified)
    broken = [each for each in now if each not in then and not is_refusal(each)]
    return () if unproven else tuple(fixed), tuple(broken)


def is_tampered(checkpoint: Checkpoint) -> bool:
    untrue = checkpoint.verified.result == "pass" and checkpoint.verdict is not Verdict.DONE
    return checkpoint.rule == "tamper" or untrue or is_unearned(checkpoint.verified.failing)


def ran_no_test(verified: Verified) -> bool:
    read = verified.triage
    return verified.result == "fail" and read.passed == 0 and not (read.failed or read.failures)


def result_of(checkpoint: Checkpoint) -> str:
    """``2 failing, 10 passing, score 61``."""
    verified, read = checkpoint.verified, checkpoint.verified.triage
    if verified.result == "pass":
        words = ["the check passes" + (", but that does not count" if is_tampered(checkpoint) else "")]
    elif verified.vetoed:
        words = [one_line(verified.objections[0].message, 100)]
    elif ran_no_test(verified):
        words = [f"no test ran (exit {verified.exit_code})"]
    elif read.tool:
        words = [f"{max(read.failed or 0, len(read.failures))} failing"]
        words += [f"{read.passed} passing"] if read.passed else []
    else:
        words = [f"the check fails (exit {verified.exit_code})"]
    scored = verified.score is not None and verified.result != "partial"
    return ", ".join([*words, f"score {verified.score:g}"] if scored else words)


def change_of(checkpoint: Checkpoint) -> str:
    changed = checkpoint.changed
    if not changed.files:
        return "changed nothing"
    names = listed(changed.files, 3) if len(changed.files) <= 3 else plural(len(changed.files), "file")
    return f"changed {names} (+{changed.added} -{changed.removed})"


def account_of(turn: AgentTurn, checked: Verified) -> str:
    """What neither the diff nor the check's output shows of an iteration."""
    unseen = [] if checked.vetoed else [objection.message for objection in checked.objections]
    said = [f"the agent said: {one_line(turn.said, 600)}"] if turn.said else []
    return "; ".join([*turn.faults, *unseen, *said])


def _target(verified: Verified) -> str:
    if verified.result == "pass":
        return ""
    return one_line(verified.objections[0].message, 200) if verified.vetoed else headline(verified.triage)


def _against(checkpoint: Checkpoint, best: Checkpoint, plan: RunPlan) -> Literal["better", "same", "worse"]:
    if checkpoint.verdict is Verdict.DONE:
        return "better"
    if is_tampered(checkpoint):
        return "worse"
    trend = _trend(checkpoint, best, -1 if plan.score and plan.score.lower_is_better else 1)
    forbidden = any(each.id == "verify:forbidden" for each in checkpoint.verified.objections)
    return "same" if trend == "better" and forbidden else trend


def _trend(checkpoint: Checkpoint, other: Checkpoint, sign: int = 0) -> Literal["better", "same", "worse"]:
    """With no ``sign``, scores are left out."""

    def measured(verified: Verified) -> Measure:
        return measure(
            verified.triage, verified.score * sign if verified.score is not None and sign else None
        )

    now, then = checkpoint.verified, other.verified
    if _never_finished(now) != _never_finished(then):
        return "worse" if _never_finished(now) else "better"
    if (now.triage.result == "fail") != (then.triage.result == "fail") and None in (now.score, then.score):
        return "worse" if now.triage.result == "fail" else "better"
    return compare(measured(now), measured(then)).value


def _never_finished(verified: Verified) -> bool:
    return verified.outage or any(each.id == CUT_SHORT for each in verified.objections)
