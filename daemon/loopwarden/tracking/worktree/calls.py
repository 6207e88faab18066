"""Tracks an agent's finished command or tool call."""

from loopwarden.evidence.files import is_data, language_in, role_of
from loopwarden.model.events import Command, Tool
from loopwarden.model.facts import ShellEffects
from loopwarden.model.outcomes import Status
from loopwarden.tracking import ledger, paths
from loopwarden.tracking.context import EventResult, RuleContext, counted
from loopwarden.tracking.episodes import progress
from loopwarden.tracking.worktree import edits, presence, recovery, repeats, runs, test_changes

_SWEEP = 10
_CANCELLED = EventResult(Status.IGNORED, "the call was cancelled, so it never ran")


def on_tool(step: RuleContext, tool: Tool) -> EventResult:
    if step.facts.answer == "cancelled":
        return _CANCELLED
    if step.facts.refused:
        repeats.on_miss(step, "a file")
        return counted("the edit did not apply")
    for path in step.facts.files[:_SWEEP]:
        edits.on_save(step, paths.kept(path), None)
    reason = runs.on_call(step)
    test_changes.on_read(step)
    repeats.on_call(step, tool.name, failed=step.facts.erred, reads=False)
    return counted(reason or f"{tool.name} was called")


def on_command(step: RuleContext, command: Command) -> EventResult:
    record, facts, shell = step.loop.ledger, step.facts, step.facts.shell or ShellEffects()
    presence.end(step, None)
    if facts.answer == "cancelled":
        return _CANCELLED
    step.loop.activity.ran = step.now
    if facts.refused and not shell.runs and not command.digests:
        return edits.on_miss(step, paths.kept(next(iter([*command.writes, *shell.writes]), "the open file")))
    reason = _track_changes(step, command, shell)
    test_changes.on_command(step, shell)
    if shell.formats:
        ledger.record_formatting(record)
    record.stashed = ("push" in shell.stashes) or (record.stashed and not shell.stashes)
    reason = runs.on_call(step) or reason
    record.stashed &= shell.stashes[-1:] != ("pop",)
    if "push" in shell.gates:
        record.checks = [check for check in record.checks if check.selection.kinds != ("ci",)]
    if shell.commits and not command.exit_code:
        ledger.record_commit(record)
        if record.failing is None:
            progress(step, "a commit was made with nothing failing")
    # A run whose only failures are known ones has not failed.
    failed = facts.erred and (bool(command.exit_code) or bool(record.red))
    repeats.on_call(step, f"`{command.command}`", failed=failed, reads=shell.reads)
    return counted(reason or "a command ran")


def _track_changes(step: RuleContext, command: Command, shell: ShellEffects) -> str:
    restores = () if command.exit_code else shell.restores
    test_changes.on_checkout(step, restores)
    reason = recovery.on_restore(step, restores) if restores else ""
    # A hook names the files that really changed. Any other sender may leave them to the command's text.
    unchanged = command.source.startswith("hook") or (command.exit_code and not shell.runs)
    named = command.writes or ([] if unchanged else shell.writes)
    written = [path for path in named if not any(paths.same_file(each, path) for each in shell.captures)]
    is_new = not repeats.is_repeated(step)
    # What a linter changes by itself is no more the agent's writing than what a formatter does.
    lints = bool(written and shell.checks) and all(check.kinds == ("lint",) for check in shell.checks)
    if (shell.sweeps or (lints and not shell.afterwards)) and not shell.writes:
        if written or is_new:
            edits.note_change(step, written, attempt=bool(shell.restores))
        return reason
    own = _track_removals(step, shell) if not (command.exit_code and shell.runs is None) else []
    # Data that is written beside a run is its input or output.
    written = [path for path in written if not (shell.runs and is_data(path) and role_of(path) != "test")]
    written = [path for path in written if not any(paths.includes(spelt, path) for spelt in own)]
    if len(written) > _SWEEP:
        edits.on_sweep(step, written)
        return reason
    for path in written:
        whole = any(paths.same_file(each, path) for each in shell.overwrites)
        ruling = edits.on_save(step, paths.kept(path), command.digests.get(path), whole=whole)
        reason = ruling.reason if ruling.status is Status.COUNTED else reason
    if shell.alters and not written and not command.exit_code and is_new:
        repeats.forget(step.loop)
    return reason


def _track_removals(step: RuleContext, shell: ShellEffects) -> list[str]:
    """Gives the removals that change nothing: of the agent's own files, and of what is no source file."""
    harmless = []
    for spelt in (paths.kept(paths.from_the_top(step.loop.name, each)) for each in shell.removes):
        if ledger.record_removal(step.loop.ledger, spelt) or not (
            language_in(spelt) or role_of(spelt) == "test"
        ):
            harmless.append(spelt)
            continue
        if not any(paths.same_file(each, spelt) for each in shell.writes):
            edits.on_sweep(step, [spelt])
        test_changes.on_removal(step, spelt)
    if harmless and not step.loop.ledger.red:
        step.loop.failure = None
    return harmless
