"""Reduces an event's text to evidence, before any rule sees it and before it is stored."""

import posixpath
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from loopwarden.evidence import calls, tamper
from loopwarden.evidence.changes import (
    adds_debug_output,
    change_in,
    change_of,
    detects_runner,
    trim_shared_lines,
)
from loopwarden.evidence.claims import claimed, requested
from loopwarden.evidence.completeness import command_is_cut_short
from loopwarden.evidence.diffs import cut_diff, edit_diff, files_in
from loopwarden.evidence.files import tests_named
from loopwarden.evidence.noise import without_colours
from loopwarden.evidence.parsers import MAX_FAILURES, ParsedFailure
from loopwarden.evidence.runs import Patterns, places_in, runs_of_command, runs_of_tool
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.evidence.shell import effects_of
from loopwarden.evidence.shell.files import patched
from loopwarden.evidence.text import hash32, pack_hashes, quote
from loopwarden.evidence.triage import compact, failures_of, fingerprint, triage
from loopwarden.model import events
from loopwarden.model.events import Event
from loopwarden.model.facts import CheckRun, Facts, ShellEffects
from loopwarden.model.triage import Triage
from loopwarden.text import composed

DIFF_SIZE = 6000
"""The most that a history keeps of one diff, in characters."""
_LINE = 300
_OUTPUT = 600
_PROSE = 2000
_MAX_WORD_LENGTH = 12
_MAX_PATHS = 200
_MAX_FINDINGS = 30
_RUN_ID = re.compile(r"\b(?=[a-f]*\d)[0-9a-f]{7,}\b|^\W?[a-z]{2,10}-\d+(?=\W? \S+ \S)")
_EDITOR = re.compile(r"(?i)edit|replace|patch|insert")

# These fields are only masked, stripped of colours, and cut to the given length.
_TEXTS: dict[type, dict[str, int]] = {
    events.Edit: {"old": _PROSE, "new": _PROSE},
    events.Command: {"command": _PROSE, "output": _OUTPUT},
    events.Tool: {"name": _LINE, "input": _OUTPUT, "output": _OUTPUT},
    events.Intent: {"command": _PROSE},
    events.Prompt: {"text": _PROSE},
    events.Turn: {"plan": _LINE},
    events.Claim: {"text": _PROSE},
    events.Attempt: {"approach": _PROSE, "hypothesis": _PROSE, "learning": _PROSE},
    events.Check: {"name": _LINE, "output": _OUTPUT, "url": _PROSE, "command": _PROSE},
    events.Log: {"name": _LINE, "output": _OUTPUT, "missing": _LINE},
    events.Commit: {"title": _LINE, "url": _PROSE},
    events.Comment: {"body": _PROSE},
    events.Open: {"goal": _PROSE, "check": _PROSE},
    **{
        kind: {"reason": _PROSE}
        for kind in (events.Extend, events.Reset, events.Resume, events.Known, events.Approve, events.Wrong)
    },
}
_encode = msgspec.json.Encoder(order="sorted").encode


def reduce(event: Event, patterns: Patterns = ()) -> tuple[Event, Facts]:
    """Return the event with its text masked and shortened, and the facts read from its full text."""
    reader = _READERS.get(type(event))
    event, facts = reader(event, patterns) if reader else (event, Facts())
    cut = {}
    for name, limit in _TEXTS.get(type(event), {}).items():
        if text := getattr(event, name):
            # In an edit, an escape code is part of the file.
            short = quote(text if type(event) is events.Edit else without_colours(text), limit)
            if short != text:
                cut[name] = short
    return replace(event, **cut) if cut else event, facts


