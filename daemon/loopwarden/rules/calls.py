"""Applies an agent's finished command or tool call."""

import re

from loopwarden.model.events import Command, Tool
from loopwarden.model.facts import Shell
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Status
from loopwarden.model.triage import Triage
from loopwarden.rules import (
    infrastructure,
    paths,
    presence,
    recovery,
    repeat,
    results,
    same_output,
    saves,
    waiting,
)
from loopwarden.rules.progress import Trend, without_known
from loopwarden.rules.standing import counted, failing, progress
from loopwarden.rules.step import Ruling, Step

_WAITS = re.compile(r"(?i)sleep|wait|poll|(?:bash|task)_?output|write_stdin")
_STASH = re.compile(r"\bgit\b[^;&|\n]*\sstash\b")
_SWEEP = 10


def on_tool(step: Step, tool: Tool) -> Ruling:
    if step.facts.refused:
        return counted(step, "the edit did not apply", repeat.judge_miss(step, "a file"))
    sleeps = bool(_WAITS.search(tool.name))
    again = _again(step, tool.name, sleeps=sleeps, failed=step.facts.erred)
    return counted(step, f"{tool.name} was called", again)


def on_command(step: Step, command: Command) -> Ruling:
    activity, shell = step.loop.activity, step.facts.shell or Shell()
    activity.ran = step.now
    presence.end(step, None)
    if step.facts.refused and not shell.runs and not command.digests:
        return saves.on_miss(step, paths.kept(next(iter([*command.writes, *shell.writes]), "the open file")))
    reason = _apply_changes(step, command, shell)
    result = _result(step, command, shell)
    findings: list[Finding | None] = []
    if shell.runs and result:
        run = results.Run(shell.runs, result)
        if run.formal:
            activity.unchecked = False
            if _is_outage(command, result):
                return infrastructure.on_outage(step, shell.runs.key, result)
            activity.outages = 0
        elif step.facts.tone == "passes":
            _credit_script(step)
        reason, findings = _apply_run(step, run, reason)
        findings.append(same_output.judge(step, shell.runs))
    if shell.commits and not command.exit_code and failing(step.loop) is None:
        progress(step, "a commit was made with nothing failing")
    failed = step.facts.erred and not (result and result.result == "pass" and not command.exit_code)
    again = _again(step, f"`{command.command}`", sleeps=shell.sleeps, failed=failed, reads=shell.reads)
    return counted(step, reason or "a command ran", *findings, again)


def _credit_script(step: Step) -> None:
    """A check of the project's own make says that it passes: a run, though too weak to start an episode."""
    activity = step.loop.activity
    activity.unchecked = False
    if not activity.red:
        for work in step.loop.episode.files.values():
            work.saves = min(work.saves, 1)


def _again(step: Step, call: str, *, sleeps: bool, failed: bool, reads: bool = False) -> Finding | None:
    if waiting.is_waiting(step, repeat.caller_of(step), sleeps=sleeps):
        return waiting.judge(step, call)
    return repeat.judge(step, call, failed=failed, reads=reads)


def _apply_changes(step: Step, command: Command, shell: Shell) -> str:
    reason = recovery.on_restore(step, shell.restores) if shell.restores and not command.exit_code else ""
    # A hook names the files that really changed. Any other sender may leave them to the command's text.
    named = command.writes or ([] if command.source.startswith("hook") or command.exit_code else shell.writes)
    written = [path for path in named if not any(paths.same_file(each, path) for each in shell.captures)]
    if (shell.sweeps and not shell.writes) or len(written) > _SWEEP:
        if written or _is_new(step):
            saves.note_change(step, written, attempt=not shell.sweeps or bool(shell.restores))
        return reason
    if shell.runs:  # data that is written beside a run is its input or output
        written = [path for path in written if not paths.is_data(path)]
    for path in written:
        ruling = saves.on_save(step, paths.kept(path), command.digests.get(path))
        reason = ruling.reason if ruling.status is Status.COUNTED else reason
    if shell.alters:
        results.drop_scratch(step, shell.writes)
    if shell.alters and not written and not command.exit_code and _is_new(step):
        repeat.forget(step.loop)
    return reason


def _is_new(step: Step) -> bool:
    return repeat.signature(step) not in repeat.caller_of(step).calls


def _result(step: Step, command: Command, shell: Shell) -> Triage | None:
    """None when the run says nothing of this tree."""
    result = step.facts.triage
    if result is None or shell.runs is None or (shell.sweeps and _STASH.search(command.command)):
        return None
    if result.result != "unknown":
        return without_known(result, step.loop.known)
    if command.exit_code or result.tool is not None or step.facts.unfinished:
        return result
    red = results.red_for(step, shell.runs)
    certain = command.exit_code == 0 and not shell.hides_exit
    certain |= shell.runs.check and red is None and step.facts.tone in ("silent", "passes")
    return Triage(result="pass") if certain or (red and red.last.stage != "test") else result


def _is_outage(command: Command, result: Triage) -> bool:
    """A runner that an agent has yet to install, or calls wrongly, is the agent's own to mend."""
    if result.result != "fail" or result.category != "infrastructure" or command.exit_code in (126, 127):
        return False
    said = " ".join(failed.message for failed in result.failures).lower()
    return not any(sign in said for sign in ("not found", "no module named", "unrecognized arguments"))


def _apply_run(step: Step, run: results.Run, otherwise: str) -> tuple[str, list[Finding | None]]:
    if run.result.result == "pass" and same_output.is_unmoved(step, run.selection):
        results.drop(step, run.selection)
        return f"{run.selection.key} prints what it printed before", []
    if run.result.result == "pass":
        reason, finding = results.passed(step, run)
        return reason if run.formal else otherwise or reason, [finding]
    if run.result.result != "fail":
        return otherwise, []
    red, trend = results.failed(step, run)
    reason = f"{'progress, but ' if trend is Trend.BETTER else ''}{run.selection.key} fails: {red.headline}"
    return reason, results.judge_patiently(step, red, run.result.fingerprint)
