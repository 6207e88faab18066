"""Answers an intent by the verdict that stands: what is denied, and what waits at a gate."""

from loopwarden.evidence.files import is_plan
from loopwarden.evidence.text import one_line
from loopwarden.model.events import Intent
from loopwarden.model.facts import ShellEffects
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.tracking import paths
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored
from loopwarden.tracking.records import ClosedGate, Denial
from loopwarden.tracking.worktree import presence


def on_intent(context: RuleContext, intent: Intent) -> EventResult:
    result = _answer(context, intent)
    if not (result.deny and context.policy.enforce):
        presence.begin(context, paths.kept(intent.path) if intent.path else None)
    return result


def _answer(context: RuleContext, intent: Intent) -> EventResult:
    loop, standing, shell = context.loop, context.loop.standing, context.facts.shell or ShellEffects()
    if shell.reserved:
        return _denied(f"{shell.reserved} is for a person to give; ask one")
    if standing.verdict is Verdict.DONE:
        return ignored("the loop is done")
    if standing.verdict is Verdict.ESCALATE:
        if shell.reads and intent.path is None:
            return counted("reading stays open")
        if standing.rule == "infrastructure" and shell.checks and not (shell.writes or shell.gates):
            return counted("the check may be run again, and its pass lifts the escalation")
        return _denied(f"the loop waits for a person: {standing.summary}")
    if loop.contract and loop.course and (closed := [g for g in shell.gates if g not in loop.contract.allow]):
        context.note(ClosedGate(closed[0], intent.command or ""))
        loop.course.before_gate = standing
        return _denied(f"`{closed[0]}` needs a person's approval")
    if standing.verdict is Verdict.STOP and (what := _stopped(context, intent, shell)):
        if context.policy.enforce and not (context.turn and context.turn == loop.episode.denied_turn):
            loop.episode.denials += 1
            loop.episode.denied_turn = context.turn
            context.note(Denial(loop.episode.denials, what))
        return _denied(f"{what} {'is' if context.policy.enforce else 'would be'} denied: {standing.summary}")
    return counted("allowed")


def _denied(reason: str) -> EventResult:
    return EventResult(Status.COUNTED, reason, deny=True)


def _stopped(context: RuleContext, intent: Intent, shell: ShellEffects) -> str | None:
    """Describe what the stop denies of this intent, or give None if it allows the intent."""
    episode = context.loop.episode
    written = [*filter(None, [intent.path]), *shell.writes]
    if denied := context.loop.standing.denies:
        stopped = {denied, *(path for path, work in episode.files.items() if work.stopped)}
        spelt = [*shell.writes, *shell.captures]
        for path in sorted(stopped):
            if path == paths.kept(intent.path or "") or any(paths.same_file(each, path) for each in spelt):
                return f"editing {path}"
        return None
    if edited := next((path for path in written if not is_plan(path)), None):
        return f"editing {one_line(edited, 200)}"
    # After a pause the world may have changed, and with it the answer.
    paused = context.now - context.loop.activity.last >= context.limits.gap_minutes * 60
    stays_open = shell.own or shell.restores or shell.checks or paused
    if intent.command is not None and context.facts.said in episode.repeated and not stays_open:
        return f"repeating `{one_line(intent.command, 120)}`"
    return None
