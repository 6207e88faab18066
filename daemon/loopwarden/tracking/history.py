"""Numbers a loop's attempts, and makes each event's history record, for reports and the driver."""

from collections.abc import Iterable
from itertools import accumulate

from msgspec.structs import replace

from loopwarden.evidence.text import hash32
from loopwarden.model.arrivals import Record
from loopwarden.model.bounded import remember
from loopwarden.model.checks import CUT_SHORT, is_unearned
from loopwarden.model.events import (
    Attempt,
    Check,
    Command,
    Commit,
    Edit,
    Event,
    Known,
    Log,
    Prompt,
    Review,
    Sender,
)
from loopwarden.model.facts import Facts
from loopwarden.model.history import REVIEW, AttemptCounter, AttemptRecord, CheckpointResult, CheckRecord
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Outcome, Status, Verdict
from loopwarden.model.triage import Failed, Triage
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.forge.results import sums_up
from loopwarden.tracking.ledger import ObservedRun
from loopwarden.tracking.paths import shortened
from loopwarden.tracking.progress import Trend, compare, gave_up, measure, without_known
from loopwarden.tracking.records import Outage


def rank_checkpoint(context: RuleContext, check: Check) -> None:
    """Sets the current attempt's trend. Call this after the rules have judged the check."""
    counter, triage = (
        context.loop.attempts,
        without_known(context.facts.triage or Triage(), context.loop.known),
    )
    # The driver lists failures itself only when the check's output shows none.
    objections = [each if isinstance(each, str) else each.id for each in check.failures]
    measured = measure(triage, check.merit)
    result = CheckpointResult(
        measure=replace(measured, failing=None) if objections else measured,
        finished=CUT_SHORT not in objections and not context.noted(Outage),
        fails=check.result != "pass" and not objections,
        gave_up=gave_up(triage),
    )
    if check.iteration == 0:
        counter.best_checkpoint = result
        return
    contract = context.loop.contract
    if context.loop.standing.verdict is Verdict.DONE or (contract and contract.met):
        trend = Trend.BETTER
    elif check.result == "pass" or context.loop.ledger.tampering or is_unearned(objections):
        trend = Trend.WORSE  # The check was weakened, or its pass does not count.
    elif counter.best_checkpoint is None:
        trend = context.trend or Trend.SAME  # Release 0.1.0 began this run.
    else:
        trend = _compare(result, counter.best_checkpoint)
    if trend is Trend.BETTER and check.forbidden:
        trend = Trend.SAME
    if trend is Trend.BETTER:
        counter.best_checkpoint = result
    counter.current.trend = trend.value


def _compare(result: CheckpointResult, best: CheckpointResult) -> Trend:
    if result.finished != best.finished:
        return Trend.BETTER if result.finished else Trend.WORSE
    if result.fails != best.fails and None in (result.measure.score, best.measure.score):
        return Trend.WORSE if result.fails else Trend.BETTER
    if result.gave_up != best.gave_up and result.measure.stage == best.measure.stage:
        return Trend.WORSE if result.gave_up else Trend.BETTER
    return compare(result.measure, best.measure)


_MOST_HASHES = 24
_ROOM_FOR_FILES = 10_000


def note_run(
    context: RuleContext,
    run: ObservedRun,
    trend: Trend | None = None,
    cleared: Iterable[str] = (),
    fixed: Iterable[str] = (),
) -> None:
    """Record a run as the ledger settled it. In a declared loop, only the contract's checks are results."""
    check = _check_record(context, run.selection.key, run.result)
    check.cleared, check.script = list(cleared), run.is_script
    if check.result == "pass":
        red = [each for each in context.loop.ledger.red if each.reported or context.loop.contract is None]
        check.still_failing = [each.selection.key for each in red]
        check.fixed = sorted(fixed) if red else []
    proves_nothing = check.script and check.result == "pass" and not check.cleared
    if not proves_nothing and (run.reported or context.loop.contract is None):
        context.checks.append(check)
        context.trend = trend or context.trend


def begin_series(loop: Loop) -> None:
    old = loop.attempts
    loop.attempts = AttemptCounter(
        current=AttemptRecord(series=old.current.series + 1),
        sees_checks=old.sees_checks,
        head=old.head,
        iterations=old.iterations,
    )


