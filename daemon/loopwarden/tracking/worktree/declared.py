"""Tracks a declared loop: its contract, and whether a check is the baseline, an iteration or a re-run."""

from msgspec.structs import replace

from loopwarden.evidence.text import clip, hash32
from loopwarden.model.bounded import remember
from loopwarden.model.checks import CheckLedger, TrackedCheck
from loopwarden.model.episode import IterationHistory, PastFailure
from loopwarden.model.events import Approve, Check, Extend, Finish, Handover, Open, Sender
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Contract, Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking import episodes, history, spend
from loopwarden.tracking.context import EventResult, RuleContext, counted, rejected
from loopwarden.tracking.episodes import begin_episode, clear, progress, start_afresh
from loopwarden.tracking.ledger import ObservedRun, find_check
from loopwarden.tracking.progress import Trend, what_fails
from loopwarden.tracking.records import FailedDelivery, FailedIteration, WorkItemEnded
from loopwarden.tracking.worktree import runs

_MOST = 16


def is_closed(loop: Loop) -> bool:
    is_used_up = loop.standing.rule in ("max-iterations", "budget") and not spend.is_about_a_cap(
        loop.standing
    )
    return is_met(loop) or is_used_up


def is_met(loop: Loop) -> bool:
    """True if the loop is done, or lacks only the success of its ``on_success`` command."""
    return loop.standing.verdict is Verdict.DONE or bool(loop.contract and loop.contract.met)


def on_open(context: RuleContext, event: Open) -> EventResult:
    loop, verdict = context.loop, context.loop.standing.verdict
    if loop.contract and verdict not in (Verdict.DONE, Verdict.ESCALATE):
        return rejected("the contract is locked: a running loop cannot be opened again")
    if loop.contract is None and verdict.halts:
        return rejected(f"the loop stands at {verdict}, and a contract does not lift that")
    if loop.contract is None and loop.standing.rule == "tamper" and loop.ledger.tampering:
        # The new contract's baseline would pass, and so would meet the goal.
        return rejected(f"{loop.standing.summary}; undo that, or have a person run `loopwarden wrong`")
    if verdict is Verdict.ESCALATE and event.sender.is_agent:
        return rejected("the loop is escalated, so only a person may open a new contract")
    if verdict is Verdict.ESCALATE:
        spend.renew(loop)
    if (event.on_success or event.work_item) and event.sender is not Sender.DRIVER:
        return rejected("`on_success` and `work_item` hold notices back, so only the driver may set them")
    loop.kind, loop.course = "declared", IterationHistory(opened=context.now)
    loop.contract = Contract(
        goal=clip(event.goal, 2000),
        check=clip(event.check, 1000),
        kind=event.kind,
        max=event.max or context.limits.max_iterations(event.kind),
        budget=event.budget,
        allow=list(dict.fromkeys(event.allow)),
        on_stall=event.on_stall,
        on_success=event.on_success,
        work_item=event.work_item,
    )
    loop.failure, loop.ledger, loop.receipt, loop.run = None, CheckLedger(), None, None
    start_afresh(context, "a new contract was opened")
    history.begin_series(loop)
    return counted(f"opened, for at most {loop.contract.max} iterations")


def on_extend(context: RuleContext, event: Extend) -> EventResult:
    loop, contract = context.loop, context.loop.contract
    if contract is None or loop.standing.verdict is Verdict.DONE:
        return rejected("there is no open contract to extend")
    if refusal := episodes.refuse_extension(event, contract.max):
        return refusal
    summary = f"the maximum was raised from {contract.max} to {event.max}: {event.reason}"
    contract.max = event.max
    if loop.standing.rule == "max-iterations":
        begin_episode(context)
        clear(context, summary)
    return counted(summary)


