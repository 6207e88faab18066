"""What a hook does with a call that no daemon answered: keep it for later, and reply by itself."""

import os
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from loopwarden import locations
from loopwarden.agents import shim
from loopwarden.agents.calls import MARK, Action, Call, Caller, Missed, Moment, Reply
from loopwarden.agents.clients import client_named
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.fields import Fields
from loopwarden.agents.processes import tell_terminal
from loopwarden.agents.spool import MissedCall, Spool
from loopwarden.errors import LoopwardenError
from loopwarden.workspace.places import Places


def reply_alone(
    name: str, origin: str, payload: bytes, cause: str, state: Path | None, began: float
) -> bytes:
    client = client_named(name)
    if (call := client.read(Fields.parse(payload))) is None:
        return b""
    if call.moment is Moment.BEFORE and any(use.kind != "read" for use in call.tools) and _fails_closed():
        text = f"{MARK} Denied, because loopwarden is set to fail closed and {cause}. Stop and tell a person."
        return client.encode(call, Reply(Action.DENY, text))
    with suppress(OSError, ValueError, LoopwardenError):
        # Someone who has shut loopwarden down does not expect it to go on recording.
        if state and not locations.shutdown_marker(state).exists():
            Spool(state).keep(MissedCall(name, _caller(client, call, origin, began, payload), payload))
    if call.moment is Moment.START and not call.child:
        warning = f"loopwarden is not guarding this agent: {cause}. See `loopwarden doctor`."
        if pid := client.scripted_run(Caller(pid=os.getppid())):
            tell_terminal(pid, warning)
        return client.encode(call, Reply(for_person=warning))
    return b""


def _caller(client: AgentClient, call: Call, origin: str, began: float, payload: bytes) -> Caller:
    """With no process id, which will mean nothing by the time it is read."""
    told = {name: os.environ[name] for name in map(os.fsdecode, shim.TOLD) if name in os.environ}
    typed = call.moment is Moment.PROMPT and client.attended(call, Caller(pid=os.getppid(), environment=told))
    home = Places().locate(Path(call.folder))
    missed = Missed(time=began, loop=home.loop if home.git else None, attended=typed, checksum=crc32(payload))
    return Caller(origin=origin, environment=told, missed=missed)


def _fails_closed() -> bool:
    if given := os.environ.get("LOOPWARDEN_AGENTS__FAIL_CLOSED"):
        return given.lower() in ("1", "on", "t", "true", "y", "yes")
    with suppress(LoopwardenError):
        settings = locations.read_config(config) if (config := locations.config_file()) else {}
        agents = settings.get("agents")
        enforcing = os.environ.get("LOOPWARDEN_MODE", settings.get("mode")) != "observe"
        return enforcing and isinstance(agents, dict) and agents.get("fail_closed") is True
    return False
