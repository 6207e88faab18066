"""States the problem: what fails, where, what would count as success, and in what environment."""

import platform
import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from loopwarden.evidence.text import one_line
from loopwarden.model import events
from loopwarden.model.arrivals import Record
from loopwarden.model.loop import Loop
from loopwarden.model.names import folder_name, forge_name
from loopwarden.model.notices import Notice
from loopwarden.model.report import Problem
from loopwarden.reports.runs import REVIEW
from loopwarden.reports.stretches import Stretch
from loopwarden.workspace.places import GitDir

_CALLS = 8
_VERSION = re.compile(
    r"(?i)\b(python|pytest|node(?:\.js)?|npm|vitest|jest|go|rustc|cargo|java|gradle|maven|ruby|php|phpunit|swift)"
    r"(?: version)?[ -]?v?(\d+\.\d+\.\d+)\b"
)


def problem_of(
    loop: Loop, notice: Notice, stretch: Stretch, history: Sequence[Record], here: bool
) -> Problem:
    """With ``here``, the loop's folder is on this machine and may be looked at."""
    red, contract = stretch.last_red, loop.contract
    titles = [each.event.title for each in history if isinstance(each.event, events.Commit)]
    goals = filter(None, [*titles, _task(stretch, history), contract.goal if contract else None])
    return Problem(
        failure=red.failure() if red else None,
        goal=[None, *goals][-1],
        check=(contract and contract.check) or (red.name if red else None),
        files=dict(Counter(path for each in stretch.rounds for path in each.files).most_common()),
        environment=_environment(loop, notice, stretch, here),
        calls=_last_calls(stretch),
    )


def _task(stretch: Stretch, history: Sequence[Record]) -> str | None:
    """The prompt that set the work going. After that only a person's counts: a script's is a retry."""
    task, during = None, {id(record) for record in stretch.records[1:]}
    for record in history:
        if isinstance(prompt := record.event, events.Prompt) and (
            prompt.attended or task is None or id(record) not in during
        ):
            task = prompt.text or task
    return task


def _environment(loop: Loop, notice: Notice, stretch: Stretch, here: bool) -> dict[str, str]:
    folder, forge, red = folder_name(loop.name), forge_name(loop.name), stretch.last_red
    branch, head = notice.branch or (folder and folder.branch), notice.sha
    if here and folder and not head and (git := GitDir.of(Path(folder.path))) and git.branch() == branch:
        head = git.head()
    versions = dict.fromkeys(" ".join(found) for found in _VERSION.findall(red.output if red else ""))
    clients = {each.event.source for each in stretch.records if each.event}
    facts = {
        "repository": forge and forge.repository,
        "folder": folder and folder.path,
        "machine": folder and f"{folder.user}@{folder.machine}",
        "platform": here and f"{platform.system()} {platform.release()} {platform.machine()}",
        "branch": branch or (forge and forge.branch),
        "base": loop.forge and loop.forge.base,
        "head": head and head[:12],
        "tool": red and red.triage.tool != REVIEW and red.triage.tool,
        "versions": ", ".join(versions),
        "agent": ", ".join(sorted(each[5:] for each in clients if each.startswith("hook:"))),
    }
    return {name: value for name, value in facts.items() if isinstance(value, str) and value}


def _last_calls(stretch: Stretch) -> list[str]:
    calls: list[str] = []
    for record in stretch.records:
        event = record.event
        if isinstance(event, events.Command):
            calls.append(
                one_line(event.command, 160) + (f"  (exit {event.exit_code})" * bool(event.exit_code))
            )
        elif isinstance(event, events.Tool):
            calls.append(one_line(f"{event.name} {event.input or ''}", 160) + "  (failed)" * (not event.ok))
        elif isinstance(event, events.Edit) and not event.ok:
            calls.append(f"edit {one_line(event.path, 160)}  (did not apply)")
        elif isinstance(event, events.Intent) and record.outcome.deny:
            calls.append(f"{one_line(event.command or f'edit {event.path}', 160)}  (denied)")
    runs = [(call, len(list(same))) for call, same in groupby(calls)]
    return [call + f"  (x{count})" * (count > 1) for call, count in runs[-_CALLS:]]
