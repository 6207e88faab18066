"""Finds the files that a shell command changed without naming them, as a script or `git apply` does."""

import asyncio
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from loopwarden.agents.sessions import HookContext, OpenCall
from loopwarden.evidence.shell import effects_of, files, runners
from loopwarden.evidence.shell.files import git_subcommand
from loopwarden.evidence.shell.gates import OWN_PROGRAMS
from loopwarden.evidence.shell.syntax import Invocation, invocations
from loopwarden.evidence.text import word_set
from loopwarden.model.bounded import touch
from loopwarden.text import decode
from loopwarden.workspace.contents import Content, read_end
from loopwarden.workspace.places import Location, real_path
from loopwarden.workspace.tracked_files import Baseline, TrackedFiles, baseline_of

_WAIT_SECONDS = 0.4
_MAX_REMEMBERED = 256
_DATA_SUFFIXES = word_set(".json .jsonl .csv .tsv .txt .log .out .xml .html .md .svg .png .pdf .db .lock")
_MAX_SEARCHED = 32 * 1024
_MAX_MENTIONS = 100
_PATH = re.compile(r"(?<![\w./-])[\w./-]{1,300}\.[A-Za-z]\w{0,9}\b")
_PATTERN = re.compile(r"[*?$\[{]")


async def baseline_for(
    hook: HookContext, command: str, folder: Path, location: Location, tracked: TrackedFiles
) -> Baseline | None:
    """Record the state of the worktree, if the command could change files that it does not name."""
    shell = effects_of(command)
    # Changes made by a formatter, a checkout or a stash are not the agent's own edits.
    if shell.reads or shell.sweeps or shell.restores or not any(map(_is_opaque, invocations(command))):
        return None
    edited = _relative(hook.session.edited_at, location.root)

    def take_baseline() -> Baseline:
        whole = tracked.baseline(location, edited)
        return whole or baseline_of(location.root, _mentioned(command, folder, location.root))

    with suppress(TimeoutError):
        return await asyncio.wait_for(asyncio.to_thread(take_baseline), _WAIT_SECONDS)
    return None


def _mentioned(command: str, folder: Path, root: Path) -> list[str]:
    """Return the worktree's files that the command names, or that a script or patch given to it names."""

    def files_in(text: str) -> list[Path]:
        words = list(dict.fromkeys(_PATH.findall(text[:_MAX_SEARCHED])))[:_MAX_MENTIONS]
        paths = (folder / word.removeprefix("b/") for word in words)
        return list(filter(os.path.isfile, paths))

    named = files_in(command)
    texts = [decode(read_end(path, _MAX_SEARCHED) or b"") for path in named[:3]]
    paths = map(real_path, [*named, *files_in("\n".join(texts))])
    return _relative((path for path in paths if path.suffix not in _DATA_SUFFIXES), root)


def _relative(paths: Iterable[Path], root: Path) -> list[str]:
    return [str(path.relative_to(root)) for path in paths if path.is_relative_to(root)]


async def changes_by(hook: HookContext, opened: OpenCall) -> dict[Path, Content | None]:
    """Return the files that the command changed, each with its earlier content if that is known."""
    if (baseline := opened.baseline) is None or hook.caller.missed:
        return {}
    session, found = hook.session, {}
    named_by_others = {path for call in session.open_calls.values() for path in call.contents}
    for path, before in (await asyncio.to_thread(baseline.changes)).items():
        # A data file that the same command rewrites repeatedly is that command's output, and not an edit.
        key = hash((opened.use.command, path))
        is_output = key in session.rewritten and path.suffix in _DATA_SUFFIXES
        touch(session.rewritten, key, 1, _MAX_REMEMBERED)
        if not (is_output or path in named_by_others or session.edited_at.get(path, 0) > baseline.time):
            found[path] = before
    return found


def _is_opaque(call: Invocation) -> bool:
    """True if the program may write files that its arguments do not show."""
    if call.program in OWN_PROGRAMS or files.only_reads(call) or runners.is_check(call):
        return False
    if call.program == "git":
        return git_subcommand(call)[0] in ("apply", "am")
    if call.program == "sed":
        return call.feeders is not None or any(map(_PATTERN.search, files.written(call)))
    return call.program == "patch" or not files.alters(call)
