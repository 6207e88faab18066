"""Whether each forge takes its token, and shows the repositories that are to be polled."""

import asyncio
import http.client
import json
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from loopwarden import locations, system_daemon
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.install import Shim
from loopwarden.agents.install.installer import Installation, inspect
from loopwarden.autostart import has_a_daemon
from loopwarden.client import Client, Json
from loopwarden.engine.runtime import GENERAL_MEND
from loopwarden.errors import BadSettings, LoopwardenError, Unreachable
from loopwarden.forges.api import Api
from loopwarden.forges.table import open_api
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.settings import Settings, load_settings
from loopwarden.settings.root import RedisSettings, local_address, reaches_a_person
from loopwarden.settings.webhooks import WebhookSettings
from loopwarden.workspace.places import Places
from loopwarden.workspace.repository_rules import read_rules, rules_here


@dataclass(frozen=True)
class Diagnosis:
    name: str
    state: Literal["ok", "warn", "broken"]
    detail: str
    mend: str = ""


_SEEN_APART = ("store", "settings", "watch:", "sink:", "rules:")
_MEND_RULES = "Correct that. Until then the whole file is left out."
_HUNG_SECONDS = 15.0
_HUNG = "It runs, but is stuck. End that process (`pgrep -f 'loopwarden serve'`), and start it again."
_ABSENT = "Run `loopwarden serve` to see it start, or `loopwarden service install` to keep it running."


def examine(peer: str | None = None, send_test: bool = False) -> Iterator[Diagnosis]:
    try:
        state_dir = locations.state_dir()
        if system_daemon.is_meant(state_dir) and not has_a_daemon(state_dir) and not system_daemon.answers():
            yield Diagnosis("daemon", "broken", system_daemon.how_to_reach(), system_daemon.OWN_DAEMON)
            return
        settings = load_settings()
    except BadSettings as error:
        yield Diagnosis("settings", "broken", str(error), "Correct that, then run `loopwarden config check`.")
        return
    yield Diagnosis("settings", "ok", str(locations.config_file() or "no file; the defaults apply"))
    yield from _repository_links()
    yield from forge_links(settings)
    may_start = not locations.shutdown_marker(settings.state_dir).exists()
    client = Client(autostart=may_start, timeout=300)
    impatient = Client(autostart=may_start, timeout=_HUNG_SECONDS)
    try:
        daemon = impatient.get("/v1/daemon")
    except LoopwardenError as error:
        yield Diagnosis(
            "daemon", "broken", str(error), _HUNG if has_a_daemon(settings.state_dir) else _ABSENT
        )
        yield from hook_links(None)
        return
    yield from _daemon_links(daemon)
    yield from _fault_links(daemon, settings)
    of_the_store = list(store_links(client, daemon, settings, peer))
    yield from of_the_store
    yield from _watch_links(client)
    usable = of_the_store[0].state == "ok"
    if usable:
        yield from _sink_links(client, settings, send_test)
    yield from hook_links(impatient if usable else None)


def _repository_links() -> Iterator[Diagnosis]:
    try:
        if read_rules(file := rules_here()):
            yield Diagnosis("repository", "ok", str(file))
    except BadSettings as error:
        yield Diagnosis("repository", "broken", str(error), _MEND_RULES)


def _daemon_links(daemon: Json) -> Iterator[Diagnosis]:
    restart = "Run `loopwarden shutdown`; the next command starts it again."
    running = f"version {daemon['version']}, process {daemon['pid']}, {daemon['mode']} mode"
    config = locations.config_file()
    if daemon["version"] != version("loopwarden"):
        yield Diagnosis(
            "daemon", "warn", f"{running}; this command is version {version('loopwarden')}", restart
        )
    elif daemon["config"] != (config and str(config)):
        yield Diagnosis(
            "daemon", "warn", f"{running}, with other settings: {daemon['config'] or 'none'}", restart
        )
    elif daemon["paused"]:
        yield Diagnosis(
            "daemon", "warn", f"{running}; paused, so nothing is denied", "Run `loopwarden unpause`."
        )
    elif daemon["mode"] == "observe":
        yield Diagnosis(
            "daemon", "warn", f"{running}, so nothing is denied", "Run `loopwarden init --mode enforce`."
        )
    else:
        yield Diagnosis("daemon", "ok", running)
    if refusal := daemon["health"].get("settings"):
        yield Diagnosis(
            "reload", "broken", refusal["detail"], "Run `loopwarden config reload`, or restart it."
        )


