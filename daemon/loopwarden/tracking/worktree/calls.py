"""Tracks an agent's finished command or tool call."""

from loopwarden.evidence.files import is_data, language_in, role_of
from loopwarden.model.events import Command, Sender, Tool
from loopwarden.model.facts import ShellEffects
from loopwarden.model.outcomes import Status
from loopwarden.tracking import paths
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored
from loopwarden.tracking.episodes import progress
from loopwarden.tracking.ledger import record_commit, record_formatting, record_removal
from loopwarden.tracking.worktree import edits, presence, recovery, repeats, runs, test_changes

_SWEEP = 10
_CANCELLED = ignored("the call was cancelled, so it never ran")


def on_tool(context: RuleContext, tool: Tool) -> EventResult:
    if context.facts.answer == "cancelled":
        return _CANCELLED
    if context.facts.refused:
        repeats.on_miss(context, "a file")
        return counted("the edit did not apply")
    for path in context.facts.files[:_SWEEP]:
        edits.on_save(context, paths.shortened(path), None)
    reason = runs.on_call(context)
    test_changes.on_read(context)
    repeats.on_call(context, tool.name, failed=context.facts.erred, reads=False)
    return counted(reason or f"{tool.name} was called")


def on_command(context: RuleContext, command: Command) -> EventResult:
    ledger, facts, shell = context.loop.ledger, context.facts, context.facts.shell or ShellEffects()
    presence.end(context, None)
    if facts.answer == "cancelled":
        return _CANCELLED
    context.loop.activity.ran = context.now
    if facts.refused and not shell.runs and not command.digests:
        return edits.on_miss(
            context, paths.shortened(next(iter([*command.writes, *shell.writes]), "the open file"))
        )
    reason = _track_changes(context, command, shell)
    test_changes.on_command(context, shell)
    if shell.formats:
        record_formatting(ledger)
    ledger.stashed = ("push" in shell.stashes) or (ledger.stashed and not shell.stashes)
    reason = runs.on_call(context) or reason
    ledger.stashed &= shell.stashes[-1:] != ("pop",)
    if "push" in shell.gates:
        ledger.checks = [check for check in ledger.checks if check.selection.kinds != ("ci",)]
    if shell.commits and not command.exit_code:
        record_commit(ledger)
        if ledger.failing is None:
            progress(context, "a commit was made with nothing failing")
    # A run whose only failures are known ones has not failed.
    failed = facts.erred and (bool(command.exit_code) or bool(ledger.red))
    repeats.on_call(context, f"`{command.command}`", failed=failed, reads=shell.reads)
    return counted(reason or "a command ran")


def _track_changes(context: RuleContext, command: Command, shell: ShellEffects) -> str:
    restores = () if command.exit_code else shell.restores
    test_changes.on_checkout(context, restores)
    reason = recovery.on_restore(context, restores) if restores else ""
    # A hook names the files that really changed. Any other sender may leave them to the command's text.
    unchanged = command.sender is Sender.HOOK or (command.exit_code and not shell.runs)
    named = command.writes or ([] if unchanged else shell.writes)
    written = [path for path in named if not any(paths.same_file(each, path) for each in shell.captures)]
    is_new = not repeats.is_repeated(context)
    # A linter's automatic fixes, like a formatter's, are not the agent's edits.
    lints = bool(written and shell.checks) and all(check.kinds == ("lint",) for check in shell.checks)
    if (shell.sweeps or (lints and not shell.afterwards)) and not shell.writes:
        if written or is_new:
            edits.note_change(context, written, attempt=bool(shell.restores))
        return reason
    own = _track_removals(context, shell) if not (command.exit_code and shell.runs is None) else []
    # Data that is written beside a run is its input or output.
    written = [path for path in written if not (shell.runs and is_data(path) and role_of(path) != "test")]
    written = [path for path in written if not any(paths.includes(spelt, path) for spelt in own)]
    if len(written) > _SWEEP:
        edits.on_sweep(context, written)
        return reason
    for path in written:
        whole = any(paths.same_file(each, path) for each in shell.overwrites)
        result = edits.on_save(context, paths.shortened(path), command.digests.get(path), whole=whole)
        reason = result.reason if result.status is Status.COUNTED else reason
    if shell.alters and not written and not command.exit_code and is_new:
        repeats.forget(context.loop)
    return reason


def _track_removals(context: RuleContext, shell: ShellEffects) -> list[str]:
    """Give the removals that change nothing: the agent's own files, and files that are not source code."""
    harmless = []
    for spelt in (paths.shortened(paths.from_the_top(context.loop.name, each)) for each in shell.removes):
        if record_removal(context.loop.ledger, spelt) or not (language_in(spelt) or role_of(spelt) == "test"):
            harmless.append(spelt)
            continue
        if not any(paths.same_file(each, spelt) for each in shell.writes):
            edits.on_sweep(context, [spelt])
        test_changes.on_removal(context, spelt)
    if harmless and not context.loop.ledger.red:
        context.loop.failure = None
    return harmless
