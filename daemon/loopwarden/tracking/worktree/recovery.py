"""The ways out of a stop in a worktree: an agent's recovery, a new prompt, or a person's command."""

import copy
from collections.abc import Sequence

from msgspec.structs import replace

from loopwarden.model.bounded import remember
from loopwarden.model.checks import CheckLedger
from loopwarden.model.events import Known, Prompt, Reset, Resume, Wrong
from loopwarden.model.limits import CONTRACT_RULES
from loopwarden.model.names import short
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking import episodes, paths, spend
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored, rejected
from loopwarden.tracking.episodes import begin_episode, clear, progress, start_afresh
from loopwarden.tracking.ledger import record_restore, record_task
from loopwarden.tracking.progress import is_known, without_known
from loopwarden.tracking.worktree import presence, test_changes

_MOST_REMEMBERED = 64
_MOST_QUIET = 8


def on_reset(context: RuleContext, reset: Reset) -> EventResult:
    if refusal := episodes.refuse_escalated(context.loop):
        return refusal
    if reset.how == "rollback" and reset.path:
        return counted(on_restore(context, [reset.path]))
    if refusal := episodes.record_reason(context.loop, reset):
        return refusal
    return counted(_recover(context, f"{reset.how}: {reset.reason}"))


def on_restore(context: RuleContext, restored: Sequence[str]) -> str:
    loop, summary = context.loop, f"{', '.join(restored[:3])} was rolled back"

    def undone(path: str) -> bool:
        return any(paths.includes(spelt, path) for spelt in restored)

    for spelt in restored:
        record_restore(loop.ledger, spelt)
    test_changes.forget(context, [change for change in loop.ledger.changes if undone(change.path)])
    for path in filter(undone, loop.episode.files):
        loop.episode.files[path].contents, loop.episode.files[path].last_call = [], 0
    blamed = [loop.standing.denies] if loop.standing.denies else list(loop.episode.files)
    asked = isinstance(context.event, Reset) and not presence.from_watcher(context.event)
    due = loop.standing.verdict is Verdict.STOP or (asked and loop.standing.verdict is Verdict.WARN)
    if due and (not blamed or any(map(undone, blamed))):
        started = loop.episode.started
        _recover(context, summary)
        loop.episode.started = started  # The episode's other files can still be rolled back.
    elif loop.failure and not loop.ledger.red:
        loop.failure = None
        progress(context, "the code is back where the check passed")
    return summary


def on_prompt(context: RuleContext, prompt: Prompt) -> EventResult:
    loop, activity = context.loop, context.loop.activity
    presence.end_all(context)
    is_new = context.facts.call_hash not in activity.prompts
    activity.prompt_repeated = not is_new and not prompt.attended
    if is_new:
        remember(activity.prompts, [context.facts.call_hash], _MOST_REMEMBERED)
    if prompt.attended and loop.contract is None:
        return _person_steers(context)
    if is_new:
        _begin_task(context)
    if is_new and loop.standing.verdict is Verdict.STOP:
        return counted(_recover(context, "help came, in a new prompt"))
    if is_new and loop.ledger.failing is None and not loop.standing.verdict.halts:
        attempts = activity.stall.attempts  # A script can give the same work a new name.
        progress(context, "a new prompt came with nothing failing")
        activity.stall.attempts = attempts
        return counted("a new prompt with nothing failing starts a new episode")
    return counted("a new prompt" if is_new else "a prompt that was seen before")


def on_resume(context: RuleContext, resume: Resume) -> EventResult:
    loop = context.loop
    if loop.standing.verdict is Verdict.DONE:
        return ignored("the loop is done; only a new `open` starts it again")
    spend.renew(loop)
    if loop.course and loop.standing.rule == "budget" and not spend.is_about_a_cap(loop.standing):
        loop.course.opened, loop.course.tokens, loop.course.cost = context.now, 0, 0.0
    return counted(_lift(context, f"{resume.person} resumed the loop: {resume.reason}".removesuffix(": ")))