def _edit(edit: events.Edit, _: Patterns) -> tuple[Event, Facts]:
    path, old, new = _normal_path(edit.path), edit.old, edit.new
    if path != edit.path:
        edit = replace(edit, path=path)
    if old is None and new is None:
        return edit, Facts()
    change = change_of(path, old, new)
    facts = Facts(change=change, call_hash=hash32(f"{path}\n{change.before}\n{change.after}"))
    if edit.ok and new is not None:
        facts.tampering, facts.rewritten = tamper.effect_of_edit(path, old, new)
    if old and new and max(len(old), len(new)) > _PROSE:
        old, new = trim_shared_lines(old, new)
        edit = replace(edit, old=old, new=new)
    if edit.ok and max(len(old or ""), len(new or "")) > _PROSE:
        facts.diff = mask_secrets(cut_diff(edit_diff(path, old or "", new or ""), 2 * _PROSE))
    return edit, facts


def _command(command: events.Command, patterns: Patterns) -> tuple[Event, Facts]:
    shell, output = effects_of(command.command), calls.own_output(command.output)
    if command.exit_code is None and (parsed := calls.exit_code_in(command.output)) is not None:
        command = replace(command, exit_code=parsed)
    if shell.edits_open_file and not command.writes and (shown := calls.shown_file(output)):
        command = replace(command, writes=[shown])
    if calls.is_cancelled(output) and not command.exit_code:
        return command, Facts(shell=shell, call_hash=hash32(command.command.strip()), answer="cancelled")
    runs, result = runs_of_command(command, shell, output, patterns)
    if result and result.result == "fail":
        result.cut_short |= command_is_cut_short(command.command, result)
    failed = any(run.result == "fail" for run in runs)
    if command.exit_code:
        failed |= calls.is_error(output, flagged=True, searches=shell.reads and command.exit_code == 1)
    facts = _call_facts(command.command.strip(), output, runs, result, failed=failed)
    facts.shell, facts.sleeps, facts.output_hash = shell, shell.sleeps, _output_hash(output, result)
    facts.probes = not shell.reads and adds_debug_output(command.command)
    if runs and result and result.result == "unknown" and not result.tool and not facts.unfinished:
        facts.tone = calls.tone_of(output)
    _read_answer(facts, command, shell, output)
    facts.detects_runner = bool(shell.writes) and detects_runner(command.command)
    if shell.edits_open_file or shell.writes or command.writes:
        facts.refused = calls.refuses_edit(output)
    if command.writes or command.digests:
        writes = list(dict.fromkeys(_normal_path(path) for path in command.writes[:_MAX_PATHS] if path))
        digests = {_normal_path(path): digest for path, digest in command.digests.items()}
        digests = {path: digest for path, digest in digests.items() if path in writes}
        command = replace(command, writes=writes, digests=digests)
    return command, facts


def _read_answer(facts: Facts, command: events.Command, shell: ShellEffects, output: str) -> None:
    """Note whether the command waits for a job, and what a short or empty output means."""
    text = command.command.strip()
    # An empty command is a bare Enter in a terminal, which polls the running program for more output.
    facts.unfinished |= not (output or text) or calls.finds_a_process(text, command.exit_code)
    if command.background or shell.detaches:
        facts.job = "started"
    elif shell.reads and calls.watches_a_job(text):
        facts.job = facts.job or "watched"
    if shell.reads:
        facts.places = facts.places or tests_named(text)
    if facts.erred or shell.idles:
        return
    if calls.found_nothing(output):
        facts.answer = "nothing found" if shell.reads or (facts.runs and shell.checks) else "acknowledgement"
    elif len(output) <= _MAX_WORD_LENGTH and output not in text and not (shell.reads or shell.checks):
        # A one-word answer means nothing alone, so it counts as new when its command is new.
        facts.lines += pack_hashes([facts.call_hash])


