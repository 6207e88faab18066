"""Answers an intent: what a stop or an escalation denies, gates, and a person's commands."""

from loopwarden.evidence.text import one_line
from loopwarden.model.events import Intent
from loopwarden.model.facts import Shell
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules import defiance, gate, paths, presence
from loopwarden.rules.standing import impose
from loopwarden.rules.step import Ruling, Step


def on_intent(step: Step, intent: Intent) -> Ruling:
    ruling = _answer(step, intent)
    if not (ruling.deny and step.policy.enforce):
        presence.begin(step, paths.kept(intent.path) if intent.path else None)
    return ruling


def _answer(step: Step, intent: Intent) -> Ruling:
    standing, shell = step.loop.standing, step.facts.shell or Shell()
    if shell.reserved:
        return Ruling(Status.COUNTED, f"{shell.reserved} is for a person to give; ask one", deny=True)
    if standing.verdict is Verdict.DONE:
        return Ruling(Status.IGNORED, "the loop is done")
    if standing.verdict is Verdict.ESCALATE:
        if shell.reads and intent.path is None:
            return Ruling(Status.COUNTED, "reading stays open")
        return Ruling(Status.COUNTED, f"the loop waits for a person: {standing.summary}", deny=True)
    if finding := gate.judge(step, shell):
        assert step.loop.course is not None
        step.loop.course.before_gate = standing
        impose(step, finding)
        return Ruling(Status.COUNTED, finding.summary, deny=True)
    if standing.verdict is Verdict.STOP and (what := _stopped(step, intent, shell)):
        if step.policy.enforce:
            impose(step, defiance.judge(step, what))
        return Ruling(Status.COUNTED, f"{what} is denied: {standing.summary}", deny=True)
    return Ruling(Status.COUNTED, "allowed")


def _stopped(step: Step, intent: Intent, shell: Shell) -> str | None:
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
    if edited := next((path for path in written if not paths.is_plan(path)), None):
        return f"editing {one_line(edited, 200)}"
    stays_open = shell.own or shell.restores or (shell.runs is not None and shell.runs.check)
    if intent.command is not None and step.facts.said in episode.repeated and not stays_open:
        return f"repeating `{one_line(intent.command, 120)}`"
    return None
