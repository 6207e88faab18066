"""Tests each link between an agent, the daemon and a person, and says how to mend a broken one.

The daemon diagnoses itself. This adds what only shows from outside it: the settings file as it is now,
the team's daemon, and the agents' hooks as this shell and this repository see them.
"""

import asyncio
import json
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from uuid import uuid4

from loopwarden import locations, system_daemon
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.base import PROBE_KEY, AgentClient
from loopwarden.agents.install import Shim
from loopwarden.agents.install.diagnosis import diagnose_use, installation_fault
from loopwarden.agents.install.installer import inspect, obstacle_in
from loopwarden.autostart import has_a_daemon
from loopwarden.client import Client, readiness_at
from loopwarden.diagnoses import MEND_RULES
from loopwarden.errors import BadInput, BadSettings, LoopwardenError, Unreachable
from loopwarden.forges.diagnosis import ask_forges
from loopwarden.model.parts import Diagnosis, broken, ok, warn
from loopwarden.responses import DaemonJson
from loopwarden.settings import Settings, load_settings
from loopwarden.settings.root import local_address
from loopwarden.workspace.places import Places
from loopwarden.workspace.repository_rules import read_rules, rules_here

_RESTART = "Run `loopwarden shutdown`; the next command starts it again."
_HUNG_SECONDS = 15.0
_MEND_HUNG = "It runs, but is stuck. End that process (`pgrep -f 'loopwarden serve'`), and start it again."
_MEND_ABSENT = "Run `loopwarden serve` to see it start, or `loopwarden service install` to keep it running."
_MEND_SHARING = "Give both the same `redis.url` and `redis.prefix`, and restart them."
_CLOCK_SKEW_SECONDS = 60
_TRIES = 3
_PROBE_SECONDS = 10.0


def examine(peer: str | None = None, send_test: bool = False) -> Iterator[Diagnosis]:
    try:
        state_dir = locations.state_dir()
        if system_daemon.is_meant(state_dir) and not has_a_daemon(state_dir) and not system_daemon.answers():
            yield broken("daemon", system_daemon.how_to_reach(), system_daemon.OWN_DAEMON)
            return
        settings = load_settings()
    except BadSettings as error:
        yield broken("settings", str(error), "Correct that, then run `loopwarden config check`.")
        return
    yield ok("settings", str(locations.config_file() or "no file; the defaults apply"))
    yield from _diagnose_repository()
    yield from (forges := list(diagnose_forges(settings)))
    may_start = not locations.shutdown_marker(settings.state_dir).exists()
    client = Client(autostart=may_start, timeout=300)
    quick_client = Client(autostart=may_start, timeout=_HUNG_SECONDS)
    try:
        daemon = quick_client.daemon()
    except LoopwardenError as error:
        yield broken("daemon", str(error), _MEND_HUNG if has_a_daemon(settings.state_dir) else _MEND_ABSENT)
        yield from diagnose_hooks(None)
        return
    write, *store = _diagnose_store(client, daemon, settings, peer)
    if send_test and write.state == "ok" and client.sinks():
        client.test_sinks()
    yield from (found := list(_without_repeats(_daemons_own(client, daemon), forges)))
    if not any((each.name, each.state) == (write.name, write.state) for each in found):
        yield write
    yield from store
    if write.state != "ok":
        yield from diagnose_hooks(None)
        return
    if unloaded := settings.sinks.keys() - {sink["name"] for sink in client.sinks()}:
        detail = f"the daemon has not loaded {', '.join(sorted(unloaded))}"
        yield broken("sinks", detail, "Run `loopwarden config reload`.")
    if daemon["version"] == version("loopwarden"):
        yield from diagnose_hooks(quick_client)
    else:
        yield from diagnose_hooks(None, "they cannot be tried on a daemon of another version")


def _diagnose_repository() -> Iterator[Diagnosis]:
    try:
        if read_rules(file := rules_here()):
            yield ok("repository", str(file))
    except BadSettings as error:
        yield broken("repository", str(error), MEND_RULES)


def _daemons_own(client: Client, daemon: DaemonJson) -> list[Diagnosis]:
    """The daemon's diagnoses. The first is replaced if that is not the daemon that this command expects."""
    running = f"version {daemon['version']}, process {daemon['pid']}, {daemon['mode']} mode"
    try:
        whole, *parts = (
            Diagnosis(each["name"], each["state"], each["detail"], each["mend"])
            for each in client.diagnoses(fresh=True)
        )
    except BadInput:  # An older release has no such route.
        whole = warn("daemon", f"{running}; it is older than this command", _RESTART)
        parts = [
            broken(name, each["detail"], _RESTART)
            for name, each in daemon["health"].items()
            if not each["ok"]
        ]
    except LoopwardenError as error:
        return [broken("daemon", str(error), "Run `loopwarden doctor` again.")]
    config = locations.config_file()
    if daemon["version"] != version("loopwarden"):
        whole = warn("daemon", f"{running}; this command is version {version('loopwarden')}", _RESTART)
    elif daemon["config"] != (config and str(config)):
        whole = warn("daemon", f"{running}, with other settings: {daemon['config'] or 'none'}", _RESTART)
    # This repository's rules have been diagnosed already.
    repeated = daemon["health"].get(f"rules:{rules_here().parent}")
    return [whole, *(each for each in parts if not repeated or each.detail != repeated["detail"])]


def _without_repeats(daemons: list[Diagnosis], forges: list[Diagnosis]) -> Iterator[Diagnosis]:
    """This command examines hooks and forges itself, but the daemon may have another token."""
    said = {(each.name, each.state) for each in forges}
    for each in daemons:
        if each.name in CLIENTS:
            continue
        if not each.name.startswith("forge "):
            yield each
        elif each.state != "ok" and (each.name, each.state) not in said:
            mend = f"If you have mended that, run `loopwarden config reload`. {each.mend}"
            yield replace(
                each, detail=f"with the settings that the daemon has loaded: {each.detail}", mend=mend
            )


