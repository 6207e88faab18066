"""Why a card should run. Each wake is a file until its run has ended, so a restart loses none."""

import math
import os
import time
from hashlib import sha256
from pathlib import Path

from msgspec import Struct, field

from loopwarden.cards.documents import Tell, read_or_set_aside, write_json

WAKE_VARIABLE = "LOOPWARDEN_CARD_WAKE"
ANSWER = "answer"
_CLOCK_SLACK_SECONDS = 60


class Wake(Struct, frozen=True, kw_only=True, omit_defaults=True):
    cause: str
    """``time``, ``self-paced`` or an event; or ``answer``, which only carries on what was let through."""
    time: float = field(default_factory=time.time)
    text: str = ""
    """What happened, in other people's words."""
    loop: str = ""
    branch: str = ""
    sha: str = ""
    url: str = ""


class Wakes:
    def __init__(self, folder: Path, tell: Tell = lambda _: None) -> None:
        self._folder = folder
        self._tell = tell
        self.current = folder / "wake.json"
        self._pace = folder / "pace.json"

    def add(self, wake: Wake) -> None:
        """It replaces one that still waits for the same cause and loop, so a slow card builds no backlog."""
        name = sha256(f"{wake.cause}\n{wake.loop}".encode()).hexdigest()[:16]
        write_json(self._folder / "wakes" / f"{name}.json", wake)

    def take(self) -> Wake | None:
        """The one whose run was cut short, or else the oldest. It stays ``current`` until ``finish``."""
        if not self.current.exists():
            if not (waiting := list(self._folder.glob("wakes/*.json"))):
                return None
            min(waiting, key=lambda file: file.stat().st_mtime).replace(self.current)
        remedy = "A run that was under way is carried on. If one was yet to start, use `loopwarden run`."
        if not (wake := read_or_set_aside(self.current, Wake, self._tell, remedy)):
            # What it asked for is unknown, and a new run may be more than that.
            write_json(self.current, wake := Wake(cause=ANSWER))
        return wake

    def finish(self) -> None:
        self.current.unlink(missing_ok=True)

    def due(self) -> float:
        """When a self-paced card runs next."""
        due = read_or_set_aside(self._pace, float, self._tell, "The card runs now.", math.isfinite) or 0.0
        if due and (set_back := self._pace.stat().st_mtime - time.time()) > _CLOCK_SLACK_SECONDS:
            self.pace(due := due - set_back)
        return due

    def pace(self, due: float) -> None:
        if self._folder.is_dir():
            write_json(self._pace, due)
            os.utime(self._pace, (now := time.time(), now))  # by our clock, also on a network disk