def on_approve(context: RuleContext, event: Approve) -> EventResult:
    """Opens one gate. The budget, the iterations, tampering and an earlier stop or warning all stay."""
    loop, contract, course = context.loop, context.loop.contract, context.loop.course
    if contract is None or course is None or loop.standing.verdict is Verdict.DONE:
        return rejected("there is no open contract, so there is no gate to approve")
    contract.allow = list(dict.fromkeys([*contract.allow, event.gate]))
    summary = f"{event.person} approved `{event.gate}`: {event.reason}".removesuffix(": ")
    if loop.standing.gate == event.gate:
        earlier, course.before_gate = course.before_gate, None
        if earlier and earlier.verdict is not Verdict.OK:
            loop.standing = earlier
        else:
            clear(context, summary)
    return counted(summary)


def on_finish(context: RuleContext, event: Finish) -> EventResult:
    loop, contract = context.loop, context.loop.contract
    if event.sender is not Sender.DRIVER or contract is None or not is_met(loop):
        return rejected("`finish` is for the driver to send, once the contract's check has passed")
    summary = contract.met or loop.standing.summary
    if event.error:
        contract.met, loop.standing = summary, Finding()
        context.note(FailedDelivery(event.error, event.output))
    else:
        contract.met, loop.standing = "", _done(contract, summary, "on_success: pass")
    return counted(event.error or summary)


def on_handover(context: RuleContext, event: Handover) -> EventResult:
    loop, contract = context.loop, context.loop.contract
    if event.sender is not Sender.DRIVER or not (contract and contract.work_item):
        return rejected("`handover` is for the driver to send, on the loop of a work item")
    if not loop.standing.verdict.halts:
        return counted("the item's loop is no longer halted")
    contract.way_out, context.hands_over = clip(event.command, 200), True
    advice = f"A person lets the work go on with `{contract.way_out}`."
    loop.standing = replace(loop.standing, summary=clip(event.summary, 800), next=advice)
    return counted(loop.standing.summary)


def _done(contract: Contract, summary: str, without_goal: str) -> Finding:
    evidence = f"goal: {contract.goal}" if contract.goal else without_goal
    return Finding(Verdict.DONE, None, summary, (evidence,), "The goal is met. Change nothing more.")


def on_check(context: RuleContext, check: Check, run: ObservedRun) -> EventResult:
    course, name = context.loop.course, run.selection.key
    assert course is not None
    context.loop.branch = clip(check.branch, 250) if check.branch else context.loop.branch
    changed, touched = course.changed, len(course.touched)
    begins = _begin_iteration(context, course, check)
    if begins:
        course.idle_iteration = not changed
    rerun = hash32(name) in course.judged
    if not rerun:
        remember(course.judged, [hash32(name)], _MOST)
    if check.work and run.result.result != "pass":
        _count_work(context, course, check)
        history.note_run(context, run, Trend.BETTER if check.work == "done" else None)
        return counted(f"iteration {course.used}: {check.work}")
    earlier = find_check(context.loop.ledger, run.selection)
    red = earlier if earlier and earlier.runs and not earlier.is_outage else None
    if run.result.result == "pass":
        return _passed(context, course, run, flaky=rerun and red is not None, mends=red is not None)
    if rerun and red:
        red.state = "red"
        history.note_run(context, run)
        agrees = red.fingerprints == ([run.result.fingerprint] if run.result.fingerprint else [])
        return counted("a re-run, not an iteration" + ("" if agrees else "; the failure is flaky"))
    return _failed(context, course, run, touched=touched if begins else None)


def _begin_iteration(context: RuleContext, course: IterationHistory, check: Check) -> bool:
    if check.iteration is None:
        begins = course.changed or check.work is not None
    else:
        begins = check.iteration > 0 and (check.iteration != course.named or course.changed)
        course.named = check.iteration
    if begins:
        course.used += 1
        context.loop.iterations += 1
        course.judged = []
    course.changed, course.touched = False, []
    return begins