def _fault_links(daemon: Json, settings: Settings) -> Iterator[Diagnosis]:
    """Whatever a part has reported, here or in another process on the same store."""
    for name, health in daemon["health"].items():
        if not health["ok"] and name.startswith("rules:") and name != f"rules:{rules_here().parent}":
            yield Diagnosis("repository", "broken", health["detail"], _MEND_RULES)
        if health["ok"] or name.startswith(_SEEN_APART):
            continue
        if health.get("covered"):
            yield Diagnosis(name, "warn", health["detail"], "Unless another daemon has it, mend that.")
        else:
            yield Diagnosis(name, "broken", health["detail"], health.get("mend") or GENERAL_MEND)
    for fault in daemon.get("faults", ()):
        if fault["site"] != daemon["site"]:
            detail = f"on {fault['site']}: {fault['detail']}"
            yield Diagnosis(
                fault["part"], "warn" if settings.redis.guest else "broken", detail, fault["mend"]
            )


def _watch_links(client: Client) -> Iterator[Diagnosis]:
    for watch in client.get("/v1/watches")["watches"]:
        if watch["ok"]:
            notes = (watch["path"], "" if watch["ready"] else "still being scanned", watch["detail"])
            yield Diagnosis("watch", "ok", "; ".join(filter(None, notes)))
        else:
            mend = "Mend that, or drop the watch: `loopwarden watch remove PATH`, or its [[watch]] table."
            yield Diagnosis("watch", "broken", f"{watch['path']}: {watch['detail']}", mend)


def _sink_links(client: Client, settings: Settings, send_test: bool) -> Iterator[Diagnosis]:
    if send_test and client.get("/v1/sinks")["sinks"]:
        client.post("/v1/sinks/test")
    sinks = client.get("/v1/sinks")["sinks"]
    for sink in sinks:
        name, label = sink["name"], f"sink {sink['name']}"
        if sink["error"]:
            mend = f"Check [sinks.{name}] and what it points to, then run `loopwarden sinks test {name}`."
            yield Diagnosis(label, "broken", sink["error"], mend)
        elif sink["kept"]:
            yield Diagnosis(
                label, "warn", f"{sink['kept']} not delivered", f"Run `loopwarden sinks retry {name}`."
            )
        elif sink["delivered"]:
            yield Diagnosis(label, "ok", f"{sink['delivered']} delivered")
        else:
            yield Diagnosis(
                label, "warn", "nothing has been sent yet", "Run `loopwarden doctor --send-test`."
            )
    if unloaded := settings.sinks.keys() - {sink["name"] for sink in sinks}:
        detail = f"the daemon has not loaded {', '.join(sorted(unloaded))}"
        yield Diagnosis("sinks", "broken", detail, "Run `loopwarden config reload`.")
    if not reaches_a_person(settings):
        detail = "none would reach a person, so an escalation would go unheard"
        yield Diagnosis("sinks", "warn", detail, "Run `loopwarden init --sink URL`.")
    elif not reaches_a_person(settings, "health"):
        detail = "none would tell a person that loopwarden itself is broken"
        yield Diagnosis("sinks", "warn", detail, 'Add "health" to the `kinds` of a sink.')


_PEER_SECONDS = 5
_SHARE = "Give both the same `redis.url` and `redis.prefix`, and restart them."


def store_links(client: Client, daemon: Json, settings: Settings, peer: str | None) -> Iterator[Diagnosis]:
    """The first is the store itself."""
    kind = {"redis": "Redis", "sqlite": "SQLite"}[daemon["store"]["kind"]]
    try:
        # A tick is committed like any event, and makes no loop.
        client.emit([{"type": "tick", "loop": "doctor", "source": "cli"}])
    except LoopwardenError as error:
        health = client.get("/v1/daemon")["health"].get("store", {})
        yield Diagnosis("store", "broken", health.get("detail") or str(error), health.get("mend", ""))
        return
    yield Diagnosis("store", "ok", f"{kind}; a test event was stored")
    if bool(settings.redis.url) != (kind == "Redis"):
        yield Diagnosis(
            "store", "broken", f"the daemon uses {kind}, and the settings do not", "Restart the daemon."
        )
    elif settings.redis.url:
        yield from _durability(settings.redis)
    system = locations.SYSTEM_CONFIG
    if peer or (os.access(system, os.R_OK) and locations.config_file() != system):
        yield (team := _same_store(peer or str(system), daemon["store"]["id"]))
        if team.state == "ok" and settings.redis.url and not (settings.redis.guest or settings.webhooks):
            detail = "this daemon also judges the team's events and trims its history, by your own settings"
            yield Diagnosis(
                "store", "warn", detail, "Unless it is one of the team's, set `redis.guest = true`."
            )


