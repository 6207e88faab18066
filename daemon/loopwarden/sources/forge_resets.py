"""A new approach that is recorded in a worktree also answers the stop of that branch's pull request."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from loopwarden.agents.sessions import addresses_of
from loopwarden.engine.runtime import Runtime
from loopwarden.model.events import Event, Reset
from loopwarden.model.names import folder_name
from loopwarden.model.outcomes import Dismissal, Outcome, Status
from loopwarden.workspace.places import Places


async def forward_resets(
    runtime: Runtime, events: Sequence[Event | Dismissal], outcomes: Sequence[Outcome]
) -> None:
    """Passes a reset that gives a new approach on to the pull request of the worktree's branch.

    The events must come from this machine, since their worktrees' remotes are read.
    """
    for event, outcome in zip(events, outcomes, strict=True):
        if isinstance(event, Reset) and event.reason and outcome.status is Status.COUNTED:
            copies = [replace(event, loop=each) for each in _forge_loops(runtime.part(Places), event.loop)]
            if copies:
                await runtime.engine.offer(*copies)


def _forge_loops(places: Places, loop: str) -> list[str]:
    if "\0" in loop or (folder := folder_name(loop)) is None:
        return []
    location = places.locate(Path(folder.path))
    return addresses_of(location) if location.loop == loop else []