def _tool(tool: events.Tool, patterns: Patterns) -> tuple[Event, Facts]:
    arguments, output = _as_text(tool.input), _as_text(tool.output)
    own, tool = calls.own_output(output or ""), replace(tool, input=arguments, output=output)
    if calls.is_cancelled(own):
        return tool, Facts(answer="cancelled")
    text, kind = calls.json_values(own), calls.kind_of_tool(tool.name)
    may_show_a_run = kind != "look" or calls.names_a_log(arguments or "")
    shown = calls.without_line_numbers(text) if may_show_a_run else ""
    runs, result = runs_of_tool(tool.name, shown, patterns)
    failed = any(run.result == "fail" for run in runs)
    failed |= calls.is_error(text, flagged=not tool.ok, searches=False)
    call, content, is_json = f"{tool.name}\n{arguments}", calls.without_wrapping(text), text is not own
    facts = _call_facts(call, content, runs, result, failed=failed)
    # In a JSON answer the counts are values too, so all of it is hashed.
    facts.output_hash = calls.output_hash(text) if is_json else _output_hash(content, result)
    if calls.says_job_is_over(own):
        facts.job, facts.unfinished = "over", False
    elif calls.watches_a_job(f"{tool.name} {arguments}"):
        facts.job = "watched"
    if kind == "look" and not failed:
        facts.places = facts.places or tests_named(arguments or "")
    if _EDITOR.search(tool.name):
        facts.refused = calls.refuses_edit(own)
        paths = [] if failed else patched(calls.json_values(arguments or ""))
        facts.files = list(map(_normal_path, paths[:_MAX_PATHS]))
    facts.unfinished |= result is None and is_json and facts.job != "over" and calls.says_unfinished(own)
    facts.sleeps = kind == "wait" and not calls.says_job_is_over(own, any_wording=True)
    if not failed and kind == "look" and calls.found_nothing(text):
        facts.answer = "nothing found"
    elif not failed and not runs and (kind == "act" or (kind is None and calls.acknowledges(text))):
        facts.answer = "acknowledgement"
    return tool, facts


def _call_facts(
    call: str, output: str, runs: list[CheckRun], result: Triage | None, *, failed: bool
) -> Facts:
    """Return the facts that commands and tools have in common."""
    facts = Facts(triage=result, runs=runs, call_hash=hash32(call), erred=failed)
    facts.lines = calls.lines_shown(output, call)
    if result and result.tool:
        facts.error = _output_hash(output, result)
    else:
        facts.unfinished = calls.says_unfinished(output)
        facts.error = calls.error_hash(output, call) if failed else 0
        facts.counter = calls.counter_in(output)
        facts.job = "over" if not facts.unfinished and calls.says_job_is_over(output) else None
    if result and result.result == "fail":
        facts.places = places_in(output)
    return facts


def _output_hash(output: str, result: Triage | None) -> int:
    """A known tool's output is compared by its result, and any other by its text."""
    if result and result.tool:
        return hash32(result.fingerprint or f"{result.passed}")
    return calls.output_hash(output)


def _intent(intent: events.Intent, _: Patterns) -> tuple[Event, Facts]:
    if intent.path is not None:
        intent = replace(intent, path=_normal_path(intent.path))
    if intent.command is None:
        return intent, Facts()
    return intent, Facts(shell=effects_of(intent.command), call_hash=hash32(intent.command.strip()))


def _reset(reset: events.Reset, _: Patterns) -> tuple[Event, Facts]:
    return replace(reset, path=reset.path and _normal_path(reset.path)), Facts()


def _prompt(prompt: events.Prompt, _: Patterns) -> tuple[Event, Facts]:
    text = _RUN_ID.sub("", calls.stable_text(prompt.text[:50_000]).lower())
    return prompt, Facts(call_hash=hash32(" ".join(text.split())), request=requested(prompt.text))


def _claim(claim: events.Claim, _: Patterns) -> tuple[Event, Facts]:
    return claim, Facts(claimed=claimed(claim.text))


def _check(check: events.Check, patterns: Patterns) -> tuple[Event, Facts]:
    result = _check_result(check, patterns)
    if check.failures:
        named = result.failures[:_MAX_FINDINGS] if result else []
        check = replace(check, failures=[failed.id for failed in named])
    return check, Facts(triage=result, places=places_in(check.output) if result and result.failures else [])


