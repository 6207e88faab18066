"""What a hook does with a call that no daemon answered: keep it for later, and reply by itself."""

import os
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from msgspec.structs import replace

from loopwarden import locations
from loopwarden.agents import shim
from loopwarden.agents.calls import MARK, Action, HookCall, HookProcess, Missed, Moment, Reply
from loopwarden.agents.clients import client_named
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.loose_json import LooseJson
from loopwarden.agents.processes import tell_terminal
from loopwarden.agents.spool import MissedCall, Spool
from loopwarden.errors import LoopwardenError
from loopwarden.workspace.places import Places


def reply_alone(
    name: str, origin: str, payload: bytes, cause: str, state: Path | None, began: float
) -> bytes:
    client = client_named(name)
    if (call := client.read(LooseJson.parse(payload))) is None:
        return b""
    if call.moment is Moment.BEFORE and any(use.kind != "read" for use in call.tools) and _fails_closed():
        text = f"{MARK} Denied, because loopwarden is set to fail closed and {cause}. Stop and tell a person."
        return client.encode(call, Reply(Action.DENY, text))
    with suppress(OSError, ValueError, LoopwardenError):
        # A user who has shut loopwarden down does not expect it to keep recording.
        if state and not locations.shutdown_marker(state).exists():
            told = {key: os.environ[key] for key in map(os.fsdecode, shim.TOLD) if key in os.environ}
            caller = HookProcess(origin=origin, pid=os.getppid(), environment=told)
            Spool(state).keep(as_missed(client, call, caller, payload, began))
    if call.moment is Moment.START and not call.child:
        warning = f"loopwarden is not guarding this agent: {cause}. See `loopwarden doctor`."
        if pid := client.scripted_run(HookProcess(pid=os.getppid())):
            tell_terminal(pid, warning)
        return client.encode(call, Reply(for_person=warning))
    return b""


def as_missed(
    client: AgentClient, call: HookCall, caller: HookProcess, payload: bytes, began: float
) -> MissedCall:
    """Prepare a call for the spool. The process id is dropped, because it will be stale when it is read."""
    typed = call.moment is Moment.PROMPT and client.attended(call, caller)
    home = Places().locate(Path(call.folder))
    missed = Missed(time=began, loop=home.loop if home.git else None, attended=typed, checksum=crc32(payload))
    return MissedCall(client.name, replace(caller, pid=0, missed=missed), payload)


def _fails_closed() -> bool:
    """Read the setting without validation, because invalid settings may be why the daemon is down."""
    if locations.intended_setting("mode") == "observe":
        return False
    value = locations.intended_setting("agents", "fail_closed")
    return value is not None and locations.as_switch(value, default=True)
