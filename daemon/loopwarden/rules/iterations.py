"""A declared loop's check: the baseline, an iteration or a re-run, under the strict rules."""

from loopwarden.evidence.text import mark
from loopwarden.model.bounded import remember
from loopwarden.model.episode import Course
from loopwarden.model.events import Check
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules import (
    blast_radius,
    degradation,
    max_iterations,
    oscillation,
    results,
    same_failure,
    stuck,
)
from loopwarden.rules.progress import Trend
from loopwarden.rules.standing import counted, impose
from loopwarden.rules.step import Ruling, Step

_MOST = 16


def on_check(step: Step, check: Check, run: results.Run) -> Ruling:
    course, name = step.loop.course, run.selection.key
    assert course is not None
    changed, touched = course.changed, len(course.touched)
    begins = _begin_iteration(step, course, check)
    rerun = mark(name) in course.judged
    if not rerun:
        remember(course.judged, [mark(name)], _MOST)
    if check.work and run.result.result != "pass":
        finding = stuck.judge(step, course, check.work)
        return counted(step, f"iteration {course.used}: {check.work}", max_iterations.judge(step), finding)
    if run.result.result == "pass":
        return _passed(step, run, flaky=rerun and results.red_for(step, run.selection) is not None)
    if rerun and (red := results.red_for(step, run.selection)):
        agrees = red.fingerprints == ([run.result.fingerprint] if run.result.fingerprint else [])
        return Ruling(
            Status.COUNTED, "a re-run, not an iteration" + ("" if agrees else "; the failure is flaky")
        )
    return _failed(step, course, run, changed=changed, touched=touched if begins else None)


def _begin_iteration(step: Step, course: Course, check: Check) -> bool:
    if check.iteration is None:
        begins = course.changed or check.work is not None
    else:
        begins = check.iteration > 0 and (check.iteration != course.named or course.changed)
        course.named = check.iteration
    if begins:
        course.used += 1
        step.loop.iterations += 1
        course.judged = []
    course.changed, course.touched = False, []
    return begins


def _passed(step: Step, run: results.Run, *, flaky: bool) -> Ruling:
    loop, name = step.loop, run.selection.key
    assert loop.contract is not None
    assert loop.course is not None
    if results.red_for(step, run.selection):
        loop.course.failures = []
    reason, finding = results.passed(step, run)
    if finding or loop.standing.rule == "gate" or any(red.reported for red in loop.activity.red):
        return counted(step, reason, finding)
    summary = f"{name} passes after {loop.course.used} of {loop.contract.max} iterations"
    if flaky:
        summary += "; it passed on a re-run with no change, so the failure was flaky"
    if rewritten := loop.course.rewritten:
        summary += f"; assertions in {', '.join(rewritten)} changed on the way, so review those"
    evidence = (f"goal: {loop.contract.goal}",) if loop.contract.goal else (f"{name}: pass",)
    loop.standing = Finding(Verdict.DONE, None, summary, evidence, "The goal is met. Change nothing more.")
    loop.failure, loop.activity.red = None, []
    return Ruling(Status.COUNTED, summary)


def _awaits_another(step: Step, course: Course) -> bool:
    """Another failing check has yet to report on this iteration, and may show progress."""
    return any(
        red.reported and mark(red.selection.key) not in course.judged for red in step.loop.activity.red
    )


def _failed(step: Step, course: Course, run: results.Run, *, changed: bool, touched: int | None) -> Ruling:
    name, fingerprint = run.selection.key, run.result.fingerprint
    red, trend = results.failed(step, run)
    red.fingerprints = [fingerprint] if fingerprint else []
    if trend is Trend.BETTER:
        course.failures, course.radius, touched = [], [], None
    own = f"{mark(name):x} "
    earlier = [failure.removeprefix(own) for failure in course.failures if failure.startswith(own)]
    if fingerprint is None:
        # A failure that says nothing is the same as the last only if nothing changed.
        silent = f"{mark(name)}:{step.loop.activity.changes}"
        fingerprint = silent if not changed or silent not in earlier else f"{silent}+"
    remember(course.failures, [own + fingerprint], _MOST)
    if _awaits_another(step, course):
        earlier = []
    if not course.used:
        return Ruling(Status.COUNTED, f"the baseline fails: {red.headline}")
    findings = (
        max_iterations.judge(step),
        degradation.judge(step, red) if trend is Trend.WORSE else None,
        oscillation.judge_strictly(step, red, earlier, fingerprint),
        same_failure.judge_strictly(step, red, earlier, fingerprint),
        blast_radius.judge(step, course, touched) if touched is not None else None,
    )
    if finding := next((each for each in findings if each and not step.is_off(each)), None):
        impose(step, finding, blocker=name)
        if finding.rule == "max-iterations":  # it closes the loop, whatever stood before
            step.loop.standing = finding
        return Ruling(Status.COUNTED, finding.summary)
    better = " with progress" if trend is Trend.BETTER else ""
    return Ruling(Status.COUNTED, f"iteration {course.used} fails{better}: {red.headline}")
