"""What the daemon knows of the process that drives a loop."""

from datetime import datetime

from msgspec import Struct

from loopwarden.model.events import RunPhase

UNFINISHED: tuple[RunPhase, ...] = ("halted", "interrupted", "killed", "failed")
"""The run has ended short of its goal, and only a person can make it go on."""
_NOTES_LENGTH = 4000


class DrivenRun(Struct, kw_only=True):
    """A loop's verdict says whether work may go on. This says whether anything is there to do that work."""

    state: RunPhase
    summary: str
    """The state in words, such as "its run was interrupted"."""
    time: datetime
    """When the state last changed."""
    command: str = ""
    """The shell line that starts the run, or its card, again."""
    card: str | None = None
    """The key of the card that the run belongs to."""
    has_items: bool = False
    """The run is a card's pass through a work list or a search."""
    used: int = 0
    """The iterations that it had used when it ended. The driver also counts one that a budget cut short."""
    note: str = ""
    """What people said when they let the run go on, oldest first. Its prompts hold this."""
    process: str = ""
    """Names the process that drives the run, or drove it last."""
    occasion: float = 0.0
    """Identifies this ending. It is the time of the loop's halt, if the run ended for that."""


def joined_notes(earlier: str, later: str) -> str:
    """Keeps each paragraph once, where it was last said. If they are too long, the oldest are dropped."""
    newest_first = reversed(f"{earlier}\n\n{later}".split("\n\n"))
    kept = [paragraph for paragraph in dict.fromkeys(newest_first) if paragraph]
    while len(kept) > 1 and sum(map(len, kept)) > _NOTES_LENGTH:
        kept.pop()
    return "\n\n".join(reversed(kept))
