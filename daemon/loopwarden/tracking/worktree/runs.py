"""Tracks the runs of checks and scripts: whether one is progress, and whether a failure was seen before."""

import re

from msgspec.structs import replace

from loopwarden.evidence.files import role_of
from loopwarden.evidence.runs import kind_of
from loopwarden.evidence.shell.runners import kinds_named
from loopwarden.evidence.text import hash32
from loopwarden.model.bounded import remember, touch
from loopwarden.model.checks import TrackedCheck
from loopwarden.model.episode import Sighting
from loopwarden.model.facts import EVERY_CHECK, INLINE, SUBAGENT, CheckRun, Selection
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Triage
from loopwarden.tracking import history, paths
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.episodes import begin_episode, progress
from loopwarden.tracking.ledger import (
    ObservedRun,
    changed_since,
    failing_ids,
    failure_left,
    find_check,
    is_inherited,
    record_failure,
    record_inherited,
    record_own_script,
    record_pass,
    record_reported_pass,
    record_unclear,
)
from loopwarden.tracking.progress import Trend, headline, trimmed, without_known
from loopwarden.tracking.records import FailureSighting, Outage, SameOutput
from loopwarden.tracking.worktree import test_changes

_MOST_SIGHTINGS = 40
_MOST_FAILURES = 4
# Any other program may rightly print the same output all through a refactoring.
_REPRODUCTION = re.compile(
    r"(?i)(?:^|[/_-])(?:repro(?:duc[a-z]*)?|(?:de)?bug|issue|test)(?![a-z])[\w-]*\.\w+$"
)


def on_call(context: RuleContext) -> str:
    """Track what a call ran, or what it showed of an earlier run. Give the reason for the event's outcome."""
    ledger, facts = context.loop.ledger, context.facts
    runs = [replace(run, selection=_placed(context, run.selection)) for run in facts.runs]
    if started := [run.selection for run in runs if run.result == "started"]:
        ledger.awaited, ledger.awaited_at = started[-2:], ledger.revision
        return f"{started[-1].key} was started, and its result is not known yet"
    if not runs and facts.triage and ledger.awaited:
        runs = _awaited_run(context, facts.triage)
    reason = ""
    for run in runs:
        ledger.awaited = [each for each in ledger.awaited if each.key != run.selection.key]
        reason = _take(context, run) or reason
    return reason


def passed(context: RuleContext, run: ObservedRun) -> str:
    loop, ledger, key = context.loop, context.loop.ledger, run.selection.key
    was_failing = ledger.failing is not None
    was_red, failed_ids = ledger.red, failing_ids(ledger)
    mended, gained = record_pass(ledger, run)
    for red in mended:
        if not red.is_script and not red.is_outage:
            test_changes.on_mended(context, red, run.result, same=red.selection.key == key)
    if not run.is_script:
        loop.activity.outages = 0
        was_failing |= _age_scripts(context, run, mended=bool(mended))
    cleared = dict.fromkeys(red.selection.key for red in (*mended, *was_red) if red not in ledger.red)
    fixed = failed_ids - failing_ids(ledger)
    history.note_run(context, run, Trend.BETTER if gained and (cleared or fixed) else None, cleared, fixed)
    if cleared or fixed or not ledger.red:
        loop.failure = failure_left(ledger, loop.failure or Triage(), fixed)
    if ledger.tampering and {"tests", "ci"} & set(run.selection.kinds) and (mended or not was_failing):
        if test_changes.spend(ledger) or loop.contract is not None:
            test_changes.note_tampering(context, passes=True)
        if not loop.standing.verdict.halts:
            begin_episode(context)
        return f"{key} passes, but only after the check was weakened"
    gained |= any(not red.is_script or not was_failing for red in mended)
    if not gained and (was_failing or run.is_script):
        return f"{key} passes, but that is not what fails" if was_failing else ""
    progress(context, f"{key} passes", lifts=_lifts(context, run, mended))
    return f"{key} passes"


def failed(context: RuleContext, run: ObservedRun) -> tuple[TrackedCheck, Trend]:
    """Record the failure. If it is better than the best so far, a new episode begins."""
    loop, ledger = context.loop, context.loop.ledger
    check, trend = record_failure(ledger, run, context.facts.places)
    decisive = not run.is_script or ledger.failing is None
    if decisive:
        loop.failure = trimmed(run.result)
    if not run.is_script:
        loop.activity.outages = 0
    if ledger.pass_by_tests and ledger.pass_by_tests.check == run.selection.key:
        ledger.pass_by_tests = None
    if trend is Trend.BETTER and (test_changes.spend(ledger) or not decisive):
        trend = Trend.SAME
    if trend is Trend.BETTER:
        check.fingerprints, check.attempts = [], 0
        progress(context, f"{run.selection.key} does better than before")
    history.note_run(context, run, trend)
    return check, trend