def _diagnose_store(
    client: Client, daemon: DaemonJson, settings: Settings, peer: str | None
) -> Iterator[Diagnosis]:
    """The first diagnosis says whether the store takes an event."""
    kind = {"redis": "Redis", "sqlite": "SQLite"}[daemon["store"]["kind"]]
    try:
        # A tick is committed like any other event, but creates no loop.
        client.emit([{"type": "tick", "loop": "doctor", "source": "cli"}])
    except LoopwardenError as error:
        yield broken("store", str(error), "")
        return
    yield ok("store", f"{kind}; a test event was stored")
    if bool(settings.redis.url) != (kind == "Redis"):
        yield broken("store", f"the daemon uses {kind}, and the settings do not", "Restart the daemon.")
    system = locations.SYSTEM_CONFIG
    if peer or (os.access(system, os.R_OK) and locations.config_file() != system):
        yield (team := _diagnose_peer(peer or str(system), daemon["store"]["id"]))
        if team.state == "ok" and settings.redis.url and not (settings.redis.guest or settings.webhooks):
            detail = "this daemon also judges the team's events and trims its history, by your own settings"
            yield warn("store", detail, "Unless it is one of the team's, set `redis.guest = true`.")


def _diagnose_peer(peer: str, ours: str) -> Diagnosis:
    """``peer`` is another daemon's address, or its settings file."""
    try:
        address = _address_in(Path(peer)) if Path(peer).is_file() else peer
        theirs = readiness_at(address)["store"] if address else None
    except (LoopwardenError, OSError, ValueError) as error:
        detail = f"cannot ask the daemon of {peer} which store it uses: {error}"
        return warn("team", detail, "Start it, or give its address with --peer.")
    if theirs is None:
        return warn("team", f"{peer} does not tell which store it uses", "Give it an `http.listen`.")
    if theirs != ours:
        detail = f"the daemon at {address} uses a different store, so its notices never reach your agents"
        return broken("team", detail, _MEND_SHARING)
    return ok("team", f"the daemon at {address} uses the same store")


def _address_in(file: Path) -> str | None:
    listen = locations.listen_address_in(file)
    return None if listen is None else local_address(listen)


def diagnose_hooks(
    daemon: Client | None, untried: str = "nothing can judge their calls"
) -> Iterator[Diagnosis]:
    """Without a daemon, only the clients' settings are examined, and ``untried`` says why."""
    root = Places().locate(Path.cwd()).root
    last_calls = {each["client"]: each["last_heard"] for each in daemon.agents()} if daemon else {}
    found_any = False
    for client in CLIENTS.values():
        found, install = inspect(client), f"loopwarden install {client.name}"
        project = None
        if not found.installed and (in_project := inspect(client, root)).installed:
            found, install, project = in_project, f"{install} --project", root
        if found.present or found.installed:
            found_any = True
            if fault := installation_fault(found, install) or _folder_fault(client, project):
                yield fault
            elif daemon is None:
                yield warn(client.name, f"the hooks are installed, but {untried}")
            else:
                yield _try_hook(client, daemon, last_calls.get(client.name))
    if not found_any:
        yield warn("agents", "no agent client was found", "Run `loopwarden install CLIENT` once there is.")


def _folder_fault(client: AgentClient, project: Path | None) -> Diagnosis | None:
    """``project`` is given if the hooks are installed only there."""
    try:
        obstacle = obstacle_in(client, Path.cwd()) or (client.project_obstacle(project) if project else None)
    except BadSettings as error:
        obstacle = str(error)
    mend = "Change that before you start it here, or it is not guarded."
    return warn(client.name, obstacle, mend) if obstacle else None


def _try_hook(client: AgentClient, daemon: Client, last_heard: str | None) -> Diagnosis:
    if trouble := _probe(client, daemon):
        command = shlex.join(Shim.here(client.name, "user").command())
        mend = f"Run this by hand to see why: echo '{{}}' | {command}"
        return broken(client.name, f"a test call of its hook {trouble}", mend)
    last_call = datetime.fromisoformat(last_heard).timestamp() if last_heard else None
    return diagnose_use(client, "its hook reaches the daemon", last_call)


def _probe(client: AgentClient, daemon: Client) -> str | None:
    """Call the hook, and return what went wrong. A call that hangs is not repeated."""
    try:
        reached = any(_hook_reaches_daemon(client, daemon) for _ in range(_TRIES))
        return None if reached else "did not reach the daemon"
    except subprocess.TimeoutExpired:
        return f"did not end within {_PROBE_SECONDS:g} s"
    except (Unreachable, OSError) as error:
        return f"failed: {error}"


def _hook_reaches_daemon(client: AgentClient, daemon: Client) -> bool:
    """The daemon ignores the test payload, but gives it an outcome whose id is the probe's."""
    since, probe = f"{int((time.time() - _CLOCK_SKEW_SECONDS) * 1000)}-0", uuid4().hex
    command, payload = Shim.here(client.name, "user").command(), json.dumps({PROBE_KEY: probe}).encode()
    quiet = subprocess.DEVNULL
    subprocess.run(command, input=payload, stdout=quiet, stderr=quiet, timeout=_PROBE_SECONDS, check=False)
    return any(outcome["event"] == probe for outcome in daemon.outcomes(after=since))


def diagnose_forges(settings: Settings) -> Iterator[Diagnosis]:
    yield from asyncio.run(ask_forges(settings))
