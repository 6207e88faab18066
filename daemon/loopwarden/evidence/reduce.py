"""Reduces an event's text to evidence, before any rule sees it and before it is stored."""

import posixpath
import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from loopwarden.evidence import harness, tamper
from loopwarden.evidence.calls import is_error, output_mark, says_unfinished, tone_of
from loopwarden.evidence.changes import change_in, change_of, command_probes, differing, edit_probes
from loopwarden.evidence.claims import claimed
from loopwarden.evidence.completeness import command_is_cut_short
from loopwarden.evidence.diffs import files_in
from loopwarden.evidence.noise import denoise
from loopwarden.evidence.results import check_result, command_result, log_result
from loopwarden.evidence.shell.effects import effects_of
from loopwarden.evidence.text import mark, quote
from loopwarden.model import events
from loopwarden.model.events import Event
from loopwarden.model.facts import Facts
from loopwarden.model.triage import Pattern
from loopwarden.text import composed

Patterns = Sequence[Pattern]

_LINE = 300
_OUTPUT = 600
_PROSE = 2000
_DIFF = 6000
_MOST_PATHS = 200
_MOST_FINDINGS = 30
_EDITOR = re.compile(r"(?i)edit|replace|patch|insert")

# The fields that are only masked and cut, and the length of each.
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
    events.Commit: {"diff": _DIFF, "title": _LINE, "url": _PROSE},
    events.Comment: {"body": _PROSE},
    events.Open: {"goal": _PROSE, "check": _PROSE},
    **{
        kind: {"reason": _PROSE}
        for kind in (events.Extend, events.Reset, events.Resume, events.Known, events.Approve, events.Wrong)
    },
}
_encode = msgspec.json.Encoder(order="sorted").encode


def reduce(event: Event, patterns: Patterns = ()) -> tuple[Event, Facts]:
    """The event with its text masked and cut to excerpts, and the facts read from the whole text."""
    reader = _READERS.get(type(event))
    event, facts = reader(event, patterns) if reader else (event, Facts())
    cut = {}
    for name, limit in _TEXTS.get(type(event), {}).items():
        if (text := getattr(event, name)) and (short := quote(text, limit)) != text:
            cut[name] = short
    return replace(event, **cut) if cut else event, facts


def _edit(edit: events.Edit, _: Patterns) -> tuple[Event, Facts]:
    path, old, new = _tidy(edit.path), edit.old, edit.new
    if path != edit.path:
        edit = replace(edit, path=path)
    if old is None and new is None:
        return edit, Facts()
    change = change_of(old, new)
    facts = Facts(change=change, said=mark(f"{path}\n{change.before}\n{change.after}"))
    facts.probes = edit_probes(old or "", new or "")
    if edit.ok and new is not None:
        facts.tampering, facts.rewritten = tamper.effect_of_edit(path, old, new)
    if old and new and max(len(old), len(new)) > _PROSE:
        old, new = differing(old, new)
        edit = replace(edit, old=old, new=new)
    return edit, facts


def _command(command: events.Command, patterns: Patterns) -> tuple[Event, Facts]:
    shell, output = effects_of(command.command), harness.own_output(command.output)
    if command.exit_code is None and (told := harness.exit_code_in(command.output)) is not None:
        command = replace(command, exit_code=told)
    if shell.edits_open_file and not command.writes and (shown := harness.shown_file(output)):
        command = replace(command, writes=[shown])
    result = command_result(output, command.exit_code, shell, patterns)
    if result and result.result == "fail":
        result.cut_short |= command_is_cut_short(command.command, result)
    recognised = result is not None and result.tool is not None
    facts = Facts(
        triage=result,
        shell=shell,
        probes=not shell.reads and command_probes(command.command),
        said=mark(command.command.strip()),
        heard=(
            mark(result.fingerprint or f"{result.passed}") if result and recognised else output_mark(output)
        ),
        unfinished=not recognised and says_unfinished(output),
    )
    if result and result.result == "unknown" and not recognised and not facts.unfinished:
        facts.tone = tone_of(output)
    if command.exit_code:
        facts.erred = is_error(output, flagged=True, searches=shell.reads and command.exit_code == 1)
    facts.erred |= result is not None and result.result == "fail"
    if shell.edits_open_file or shell.writes or command.writes:
        facts.refused = harness.refuses_edit(output)
    if command.writes or command.digests:
        writes = list(dict.fromkeys(_tidy(path) for path in command.writes[:_MOST_PATHS] if path))
        digests = {_tidy(path): digest for path, digest in command.digests.items() if _tidy(path) in writes}
        command = replace(command, writes=writes, digests=digests)
    return command, facts


def _tool(tool: events.Tool, _: Patterns) -> tuple[Event, Facts]:
    given, output = _as_text(tool.input), _as_text(tool.output)
    own = harness.own_output(output or "")
    facts = Facts(said=mark(f"{tool.name}\n{given}"), heard=output_mark(own), unfinished=says_unfinished(own))
    facts.refused = bool(_EDITOR.search(tool.name)) and harness.refuses_edit(own)
    facts.erred = is_error(own, flagged=not tool.ok, searches=False)
    return replace(tool, input=given, output=output), facts


def _intent(intent: events.Intent, _: Patterns) -> tuple[Event, Facts]:
    if intent.path is not None:
        intent = replace(intent, path=_tidy(intent.path))
    if intent.command is None:
        return intent, Facts()
    return intent, Facts(shell=effects_of(intent.command), said=mark(intent.command.strip()))


def _reset(reset: events.Reset, _: Patterns) -> tuple[Event, Facts]:
    return replace(reset, path=reset.path and _tidy(reset.path)), Facts()


def _prompt(prompt: events.Prompt, _: Patterns) -> tuple[Event, Facts]:
    return prompt, Facts(said=mark(" ".join(denoise(prompt.text[:50_000]).lower().split())))


def _claim(claim: events.Claim, _: Patterns) -> tuple[Event, Facts]:
    return claim, Facts(claims=claimed(claim.text))


def _check(check: events.Check, patterns: Patterns) -> tuple[Event, Facts]:
    result = check_result(check, patterns)
    if check.failures:
        named = result.failures[:_MOST_FINDINGS] if result else []
        check = replace(check, failures=[failed.id for failed in named])
    return check, Facts(triage=result)


def _log(log: events.Log, patterns: Patterns) -> tuple[Event, Facts]:
    return log, Facts(triage=log_result(log.output, patterns))


def _commit(commit: events.Commit, _: Patterns) -> tuple[Event, Facts]:
    if len(commit.labels) > _MOST_PATHS:
        commit = replace(commit, labels=commit.labels[:_MOST_PATHS])
    if not (diff := commit.diff):
        return commit, Facts()
    found, rewritten = tamper.effect_of_diff(diff)
    return commit, Facts(tampering=found, rewritten=rewritten, files=files_in(diff), change=change_in(diff))


def _review(review: events.Review, _: Patterns) -> tuple[Event, Facts]:
    if isinstance(review.findings, str):
        return replace(review, findings=quote(review.findings, _PROSE)), Facts()
    findings = [quote(finding, _OUTPUT) for finding in review.findings[:_MOST_FINDINGS]]
    return replace(review, findings=findings), Facts()


def _known(known: events.Known, _: Patterns) -> tuple[Event, Facts]:
    return replace(known, failures=[quote(name.strip(), _OUTPUT) for name in known.failures]), Facts()


def _tidy(path: str) -> str:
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