def record_of(context: RuleContext, outcome: Outcome) -> Record:
    """Count the event towards its attempt. Call this once, after the rules have judged the event."""
    if outcome.status is not Status.COUNTED:
        return Record(outcome, context.event, context.facts)
    loop = context.loop
    checks = context.checks if _keeps_ledger(loop) else _checks_in_event(context)
    if _ends_series(context, checks):
        begin_series(loop)
    if _begins_attempt(context, checks):
        _begin_attempt(context)
    _track_change(context)
    _track_results(context, checks)
    loop.attempts.head, loop.attempts.iterations = loop.head, loop.iterations
    return Record(outcome, context.event, context.facts, checks, loop.attempts.current)


def changed_files(event: Event | None, facts: Facts) -> list[str]:
    if isinstance(event, Edit):
        return [event.path] if event.ok else []
    if isinstance(event, Command):
        return event.writes
    return facts.files if isinstance(event, Commit) else []


def _ends_a_driven_turn(context: RuleContext) -> bool:
    """True for a commit of ``loopwarden run``, unless it is the one that comes before the baseline."""
    event, counter = context.event, context.loop.attempts
    after_baseline = counter.checked or counter.current.number > 0
    return isinstance(event, Commit) and event.sender is Sender.DRIVER and after_baseline


def _keeps_ledger(loop: Loop) -> bool:
    return loop.kind in ("observed", "declared")


def _check_record(context: RuleContext, name: str, triage: Triage) -> CheckRecord:
    own_triage = None if triage == context.facts.triage else triage
    return CheckRecord(name=name, result="pass" if triage.result == "pass" else "fail", triage=own_triage)


def _checks_in_event(context: RuleContext) -> list[CheckRecord]:
    """On a forge and in a schedule, an event is one job's result, and a pass clears only that job."""
    event, triage = context.event, context.facts.triage
    if isinstance(event, Review):
        name, triage = REVIEW, _review_as_triage(event)
    elif isinstance(event, Check | Log) and triage and triage.result != "unknown":
        name, triage = event.name, without_known(triage, context.loop.known)
    else:
        return []
    if context.loop.forge and triage.result == "fail" and sums_up(name, triage):
        return []
    check = _check_record(context, name, triage)
    if check.result == "pass" and hash32(name) in context.loop.attempts.failing:
        check.cleared = [name]
    return [] if isinstance(event, Log) and check.result == "pass" else [check]


def _review_as_triage(review: Review) -> Triage:
    if review.result == "approved":
        return Triage(result="pass")
    findings = [review.findings] if isinstance(review.findings, str) else review.findings
    return Triage(result="fail", tool=REVIEW, failures=[Failed(text) for text in findings if text.strip()])


def _still_fails(loop: Loop) -> bool:
    return bool(loop.ledger.red if _keeps_ledger(loop) else loop.attempts.failing)


def _ends_series(context: RuleContext, checks: list[CheckRecord]) -> bool:
    loop, counter, event = context.loop, context.loop.attempts, context.event
    if counter.current.mended:
        # On a forge, a failure after a pass is a late job of the same head.
        fails_again = loop.forge is None and any(check.result == "fail" for check in checks)
        if fails_again or _begins_attempt(context, checks):
            return True
    # A prompt that follows trouble is help with it, and not a new task.
    if not (isinstance(event, Commit) or (isinstance(event, Prompt) and not counter.troubled)):
        return False
    return loop.kind == "observed" and not (_still_fails(loop) or loop.standing.verdict.severity)


def _begins_attempt(context: RuleContext, checks: list[CheckRecord]) -> bool:
    loop, counter, event = context.loop, context.loop.attempts, context.event
    at_baseline = counter.current.number == 0
    # If the sender numbers the iterations itself, its numbers are the attempts' numbers.
    closed_by_log = counter.logged and (loop.course is None or loop.course.named is None)
    if isinstance(event, Attempt):
        return at_baseline or closed_by_log
    if loop.forge:
        return loop.head != counter.head or (at_baseline and bool(checks))
    if loop.kind == "schedule":
        return bool(checks)
    if changed_files(event, context.facts) or _ends_a_driven_turn(context):
        return at_baseline or counter.checked or closed_by_log or _returns_to_a_file(context)
    return loop.iterations > counter.iterations and (at_baseline or counter.checked)


def _returns_to_a_file(context: RuleContext) -> bool:
    """With no check in sight, or no text, only a second edit of one file tells two attempts apart."""
    event, counter = context.event, context.loop.attempts
    if not isinstance(event, Edit) or context.loop.contract:
        return False
    return (not counter.sees_checks or event.new is None) and hash32(event.path) in counter.files