async def _redis_info(redis: RedisSettings) -> dict[str, str]:
    from loopwarden.store.redis.link import connect

    assert redis.url is not None
    link = connect(redis.url.get_secret_value(), redis.failover())
    try:
        return dict(line.partition(":")[::2] for line in (await link.call("INFO")).decode().splitlines())
    finally:
        await link.close()


def _durability(redis: RedisSettings) -> Iterator[Diagnosis]:
    try:
        info = asyncio.run(_redis_info(redis))
    except LoopwardenError:
        mend = "Let its user run INFO (`+info`), or look at `appendonly` and `maxmemory-policy` yourself."
        yield Diagnosis("store", "warn", "Redis does not tell whether it keeps what it accepts", mend)
        return
    if info.get("aof_enabled") != "1":
        mend = "Set `appendonly yes` and `appendfsync always` in Redis."
        yield Diagnosis("store", "warn", "Redis keeps no append-only file, so a crash loses events", mend)
    if redis.sentinels and redis.wait_replicas < (replicas := int(info.get("connected_slaves", 0))):
        detail = f"a failover can lose the latest events, unless `redis.wait_replicas` is {replicas}"
        yield Diagnosis("store", "ok", detail)
    if info.get("maxmemory", "0") != "0" and info.get("maxmemory_policy") != "noeviction":
        yield Diagnosis(
            "store", "warn", "Redis evicts keys when it is full", "Set `maxmemory-policy noeviction`."
        )


def _same_store(peer: str, ours: str) -> Diagnosis:
    """``peer`` is another daemon's address, or its settings file."""
    try:
        address = _address_in(Path(peer)) if Path(peer).is_file() else peer
        theirs = _store_of(address) if address else None
    except (LoopwardenError, OSError, ValueError, KeyError, TypeError, http.client.HTTPException) as error:
        detail = f"cannot ask the daemon of {peer} which store it uses: {error}"
        return Diagnosis("team", "warn", detail, "Start it, or give its address with --peer.")
    if theirs is None:
        return Diagnosis(
            "team", "warn", f"{peer} does not tell which store it uses", "Give it an `http.listen`."
        )
    if theirs != ours:
        detail = f"the daemon at {address} uses a different store, so its notices never reach your agents"
        return Diagnosis("team", "broken", detail, _SHARE)
    return Diagnosis("team", "ok", f"the daemon at {address} uses the same store")


def _address_in(file: Path) -> str | None:
    table = locations.read_config(file).get("http")
    if not (isinstance(table, dict) and "listen" in table):
        return None
    return local_address(str(table["listen"]))


def _store_of(address: str) -> str | None:
    url = urlsplit(address if "://" in address else f"http://{address}")
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    connection = kind(url.netloc, timeout=_PEER_SECONDS)
    try:
        connection.request("GET", f"{url.path.rstrip('/')}/readyz")
        store: str | None = json.load(connection.getresponse())["store"]
    finally:
        connection.close()
    return store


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


_FORGE_SECONDS = 20


def forge_links(settings: Settings) -> Iterator[Diagnosis]:
    for name, source in settings.webhooks.items():
        if api := open_api(source):
            yield asyncio.run(_link(name, source, api))


async def _link(name: str, source: WebhookSettings, api: Api) -> Diagnosis:
    label, keys = f"forge {name}", "`token` and `api_url`"
    try:
        async with asyncio.timeout(_FORGE_SECONDS):
            found = [f"the token is {await api.login()}'s"] if source.token else []
            for path in source.poll:
                keys = f"{path} in `poll`, and that `token` may read it,"
                found.append(f"{await api.repository(path)} can be read")
    except ForgeRefused as error:
        if error.status == 403 and keys.startswith("`token`"):
            # An app's token, or one with narrow scopes, can work without being allowed to ask this.
            detail = f"cannot tell whose the token is: {error}"
            return Diagnosis(label, "warn", detail, f"Let the token of [webhooks.{name}] read its own user.")
        return Diagnosis(label, "broken", str(error), f"Check {keys} under [webhooks.{name}].")
    except (ForgeBusy, TimeoutError) as error:
        detail = str(error) or f"no answer in {_FORGE_SECONDS} s"
        return Diagnosis(label, "broken", detail, f"Check the forge, and `api_url` under [webhooks.{name}].")
    finally:
        await api.close()
    return Diagnosis(label, "ok", "; ".join(found))
