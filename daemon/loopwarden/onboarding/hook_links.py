"""Whether each agent client's hooks are installed, reach the daemon, and have been heard from."""

import shlex
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.setup.hooks import Shim
from loopwarden.agents.setup.installer import Installation, inspect
from loopwarden.client import Client
from loopwarden.errors import BadSettings, Unreachable
from loopwarden.onboarding.link import Diagnosis
from loopwarden.workspace.places import Places

_CLOCK_SKEW_SECONDS = 60
_TRIES = 3
_PROBE_SECONDS = 10.0


def hook_links(daemon: Client | None) -> Iterator[Diagnosis]:
    """With no daemon, only the clients' settings are looked at."""
    root = Places().locate(Path.cwd()).root
    heard = (
        {each["client"]: each["last_heard"] for each in daemon.get("/v1/agents")["clients"]} if daemon else {}
    )
    found_any = False
    for client in CLIENTS.values():
        found, install = inspect(client), f"loopwarden install {client.name}"
        if not found.installed and (in_project := inspect(client, root)).installed:
            found, install = in_project, f"{install} --project"
        if found.present or found.installed:
            found_any = True
            yield (
                _fault(found, install)
                or _unhooked_here(client)
                or _proof(client, daemon, heard.get(client.name))
            )
    if not found_any:
        yield Diagnosis(
            "agents", "warn", "no agent client was found", "Run `loopwarden install CLIENT` once there is."
        )


def _fault(found: Installation, install: str) -> Diagnosis | None:
    if found.obstacle:
        return Diagnosis(found.client, "broken", found.obstacle, f"Change that, then run `{install}`.")
    if not found.installed:
        return Diagnosis(
            found.client, "warn", "no hooks are installed, so it is not guarded", f"Run `{install}`."
        )
    if not found.current:
        detail = f"the hooks in {found.file} were changed, or are another installation's"
        return Diagnosis(found.client, "broken", detail, f"Run `{install}`.")
    if not found.trusted:
        return Diagnosis(
            found.client, "broken", "it skips the hooks: they are not trusted", f"Run `{install} --yes`."
        )
    return None


def _unhooked_here(client: AgentClient) -> Diagnosis | None:
    try:
        obstacle = client.launch_obstacle([], Path.cwd())
    except BadSettings as error:
        obstacle = str(error)
    mend = "Change that before you start it here, or it is not guarded."
    return Diagnosis(client.name, "warn", obstacle, mend) if obstacle else None


def _proof(client: AgentClient, daemon: Client | None, last_heard: str | None) -> Diagnosis:
    if daemon is None:
        return Diagnosis(client.name, "warn", "the hooks are installed, but nothing can judge their calls")
    if trouble := _probe(client, daemon):
        command = shlex.join(Shim.here(client.name, "user").command())
        mend = f"Run this by hand to see why: echo '{{}}' | {command}"
        return Diagnosis(client.name, "broken", f"a test call of its hook {trouble}", mend)
    if last_heard is None:
        mend = f"Start a new {client.title} session, then run `loopwarden doctor` again."
        return Diagnosis(
            client.name, "warn", "its hook reaches the daemon; the client was never heard from", mend
        )
    moment = datetime.fromisoformat(last_heard).astimezone()
    return Diagnosis(client.name, "ok", f"its hook reaches the daemon; last heard from {moment:%F %H:%M}")


def _probe(client: AgentClient, daemon: Client) -> str | None:
    """What went wrong. A call that hangs is not tried again."""
    try:
        return None if any(_reaches(client, daemon) for _ in range(_TRIES)) else "did not reach the daemon"
    except subprocess.TimeoutExpired:
        return f"did not end within {_PROBE_SECONDS:g} s"
    except (Unreachable, OSError) as error:
        return f"failed: {error}"


def _reaches(client: AgentClient, daemon: Client) -> bool:
    """An empty payload gets an outcome like any other, and does not count as hearing from the client."""
    since = f"{int((time.time() - _CLOCK_SKEW_SECONDS) * 1000)}-0"

    def outcomes() -> int:
        recent = daemon.lines("/v1/outcomes", after=since, format="jsonl")
        return sum(outcome["loop"] is None and client.title in outcome["reason"] for outcome in recent)

    before = outcomes()
    command, quiet = Shim.here(client.name, "user").command(), subprocess.DEVNULL
    subprocess.run(command, input=b"{}", stdout=quiet, stderr=quiet, timeout=_PROBE_SECONDS, check=False)
    return outcomes() > before