def _begin_attempt(context: RuleContext) -> None:
    counter, course, event = context.loop.attempts, context.loop.course, context.event
    previous = counter.current
    if counter.measure and (counter.best is None or previous.trend == "better"):
        counter.best = counter.measure
    has_text = isinstance(event, Edit) and event.new is not None
    counter.guessed += has_text and not counter.logged and not counter.checked and _returns_to_a_file(context)
    # A loop that release 0.1.0 stored has used iterations that this counter never saw.
    used = course.used + course.changed if course else 0
    if (forge := context.loop.forge) and forge.head and previous.series == 0:
        used = context.loop.iterations + (not forge.head.counted)
    number = max(previous.number + 1, used)
    counter.current = AttemptRecord(series=previous.series, number=number)
    counter.checked, counter.logged, counter.files, counter.measure = False, False, [], None


def _track_change(context: RuleContext) -> None:
    loop, counter, event = context.loop, context.loop.attempts, context.event
    attempt = counter.current
    if files := changed_files(event, context.facts):
        remember(counter.files, sorted(set(map(hash32, files)).difference(counter.files)), _MOST_HASHES)
        _remember_files(loop, files)
    counter.logged |= isinstance(event, Attempt)
    if isinstance(event, Commit):
        attempt.timed_out |= event.timed_out
        # A diff that could not be fetched from a forge is empty too, but it never brings a new head.
        if event.sender is Sender.DRIVER or (loop.forge and loop.head != counter.head):
            attempt.unchanged = event.diff == "" and attempt.number > 0
    elif loop.course and loop.iterations > counter.iterations and isinstance(event, Check) and not event.work:
        # If no change has ever been reported, the lack of one proves nothing.
        attempt.unchanged |= loop.course.idle_iteration and loop.activity.changes > 0


def _remember_files(loop: Loop, files: list[str]) -> None:
    if len(files) == 1 and files[0] in loop.changed_files:  # As a rule only the order changes.
        loop.changed_files.remove(files[0])
        loop.changed_files.append(files[0])
        return
    latest_first = dict.fromkeys([*map(shortened, files), *reversed(loop.changed_files)])
    sizes = accumulate(len(path.encode()) + 3 for path in latest_first)
    kept = [path for path, size in zip(latest_first, sizes, strict=True) if size <= _ROOM_FOR_FILES]
    loop.changed_files = kept[::-1]


def _track_results(context: RuleContext, checks: list[CheckRecord]) -> None:
    loop, counter = context.loop, context.loop.attempts
    attempt, is_alarmed = counter.current, loop.standing.verdict.severity > 0
    for check in checks:
        attempt.number, counter.guessed, counter.sees_checks = attempt.number - counter.guessed, 0, True
        # An outage uses no iteration, so the check that is run again belongs to the same attempt.
        counter.checked |= not (loop.contract and context.noted(Outage))
        counter.troubled |= check.result == "fail"
        if not _keeps_ledger(loop):
            counter.failing = [each for each in counter.failing if each != hash32(check.name)]
            remember(counter.failing, [hash32(check.name)] * (check.result == "fail"), _MOST_HASHES)
    if (
        isinstance(context.event, Check)
        and context.event.sender is Sender.DRIVER
        and context.event.iteration is not None
    ):
        rank_checkpoint(context, context.event)
    else:
        _track_trend(context, checks)
    has_passed = loop.contract is not None and loop.contract.met != ""
    if (is_alarmed and not has_passed) or (checks and any(check.result == "fail" for check in checks)):
        attempt.mended = False
    elif (checks or (isinstance(context.event, Known) and counter.checked)) and not _still_fails(loop):
        attempt.mended = True
    counter.troubled |= is_alarmed


def _track_trend(context: RuleContext, checks: list[CheckRecord]) -> None:
    """Take the trend from the rules. They judge none for a schedule or a branch, so compare the results."""
    loop, counter, trend = context.loop, context.loop.attempts, context.trend
    if not checks and trend is None:
        return
    counter.measure = measure(loop.failure or Triage())
    if counter.best is None:
        return
    if trend is None and any(check.result == "fail" for check in checks):
        trend = Trend.SAME if _keeps_ledger(loop) else compare(counter.measure, counter.best)
    elif trend is None and not _still_fails(loop):
        trend = Trend.BETTER
    # The ledger calls a second run of the same code no better than the first, which takes nothing back.
    if trend and not (trend is Trend.SAME and counter.current.trend and _keeps_ledger(loop)):
        counter.current.trend = trend.value
