"""Works out what a shell command line does, from its text alone. Nothing here is ever run."""

import re
from collections.abc import Iterable
from functools import lru_cache

from loopwarden.evidence.shell import files, runners
from loopwarden.evidence.shell.files import git_restores, git_subcommand, git_sweeps, stash_move
from loopwarden.evidence.shell.gates import (
    OWN_PROGRAMS,
    gates_of,
    own_command_reads,
    removes_merge_gate,
    reserved_command,
)
from loopwarden.evidence.shell.syntax import Invocation, invocations
from loopwarden.evidence.text import clip, quote
from loopwarden.model.facts import Selection, ShellEffects

_CACHED_LENGTH = 10_000
_MAX_PATHS = 50
_MAX_CHECKS = 6
_IDLE = files.SILENT | {"echo", "printf"}
_LINE_EDIT = re.compile(r"\s*edit \d+:\d+\s")


def effects_of(command: str) -> ShellEffects:
    """Sum up what a command line does. This never raises, and is cached since each command is read twice."""
    return _cached(command) if len(command) <= _CACHED_LENGTH else _effects(command)


def checks_in(command: str) -> list[Selection]:
    """Return the checks that a command line runs, for a caller that needs none of its other effects."""
    calls = [] if _LINE_EDIT.match(command) else filter(_acts, invocations(command))
    return list(filter(None, map(runners.check_of, calls)))


def _acts(call: Invocation) -> bool:
    return call.program not in OWN_PROGRAMS and not files.only_reads(call)


def _effects(command: str) -> ShellEffects:
    if _LINE_EDIT.match(command):  # the following lines are the new text, and not commands
        return ShellEffects(edits_open_file=True)
    calls = invocations(command)
    writes, captures = _files(calls)
    ours = [call for call in calls if call.program in OWN_PROGRAMS]
    acting = list(filter(_acts, calls))
    if not (acting or ours or writes or captures):  # Most commands only look.
        idles, sleeps = all(call.program in _IDLE for call in calls), any(map(_sleeps, calls))
        return ShellEffects(reads=True, idles=idles, sleeps=sleeps)
    gits = [call for call in acting if call.program == "git"]
    running = [
        call
        for call in acting
        if runners.is_check(call)
        or not (call.program == "git" or files.alters(call) or files.formats(call) or files.written(call))
        if not runners.only_lists(call)
    ]
    if running:
        captures += [path for call in acting if call.program == "rm" for path in files.written(call)]
    quiet = not acting and not writes
    checks = [(call, check) for call in running if (check := runners.check_of(call))][-_MAX_CHECKS:]
    lead = checks[-1][0] if checks else next(reversed(running), None)
    followed = bool(checks) and acting[-1] is not lead
    return ShellEffects(
        reads=quiet and all(own_command_reads(call) for call in ours),
        idles=quiet and all(call.program in _IDLE for call in calls),
        writes=_paths(writes),
        overwrites=_paths(path for call in calls for path in files.overwritten(call) if path in writes),
        removes=_paths(path for call in acting for path in files.removed(call)),
        captures=_paths(captures),
        restores=_paths(path for call in gits for path in git_restores(call)),
        checks=tuple(check for _, check in checks),
        runs=checks[-1][1] if checks else runners.script_of(lead) if lead else None,
        afterwards=runners.script_of(acting[-1]) if followed else None,
        hides_exit=lead is not None and _hides_exit(calls, lead, command),
        chained=all(call.then == "&&" for call, _ in checks[:-1]),
        seeks_failure=bool(checks) and any(map(_seeks_failure, calls)),
        seeks_success=bool(checks) and any(map(_seeks_success, calls)),
        updates_snapshots=any(runners.updates_snapshots(call) for call, _ in checks),
        detaches=lead is not None and _detaches(calls, lead),
        sleeps=any(_sleeps(call) for call in calls),
        sweeps=any(map(git_sweeps, gits)) or any(map(files.formats, acting)),
        formats=any(map(files.formats, acting)),
        stashes=tuple(filter(None, map(stash_move, gits)))[:_MAX_CHECKS],
        alters=any(map(files.alters, acting)),
        commits=any(git_subcommand(call)[0] == "commit" for call in gits),
        gates=tuple(dict.fromkeys(gate for call in acting for gate in gates_of(call))),
        removes_merge_gate=any(map(removes_merge_gate, acting)),
        own=quiet and bool(ours),
        reserved=next(filter(None, (reserved_command(call, command) for call in ours)), None),
    )


_cached = lru_cache(maxsize=64)(_effects)


def _files(calls: list[Invocation]) -> tuple[list[str], list[str]]:
    writes: list[str] = []
    captures: list[str] = []
    emptied: list[str] = []
    feeder = None
    for call in calls:
        feeder = feeder or call
        edited, captured = files.redirected(call, feeder)
        (emptied if feeder.program in files.SILENT else writes).extend(edited)
        writes += files.written(call)
        captures += captured
        if call.then not in ("|", "|&"):
            feeder = None
    for_output = set(captures)
    return writes + [path for path in emptied if path not in for_output], captures


def _paths(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(clip(quote(path, 1000), 1000) for path in list(dict.fromkeys(paths))[:_MAX_PATHS])


def _from(calls: list[Invocation], lead: Invocation) -> list[Invocation]:
    return calls[next(index for index, call in enumerate(calls) if call is lead) :]


def _hides_exit(calls: list[Invocation], lead: Invocation, command: str) -> bool:
    passing_on = ("&&", "|") if "pipefail" in command else ("&&",)
    return calls[-1].then == "&" or any(call.then not in passing_on for call in _from(calls, lead)[:-1])


def _detaches(calls: list[Invocation], lead: Invocation) -> bool:
    return next((call.then for call in _from(calls, lead) if call.then not in ("|", "|&")), "") == "&"


def _sought(call: Invocation) -> str:
    searches = call.program in ("grep", "egrep", "rg") and not call.has("-v")
    return " ".join(call.operands) if searches else ""


def _seeks_failure(call: Invocation) -> bool:
    return bool(re.search(r"(?i)fail|\^E\b|not ok", _sought(call)))


def _seeks_success(call: Invocation) -> bool:
    """True for a search for single passed tests, which hides failures. A summary line would show both."""
    return bool(re.fullmatch(r"\W*(?:ok|PASS(?:ED)?)\W*", _sought(call)))


def _sleeps(call: Invocation) -> bool:
    if call.program in ("sleep", "wait", "watch"):
        return True
    if call.program in ("gh", "glab", "kubectl", "docker", "aws"):
        return call.has("--watch", "--wait") or not {"watch", "wait"}.isdisjoint(call.operands[:2])
    return call.program == "python" and any("time.sleep(" in word for word in (call.stdin, *call.arguments))