def _count_work(context: RuleContext, course: IterationHistory, check: Check) -> None:
    if check.work == "done":
        course.idle = course.blocked = 0
        progress(context, "a work item is done")
    elif check.work == "blocked":
        # Skipping a blocked item is a normal way for a list to go on, so it is counted separately.
        course.idle, course.blocked = 0, course.blocked + 1
    else:
        course.idle += 1
    context.note(WorkItemEnded(course.blocked, course.idle, check.output))
    context.note(_iteration(context, course))


def _iteration(context: RuleContext, course: IterationHistory) -> FailedIteration:
    assert context.loop.contract is not None
    return FailedIteration("iteration", course.used, context.loop.contract.max, what_fails(context.loop))


def _unmet(context: RuleContext) -> list[TrackedCheck]:
    """List the contract's checks that failed and have not passed since."""
    return [
        check for check in context.loop.ledger.checks if check.reported and check.runs and not check.is_outage
    ]


def _passed(
    context: RuleContext, course: IterationHistory, run: ObservedRun, *, flaky: bool, mends: bool
) -> EventResult:
    loop, name = context.loop, run.selection.key
    assert loop.contract is not None
    if mends:
        course.failures = []
    reason = runs.passed(context, run)
    if loop.ledger.tampering or loop.standing.rule == "gate" or _unmet(context):
        return counted(reason)
    summary = f"{name} passes after {course.used} of {loop.contract.max} iterations"
    if flaky:
        summary += "; it passed on a re-run with no change, so the failure was flaky"
    if changed := dict.fromkeys(change.path for change in loop.ledger.changes):
        summary += f"; tests or checks were touched in {', '.join(changed)} on the way, so review those"
    if loop.contract.on_success:
        loop.contract.met, loop.standing = summary, Finding(summary=f"{summary}; on_success has yet to end")
    else:
        loop.standing = _done(loop.contract, summary, f"{name}: pass")
    loop.failure, loop.ledger.checks = None, [check for check in loop.ledger.checks if not check.runs]
    return counted(summary)


def _failed(
    context: RuleContext, course: IterationHistory, run: ObservedRun, *, touched: int | None
) -> EventResult:
    name, fingerprint = run.selection.key, run.result.fingerprint
    check, trend = runs.failed(context, run)
    context.loop.episode.setbacks += 1
    check.fingerprints = [fingerprint] if fingerprint else []
    if trend is Trend.BETTER:
        course.failures, course.files_touched = [], []
    elif touched is not None:
        remember(course.files_touched, [touched], _MOST)
    earlier = [each for each in course.failures if each.check == hash32(name)]
    # A failure with no output is the same as the last one only if nothing changed.
    fingerprint = fingerprint or f"silent {context.loop.activity.changes}"
    remember(course.failures, [PastFailure(hash32(name), fingerprint, not course.used)], _MOST)
    if not course.used:
        return counted(f"the baseline fails: {check.headline}".removesuffix(": "))
    if context.loop.run and context.loop.standing.gate:
        # The driver keeps to the maximum itself, so the gate need not give way to that rule.
        return counted(f"iteration {course.used} ended at a gate: {check.headline}".removesuffix(": "))
    if any(hash32(other.selection.key) not in course.judged for other in _unmet(context)):
        earlier = []  # Another failing check has yet to report on this iteration, and may show progress.
    baseline = next((each.fingerprint for each in earlier if each.is_baseline), None)
    # An iteration that made no attempt on the code repeats the baseline, so the baseline counts too.
    no_attempt = course.idle_iteration or context.loop.ledger.tampering
    attempts = [each.fingerprint for each in earlier if no_attempt or not each.is_baseline]
    iteration = _iteration(context, course)._replace(check=name, headline=check.headline, trend=trend)
    iteration = iteration._replace(failure=fingerprint, earlier=attempts, baseline=baseline)
    context.note(iteration._replace(result=check.last, best=check.best, files_touched=course.files_touched))
    better = " with progress" if trend is Trend.BETTER else ""
    return counted(f"iteration {course.used} fails{better}: {check.headline}".removesuffix(": "))