def failed_in_sight(context: RuleContext, run: ObservedRun) -> str:
    """Record a failure that the agent saw, and so may answer with an attempt."""
    check, trend = failed(context, run)
    context.loop.episode.setbacks += 1
    _count_sighting(context, check, run.result)
    reason = f"{run.selection.key} fails: {check.headline}".removesuffix(": ")
    return f"progress, but {reason}" if trend is Trend.BETTER else reason


def outage(context: RuleContext, run: ObservedRun) -> str:
    """Record a failure of the network, the disk or the runner. It counts only for `infrastructure`."""
    activity, key = context.loop.activity, run.selection.key
    earlier = find_check(context.loop.ledger, run.selection)
    # An agent that tries other tests, or whose changes move the error, is not waiting for one check.
    moved = earlier and earlier.fingerprints not in ([], [run.result.fingerprint])
    moved = moved and earlier and earlier.revision != context.loop.ledger.revision
    explores = not run.reported and (key != activity.outage_of or moved)
    activity.outages, activity.outage_of = 1 if explores else activity.outages + 1, key
    if not (earlier and earlier.runs and not earlier.is_outage):
        check, _ = record_failure(context.loop.ledger, run, [], is_outage=True)
        check.fingerprints = list(filter(None, [run.result.fingerprint]))
    context.note(Outage(activity.outages, (headline(run.result) or run.result.excerpt,), key))
    history.note_run(context, run)
    return f"{key} failed because of the machinery, not the code: run it again"


def _placed(context: RuleContext, selection: Selection) -> Selection:
    """Spell the selection's folder from the top of the worktree, as far as that is known."""
    folder = paths.from_the_top(context.loop.name, selection.folder or getattr(context.event, "folder", ""))
    folder = folder.strip("./") if selection.kinds and not folder.startswith(("/", "~", "$")) else ""
    return selection if folder == selection.folder else replace(selection, folder=folder)


def _awaited_run(context: RuleContext, result: Triage) -> list[CheckRun]:
    """A result that is shown later belongs to the check that was started, unless the code has changed."""
    ledger, kind = context.loop.ledger, kind_of(result)
    if changed_since(ledger, ledger.awaited_at) and result.result == "pass":
        return []
    fitting = [each for each in ledger.awaited if kind is None or kind in each.kinds]
    return [CheckRun(each, "fail" if result.result == "fail" else "pass", True) for each in fitting[-1:]]


def _take(context: RuleContext, seen: CheckRun) -> str:
    ledger, selection = context.loop.ledger, seen.selection
    result = context.facts.triage if seen.triaged and context.facts.triage else Triage()
    if ledger.stashed:
        record_inherited(ledger, result)
        return ""
    if selection.key == SUBAGENT:
        # A subagent's report counts only if its calls cannot be seen, as in many past transcripts.
        if not context.loop.activity.subagents:
            record_reported_pass(ledger, selection)
        return ""
    if _is_own_script(context, selection):
        selection = replace(selection, kinds=())
        record_own_script(ledger, selection)
    if seen.result != "unclear":
        result = without_known(
            replace(result, result="fail" if seen.result == "fail" else "pass"), context.loop.known
        )
    run = ObservedRun(selection, result if seen.result != "unclear" else Triage())
    if seen.result == "fail" and result.result != "pass":
        is_outage = result.category == "infrastructure" and not (run.is_script or _works_on_it(context, run))
        return outage(context, run) if is_outage else failed_in_sight(context, run)
    if run.is_script:
        return _script_ended(context, run)
    if seen.result == "unclear":
        record_unclear(ledger, run)
        return ""
    return passed(context, run)


def _works_on_it(context: RuleContext, run: ObservedRun) -> bool:
    """True if one test fails among passing ones while the agent changes code. The test may be at fault."""
    earlier = find_check(context.loop.ledger, run.selection)
    alone = run.result.failed == 1 and bool(run.result.passed)
    return alone and earlier is not None and earlier.revision != context.loop.ledger.revision


def _is_own_script(context: RuleContext, selection: Selection) -> bool:
    """True if the agent wrote the program for the moment, so that running it is not running the suite."""
    if not selection.script:
        return False
    if selection.script == INLINE or role_of(selection.script) == "scratch":
        return True
    files = context.loop.ledger.files
    written = any(file.created and paths.same_file(selection.script, path) for path, file in files.items())
    return written and role_of(selection.script) != "test"