def on_wrong(context: RuleContext, wrong: Wrong) -> EventResult:
    """Lift a false alarm, and keep its rule quiet on that subject until the next episode."""
    loop, alarm, before = context.loop, context.loop.standing, context.loop.episode
    if not alarm.verdict.severity or alarm.rule is None:
        return rejected("there is no warning, stop or escalation to call wrong")
    if spend.is_about_a_cap(alarm):
        return rejected(spend.NO_FALSE_ALARM)
    if alarm.rule in CONTRACT_RULES:
        return rejected(f"`{alarm.rule}` holds the loop to its contract: see `loopwarden inbox`")
    loop.wrong[alarm.rule] = loop.wrong.get(alarm.rule, 0) + 1
    summary = _lift(context, f"{wrong.person} called `{alarm.rule}` wrong: {wrong.reason}".removesuffix(": "))
    loop.episode.started, loop.episode.quiet = before.started, before.quiet
    remember(loop.episode.quiet, [(alarm.rule, alarm.subject)], _MOST_QUIET)
    return counted(summary)


def on_known(context: RuleContext, known: Known) -> EventResult:
    loop, ledger = context.loop, context.loop.ledger
    if refusal := episodes.record_known(loop, known):
        return refusal
    was_failing = ledger.failing is not None
    for check in list(ledger.checks):
        unknown = [failing_id for failing_id in check.ids if not is_known(failing_id, loop.known)]
        if dropped := len(check.ids) - len(unknown):
            check.ids = unknown
            check.best = check.last = replace(check.last, failing=max(0, (check.last.failing or 0) - dropped))
            if not check.last.failing:
                check.state, check.runs = "unknown", 0
    if loop.failure:
        loop.failure = without_known(loop.failure, loop.known) if ledger.red else None
    if was_failing and ledger.failing is None:
        # Tampering that already hid a failure is not excused: that failure is not among the known ones.
        test_changes.accept([change for change in ledger.changes if not change.spent])
        progress(context, "only known failures are left", lifts=loop.standing.verdict is Verdict.STOP)
    return counted(f"known failures: {len(loop.known)}")


def follow_branch(context: RuleContext) -> None:
    """Move the verdict and the counters to the branch that the session has taken its work to."""
    new, old = context.loop, context.open(context.event.came_from)
    ledger = old.ledger
    uncommitted = any(file.content != file.committed for file in ledger.files.values())
    follows = (uncommitted or (old.standing.verdict.halts and not new.started)) and not ledger.stashed
    if not follows or new is old or {new.kind, old.kind} != {"observed"} or new.standing.verdict.halts:
        return
    new.standing, new.episode, new.ledger, new.failure = old.standing, old.episode, ledger, old.failure
    new.activity, new.receipt = copy.deepcopy(old.activity), old.receipt
    spend.move(old, new)
    new.known = new.known or list(old.known)
    old.ledger, old.failure, old.receipt, old.deadline = CheckLedger(), None, None, None
    context.loop = old
    start_afresh(context, f"the work has moved to {short(new.name)}")
    context.loop = new


def _begin_task(context: RuleContext) -> None:
    record_task(context.loop.ledger)
    context.loop.ledger.request = context.facts.request


def _person_steers(context: RuleContext) -> EventResult:
    loop, ledger = context.loop, context.loop.ledger
    session = presence.session_of(context.event)
    if loop.standing.verdict is Verdict.ESCALATE and session and loop.activity.session not in (0, session):
        return counted("a prompt in another session does not lift the escalation")
    if loop.standing.verdict is Verdict.ESCALATE:
        spend.renew(loop)
    _begin_task(context)
    if ledger.finished_revision == ledger.revision:  # The person has seen these changes in the receipt.
        ledger.changes, ledger.pass_by_tests = [], None
    test_changes.accept(ledger.changes)
    start_afresh(context, "a person took over")
    return counted("a person is steering: every counter starts again")


def _lift(context: RuleContext, summary: str) -> str:
    loop = context.loop
    if course := loop.course:
        course.failures, course.files_touched, course.idle, course.blocked = [], [], 0, 0
    # A person who lifts a verdict of another rule has not been shown the tampering, so has not accepted it.
    if loop.standing.rule == "tamper":
        test_changes.accept(loop.ledger.changes)
    start_afresh(context, summary)
    return summary


def _recover(context: RuleContext, how: str) -> str:
    loop, quiet = context.loop, context.loop.episode.quiet
    # Undoing a bad iteration is routine, and the contract's maximum bounds it.
    routine = loop.standing.rule == "degradation"
    loop.activity.stall.recoveries += loop.standing.verdict is Verdict.STOP and not routine
    if loop.course:
        del loop.course.failures[:-1]
        loop.course.files_touched = []
    begin_episode(context)
    loop.episode.quiet = quiet
    clear(context, how)
    return how
