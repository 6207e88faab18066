"""Handles a hook call that no daemon answered: the hook keeps it in a file, and replies by itself.

Secrets are masked, but a payload still holds code, so the folder is private and nothing stays long.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopwarden import locations
from loopwarden.agents import shim
from loopwarden.agents.calls import (
    MESSAGE_PREFIX,
    Action,
    HookCall,
    HookProcess,
    MissedCallInfo,
    Moment,
    Reply,
)
from loopwarden.agents.clients import client_named
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.errors import LoopwardenError
from loopwarden.evidence.secrets import masked, masked_json
from loopwarden.workspace.places import Places

MOST_CALLS = 5000
MOST_BYTES = 64 * 2**20
OLDEST_SECONDS = 24 * 3600.0
_LARGEST_PAYLOAD = 25 * 2**20
"""The daemon refuses a larger one. Kept whole, it would push every other call out of the spool."""
_KEPT_START, _KEPT_END = 3 * 2**20, 4 * 2**20
_UNFINISHED = ".part"


class MissedCall(Struct):
    client: str
    caller: HookProcess
    payload: bytes


class _Caller(Struct):
    caller: HookProcess


class Spool:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "missed-calls"

    def add(self, call: MissedCall) -> None:
        """Store the call. The oldest are dropped first: without the latest, a solved loop looks stuck."""
        if self.write(call):
            self.trim()

    def write(self, call: MissedCall) -> bool:
        """Store the call without making room. Return False if the folder is another user's."""
        state_dir = self.folder.parent
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if state_dir.stat().st_uid != os.geteuid():
            return False
        self.folder.mkdir(mode=0o700, exist_ok=True)
        file = self.folder / f"{time.time_ns():020}-{os.getpid()}{_UNFINISHED}"
        file.touch(mode=0o600)
        payload = masked_json(call.payload)  # A cut could part a secret from its name, so this comes first.
        if len(payload) > _LARGEST_PAYLOAD:
            payload = msgspec.json.encode(_shortened(LooseJson.parse(payload).raw))
        without_secrets = MissedCall(call.client, masked(call.caller), payload)
        file.write_bytes(msgspec.json.encode(without_secrets))
        file.replace(file.with_suffix(""))
        return True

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


def _shortened(value: object) -> object:
    """Keep both ends of each huge text. They are more than triage reads, so it knows of a gap."""
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    if isinstance(value, str) and len(value) > _KEPT_START + _KEPT_END:
        return f"{value[:_KEPT_START]}\n[... left out ...]\n{value[-_KEPT_END:]}"
    return value


def reply_without_daemon(
    name: str, origin: str, payload: bytes, cause: str, state: Path | None, began: float
) -> bytes:
    client = client_named(name)
    if (call := client.read(fields := LooseJson.parse(payload))) is None:
        return client.silence(fields)
    if call.moment is Moment.BEFORE and any(use.kind != "read" for use in call.tools) and _fails_closed():
        text = f"Denied, because loopwarden is set to fail closed and {cause}. Stop and tell a person."
        return client.encode(call, Reply(Action.DENY, f"{MESSAGE_PREFIX} {text}"))
    with suppress(OSError, ValueError, LoopwardenError):
        # A user who has shut loopwarden down does not expect it to keep recording.
        if state and not locations.shutdown_marker(state).exists():
            names = map(os.fsdecode, shim.FORWARDED)
            variables = {name: os.environ[name] for name in names if name in os.environ}
            caller = HookProcess(origin=origin, pid=os.getppid(), environment=variables)
            Spool(state).add(as_missed(client, call, caller, payload, began))
    if call.moment is Moment.START and not call.child:
        warning = f"loopwarden is not guarding this agent: {cause}. See `loopwarden doctor`."
        client.print_on_terminal(HookProcess(pid=os.getppid()), warning, call.folder)
        return client.encode(call, Reply(for_person=warning))
    return client.silence()


def as_missed(
    client: AgentClient, call: HookCall, caller: HookProcess, payload: bytes, began: float
) -> MissedCall:
    """Prepare a call for the spool. The process id is dropped, because it will be stale when it is read."""
    typed = call.moment is Moment.PROMPT and client.attended(call, caller)
    home = Places().locate(Path(call.folder))
    loop = home.loop if home.git else None
    missed = MissedCallInfo(time=began, loop=loop, attended=typed, checksum=crc32(payload))
    return MissedCall(client.name, replace(caller, pid=0, missed=missed), payload)


def read_missed_call(file: Path) -> MissedCall:
    return msgspec.json.decode(file.read_bytes(), type=MissedCall)


def checksum_of(file: Path) -> int | None:
    """Of a missed call's payload, which is not decoded."""
    missed = msgspec.json.decode(file.read_bytes(), type=_Caller).caller.missed
    return missed.checksum if missed else None


def _fails_closed() -> bool:
    """Read the setting without validation, because invalid settings may be why the daemon is down."""
    if locations.intended_setting("mode") == "observe":
        return False
    value = locations.intended_setting("agents", "fail_closed")
    return value is not None and locations.as_switch(value, default=True)