def _script_ended(context: RuleContext, run: ObservedRun) -> str:
    """Track a script that showed no failure."""
    ledger, selection, facts = context.loop.ledger, run.selection, context.facts
    if not _is_own_script(context, selection):
        ledger.program_ran_at = ledger.revision
        # A script of the project's own may be its tests, if its name or its last line says so.
        if facts.tone == "passes" or "tests" in kinds_named(selection.key.lower()):
            vouching = Selection(key=f"{selection.key} (a script)", kinds=EVERY_CHECK, partial=True)
            record_unclear(ledger, ObservedRun(vouching, Triage()))
    if facts.tone == "values" and _REPRODUCTION.search(selection.script):
        unmoved = f"output {facts.output_hash}" in context.loop.episode.sightings
        if (times := _count(context, f"output {facts.output_hash}")) > 1:
            context.loop.episode.setbacks += 1
            context.note(SameOutput(selection.key, times))
        if unmoved:  # It printed the same before it last crashed, so running again is no progress.
            ledger.checks = [check for check in ledger.checks if check.selection.key != selection.key]
            return f"{selection.key} prints what it printed before"
    if facts.unfinished:
        return ""
    return passed(context, run._replace(result=Triage(result="pass")))


def _age_scripts(context: RuleContext, run: ObservedRun, *, mended: bool) -> bool:
    """True if a failing script is still the task: the agent has come back to it since the last pass."""
    ledger = context.loop.ledger
    if ledger.failing:
        return False
    stays = bool(run.result.passed) and not (mended or run.reported)
    recent = [check for check in ledger.red if check.is_script and stays]
    ledger.checks = [check for check in ledger.checks if not check.is_script or check in recent]
    for check in recent:
        check.state = "unknown"
    return any(check.runs > 1 for check in recent)


def _lifts(context: RuleContext, run: ObservedRun, mended: list[TrackedCheck]) -> bool:
    """True if this pass lifts a stop. If no check caused the stop, any passing tests lift it."""
    loop, blocker = context.loop, context.loop.activity.blocker
    if loop.standing.rule in ("gate", "stuck", "budget", "max-iterations"):
        return False
    if blocker == run.selection.key or any(red.selection.key == blocker for red in mended):
        return True
    unblamed = all(red.selection.key != blocker or red.is_script for red in loop.ledger.red)
    tested = run.reported or "tests" in run.selection.kinds
    return unblamed and tested and (bool(mended) or loop.standing.verdict is Verdict.STOP)


def _count_sighting(context: RuleContext, check: TrackedCheck, result: Triage) -> None:
    """Count the failure, as a whole and test by test, if an attempt was made since it was last counted."""
    episode, ledger, fingerprint = context.loop.episode, context.loop.ledger, result.fingerprint
    if fingerprint is None or check.failing_kinds == ("ci",):
        return
    if result.tool is None and not check.is_script:
        fingerprint = f"{context.facts.error or fingerprint}"  # No parser picked out the failure.
    attempted = all(seen.changes != context.loop.activity.changes for seen in episode.sightings.values())
    again = check.fingerprints[-1:] == [fingerprint]
    came_back = attempted and not again and fingerprint in check.fingerprints and not check.is_script
    if attempted and not again:
        remember(check.fingerprints, [fingerprint], _MOST_FAILURES)
    episode.failure_returns += came_back
    check.attempts = check.attempts + attempted if again else 0
    episode.failure_repeated = again or came_back
    times, test, test_times = _count(context, fingerprint), None, 0
    named = result.failures[: len(check.ids)] if result.stage == "test" and result.tool else []
    for each, failing_id in zip(named, check.ids, strict=False):
        old = hash32(failing_id) in ledger.inherited and not is_inherited(ledger, check)
        if failing_id == result.tool or old:
            continue
        times = max(times, _count(context, f"{hash32(failing_id + each.message):x}") if each.message else 0)
        if (count := _count(context, f"{hash32(failing_id):x}")) > test_times:
            test, test_times = failing_id, count
    context.note(FailureSighting(check, times, test, test_times, came_back))


def _count(context: RuleContext, failure: str) -> int:
    """Give the number of this sighting, or 0 if no attempt has been made since the last one."""
    changes, sightings = context.loop.activity.changes, context.loop.episode.sightings
    last = sightings.get(failure)
    if last and last.changes == changes:
        return 0
    count = last.count + 1 if last else 1
    touch(sightings, failure, Sighting(count, changes), _MOST_SIGHTINGS)
    return count