def _check_result(check: events.Check, patterns: Patterns) -> Triage | None:
    """Triage a check. Return None if it has no result. A failure with no details gets no fingerprint."""
    if check.result in ("pending", "cancelled"):
        return None
    passed = check.result == "pass"
    result = Triage()
    if check.output.strip() or (check.exit_code in (126, 127) and not passed):
        exit_code = 0 if passed else check.exit_code or 1
        result = triage(check.output, exit_code=exit_code, patterns=patterns)
    result.result = "pass" if passed else "fail"
    if passed:
        result.failures = []
    elif check.failures:
        _use_reported_failures(check, result, patterns)
    if not passed:
        result.cut_short |= command_is_cut_short(check.command or check.name, result)
    return compact(result)


def _use_reported_failures(check: events.Check, result: Triage, patterns: Patterns) -> None:
    """Use the sender's own list of failures. The output still supplies any messages that the list lacks."""
    parsed = {failed.id: failed.message for failed in result.failures}
    findings = []
    for entry in check.failures[:MAX_FAILURES]:
        name, message = (entry, "") if isinstance(entry, str) else (entry.id, entry.message)
        findings.append(ParsedFailure(quote(name, 1000), quote(message or parsed.get(name, ""), 1500), 0))
    result.failures = failures_of(findings, patterns)
    result.failed = len(result.failures)
    if len(check.failures) > MAX_FAILURES:
        every_id = {entry if isinstance(entry, str) else entry.id for entry in check.failures}
        result.failed, result.cut_short = len(every_id), True
    result.tool, result.stage = result.tool or "reported", result.stage or "test"
    result.fingerprint = fingerprint(result.stage, result.failures)
    if [failed.id for failed in result.failures] == ["infrastructure"]:
        result.category = "infrastructure"
    elif result.category != "infrastructure" or not parsed.keys() & {failed.id for failed in result.failures}:
        result.category = "code"


def _log(log: events.Log, patterns: Patterns) -> tuple[Event, Facts]:
    """A log is only fetched for a failed job, so it is triaged as a failure."""
    result = compact(triage(log.output, exit_code=1, patterns=patterns)) if log.output.strip() else None
    return log, Facts(triage=result)


def _commit(commit: events.Commit, _: Patterns) -> tuple[Event, Facts]:
    if len(commit.labels) > _MAX_PATHS:
        commit = replace(commit, labels=commit.labels[:_MAX_PATHS])
    if not (diff := commit.diff):
        return commit, Facts()
    found, rewritten = tamper.effect_of_diff(diff)
    commit = replace(commit, diff=mask_secrets(cut_diff(diff, DIFF_SIZE)))
    return commit, Facts(tampering=found, rewritten=rewritten, files=files_in(diff), change=change_in(diff))


def _review(review: events.Review, _: Patterns) -> tuple[Event, Facts]:
    if isinstance(review.findings, str):
        return replace(review, findings=quote(review.findings, _PROSE)), Facts()
    findings = [quote(finding, _OUTPUT) for finding in review.findings[:_MAX_FINDINGS]]
    return replace(review, findings=findings), Facts()


def _known(known: events.Known, _: Patterns) -> tuple[Event, Facts]:
    return replace(known, failures=[quote(name.strip(), _OUTPUT) for name in known.failures]), Facts()


def _normal_path(path: str) -> str:
    return composed(posixpath.normpath(path) if "./" in path or "//" in path else path)


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else _encode(value).decode()


_READERS: dict[type, Callable[[Any, Patterns], tuple[Event, Facts]]] = {
    events.Edit: _edit,
    events.Command: _command,
    events.Tool: _tool,
    events.Intent: _intent,
    events.Prompt: _prompt,
    events.Reset: _reset,
    events.Claim: _claim,
    events.Check: _check,
    events.Log: _log,
    events.Commit: _commit,
    events.Review: _review,
    events.Known: _known,
}
