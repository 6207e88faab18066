"""Answers an intent by the verdict that stands: what is denied, and what waits at a gate."""

from loopwarden.evidence.files import is_plan
from loopwarden.evidence.text import one_line
from loopwarden.model.events import Intent
from loopwarden.model.facts import ShellEffects
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.tracking import paths
from loopwarden.tracking.context import EventResult, RuleContext, counted
from loopwarden.tracking.worktree import presence


def on_intent(step: RuleContext, intent: Intent) -> EventResult:
    ruling = _answer(step, intent)
    if not (ruling.deny and step.policy.enforce):
        presence.begin(step, paths.kept(intent.path) if intent.path else None)
    return ruling


def _answer(step: RuleContext, intent: Intent) -> EventResult:
    loop, standing, shell = step.loop, step.loop.standing, step.facts.shell or ShellEffects()
    if shell.reserved:
        return _denied(f"{shell.reserved} is for a person to give; ask one")
    if standing.verdict is Verdict.DONE:
        return EventResult(Status.IGNORED, "the loop is done")
    if standing.verdict is Verdict.ESCALATE:
        if shell.reads and intent.path is None:
            return counted("reading stays open")
        if standing.rule == "infrastructure" and shell.checks and not (shell.writes or shell.gates):
            return counted("the check may be run again, and its pass lifts the escalation")
        return _denied(f"the loop waits for a person: {standing.summary}")
    if loop.contract and loop.course and (closed := [g for g in shell.gates if g not in loop.contract.allow]):
        step.update.gate, loop.course.before_gate = closed[0], standing
        return _denied(f"`{closed[0]}` needs a person's approval")
    if standing.verdict is Verdict.STOP and (what := _stopped(step, intent, shell)):
        if step.policy.enforce and not (step.turn and step.turn == loop.episode.denied_turn):
            loop.episode.denials += 1
            loop.episode.denied_turn, step.update.denied = step.turn, what
        return _denied(f"{what} {'is' if step.policy.enforce else 'would be'} denied: {standing.summary}")
    return counted("allowed")


def _denied(reason: str) -> EventResult:
    return EventResult(Status.COUNTED, reason, deny=True)


def _stopped(step: RuleContext, intent: Intent, shell: ShellEffects) -> str | None:
    """What the stop denies of this intent."""
    episode = step.loop.episode
    written = [*filter(None, [intent.path]), *shell.writes]
    if denied := step.loop.standing.denies:
        stopped = {denied, *(path for path, work in episode.files.items() if work.stopped)}
        spelt = [*shell.writes, *shell.captures]
        for path in sorted(stopped):
            if path == paths.kept(intent.path or "") or any(paths.same_file(each, path) for each in spelt):
                return f"editing {path}"
        return None
    if edited := next((path for path in written if not is_plan(path)), None):
        return f"editing {one_line(edited, 200)}"
    # After a pause the world may have changed, and with it the answer.
    paused = step.now - step.loop.activity.last >= step.limits.gap_minutes * 60
    stays_open = shell.own or shell.restores or shell.checks or paused
    if intent.command is not None and step.facts.said in episode.repeated and not stays_open:
        return f"repeating `{one_line(intent.command, 120)}`"
    return None
