"""Proves each link between an agent, the daemon and a person."""

from collections.abc import Iterator
from importlib.metadata import version

from loopwarden import locations, system_daemon
from loopwarden.autostart import has_a_daemon
from loopwarden.client import Client, Json
from loopwarden.engine.faults import GENERAL_MEND
from loopwarden.errors import BadSettings, LoopwardenError
from loopwarden.onboarding.forge_links import forge_links
from loopwarden.onboarding.hook_links import hook_links
from loopwarden.onboarding.link import Diagnosis
from loopwarden.onboarding.store_links import store_links
from loopwarden.settings import Settings, load_settings
from loopwarden.settings.root import reaches_a_person
from loopwarden.workspace.repository_rules import read_rules, rules_here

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
