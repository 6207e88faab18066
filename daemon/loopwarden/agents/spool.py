"""Handles a hook call that no daemon answered: the hook keeps it in a file, and replies by itself.

Secrets are masked, but a payload still holds code, so the folder is private and nothing stays long.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from loopwarden.agents.calls import HookProcess
from loopwarden.evidence.masking import masked, masked_json

MOST_CALLS = 5000
MOST_BYTES = 64 * 2**20
OLDEST_SECONDS = 24 * 3600.0
_UNFINISHED = ".part"


class MissedCall(Struct):
    client: str
    caller: HookProcess
    payload: bytes


class Spool:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "missed-calls"

    def keep(self, call: MissedCall) -> None:
        """Store the call.

        The oldest are dropped first, since a solved loop looks stuck without the latest.
        """
        state_dir = self.folder.parent
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if state_dir.stat().st_uid != os.geteuid():
            return
        self.folder.mkdir(mode=0o700, exist_ok=True)
        file = self.folder / f"{time.time_ns():020}-{os.getpid()}{_UNFINISHED}"
        file.touch(mode=0o600)
        file.write_bytes(
            msgspec.json.encode(MissedCall(call.client, masked(call.caller), masked_json(call.payload)))
        )
        file.replace(file.with_suffix(""))
        self.trim()

    def waiting(self) -> list[Path]:
        """Return the files of the waiting calls, oldest first."""
        return [self.folder / name for name in self.names()]

    def names(self) -> list[str]:
        return [name for name in self._all_names() if not name.endswith(_UNFINISHED)]

    def trim(self) -> None:
        size, oldest = 0, time.time() - OLDEST_SECONDS
        for number, name in enumerate(reversed(self._all_names())):
            with suppress(FileNotFoundError):
                status = (file := self.folder / name).stat()
                size += status.st_size
                if number >= MOST_CALLS or size > MOST_BYTES or status.st_mtime < oldest:
                    file.unlink()

    def _all_names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.folder))  # noqa: PTH208
        except OSError:
            return []


def read(file: Path) -> MissedCall:
    return msgspec.json.decode(file.read_bytes(), type=MissedCall)
