"""What the daemon finds of its own health. ``doctor`` and the dashboard's Health page both show this."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from loopwarden.agents.install.diagnosis import diagnose_installed
from loopwarden.agents.sessions import Sessions
from loopwarden.engine.engine import describe_pause
from loopwarden.engine.runtime import GENERAL_MEND, Health, Runtime, all_faults
from loopwarden.errors import LoopwardenError
from loopwarden.forges.diagnosis import ForgeDiagnoses
from loopwarden.model.parts import Diagnosis, broken, ok, warn
from loopwarden.settings import Settings
from loopwarden.settings.root import RedisSettings, reaches_a_person
from loopwarden.sinks.component import Sinks, SinkStatus
from loopwarden.sources.files import Watches
from loopwarden.sources.schedules import Schedules
from loopwarden.workspace.repository_rules import RepositoryRules

MEND_RULES = "Correct that. Until then the whole file is left out."
_MEND_WATCH = "Mend that, or drop the watch: `loopwarden watch remove PATH`, or its [[watch]] table."
_SET_UP_BY_A_PERSON = ("card:", "heartbeat", "poll:", "signature:")
"""These parts are listed while they work, too."""


async def diagnose(runtime: Runtime, running: str, *, fresh: bool = False) -> list[Diagnosis]:
    """``running`` describes the process. The first diagnosis is that of the daemon as a whole.

    The forges' last answers are used for some minutes, unless ``fresh`` is given.
    """
    if (forges := runtime.find(ForgeDiagnoses)) is None:
        runtime.provide(forges := ForgeDiagnoses(runtime.settings))
    rights = await forges.latest(fresh=fresh)
    runtime.component(RepositoryRules).refresh()
    runtime.doubt_store()
    await runtime.probe_store()
    stored = [each async for each in _diagnose_from_store(runtime)] if runtime.health["store"].ok else []
    return [
        _diagnose_mode(runtime, running),
        *_diagnose_parts(runtime),
        *stored,
        *rights,
        *_working_watches(runtime),
        *_diagnose_reach(runtime.settings),
    ]


def _diagnose_mode(runtime: Runtime, running: str) -> Diagnosis:
    running = f"{running}, {runtime.settings.mode} mode"
    if describe_pause(runtime.engine)["paused"]:
        return warn("daemon", f"{running}; paused, so nothing is denied", "Run `loopwarden unpause`.")
    if runtime.settings.mode == "observe":
        return warn("daemon", f"{running}, so nothing is denied", "Run `loopwarden init --mode enforce`.")
    return ok("daemon", running)


def _diagnose_parts(runtime: Runtime) -> Iterator[Diagnosis]:
    for name, health in runtime.health.items():
        if not health.ok:
            yield _diagnose_fault(name, health)
        elif name.startswith(_SET_UP_BY_A_PERSON):
            yield ok(name, "not tried yet" if name in runtime.untested else "no fault was reported")


def _diagnose_fault(name: str, health: Health) -> Diagnosis:
    if name == "settings":
        return broken("reload", health.detail, "Run `loopwarden config reload`, or restart it.")
    if name.startswith("rules:"):
        return broken("repository", health.detail, MEND_RULES)
    if name.startswith("watch:"):
        return broken("watch", f"{name.removeprefix('watch:')}: {health.detail}", _MEND_WATCH)
    if health.covered:
        return warn(name, health.detail, "Unless another daemon has it, mend that.")
    label = f"sink {name.split(':')[1]}" if name.startswith("sink:") else name
    return broken(label, health.detail, health.mend or GENERAL_MEND)


def _working_watches(runtime: Runtime) -> Iterator[Diagnosis]:
    for watch in runtime.component(Watches).statuses():
        if watch.ok:
            notes = (watch.path, "" if watch.ready else "still being scanned", watch.detail)
            yield ok("watch", "; ".join(filter(None, notes)))


async def _diagnose_from_store(runtime: Runtime) -> AsyncIterator[Diagnosis]:
    redis = runtime.settings.redis
    for fault in await all_faults(runtime):
        if fault.site != runtime.site:
            yield (warn if redis.guest else broken)(
                fault.part, f"on {fault.site}: {fault.detail}", fault.mend
            )
    yield ok("store", f"{'Redis' if redis.url else 'SQLite'}; a test write was stored")
    if redis.url:
        async for each in _diagnose_durability(redis):
            yield each
    for sink in await runtime.component(Sinks).status():
        if runtime.health[f"sink:{sink.name}"].ok:  # Otherwise it is listed with the other faults.
            yield _diagnose_sink(sink)
    async for each in _diagnose_schedules(runtime):
        yield each
    sessions = await runtime.component(Sessions).latest_by_client()
    last_calls = {client: session.last_active for client, session in sessions.items()}
    for each in await asyncio.to_thread(diagnose_installed, last_calls):
        yield each


async def _redis_info(redis: RedisSettings) -> dict[str, str]:
    from loopwarden.store.redis.link import connect

    assert redis.url is not None
    link = connect(redis.url.get_secret_value(), redis.failover())
    try:
        return dict(line.partition(":")[::2] for line in (await link.call("INFO")).decode().splitlines())
    finally:
        await link.close()


async def _diagnose_durability(redis: RedisSettings) -> AsyncIterator[Diagnosis]:
    try:
        info = await _redis_info(redis)
    except LoopwardenError:
        mend = "Let its user run INFO (`+info`), or look at `appendonly` and `maxmemory-policy` yourself."
        yield warn("store", "Redis does not tell whether it keeps what it accepts", mend)
        return
    if info.get("aof_enabled") != "1":
        mend = "Set `appendonly yes` and `appendfsync always` in Redis."
        yield warn("store", "Redis keeps no append-only file, so a crash loses events", mend)
    if redis.sentinels and redis.wait_replicas < (replicas := int(info.get("connected_slaves", 0))):
        detail = f"a failover can lose the latest events, unless `redis.wait_replicas` is {replicas}"
        yield ok("store", detail)
    if info.get("maxmemory", "0") != "0" and info.get("maxmemory_policy") != "noeviction":
        yield warn("store", "Redis evicts keys when it is full", "Set `maxmemory-policy noeviction`.")


def _diagnose_sink(sink: SinkStatus) -> Diagnosis:
    label = f"sink {sink.name}"
    if sink.kept:
        return warn(label, f"{sink.kept} not delivered", f"Run `loopwarden sinks retry {sink.name}`.")
    if sink.delivered:
        return ok(label, f"{sink.delivered} delivered")
    detail = "nothing has been sent yet since the settings were loaded"
    return warn(label, detail, "Run `loopwarden doctor --send-test`.")


async def _diagnose_schedules(runtime: Runtime) -> AsyncIterator[Diagnosis]:
    """A check that fails is only a warning, because loopwarden itself works."""
    for schedule in await runtime.component(Schedules).status():
        name, last = schedule.loop, schedule.last
        if not runtime.health.get(name, Health(True)).ok:
            continue
        # While a run is under way, only the loop knows how the one before it ended.
        loop = await runtime.reader.loop(name)
        if (last and last.result == "fail") or (loop and loop.failure):
            yield warn(name, "its check fails", f"Run `loopwarden report {name}` to see why.")
        else:
            yield ok(name, f"{schedule.when}; {f'last run: {last.result}' if last else 'it has not run yet'}")


def _diagnose_reach(settings: Settings) -> Iterator[Diagnosis]:
    if not reaches_a_person(settings):
        detail = "none would reach a person, so an escalation would go unheard"
        yield warn("sinks", detail, "Run `loopwarden init --sink URL`.")
    elif not reaches_a_person(settings, "health"):
        detail = "none would tell a person that loopwarden itself is broken"
        yield warn("sinks", detail, 'Add "health" to the `kinds` of a sink.')
    personal = [name for name, sink in settings.sinks.items() if sink.owners == (settings.me.user,)]
    if personal and not settings.owner and (settings.webhooks or settings.redis.url):
        detail = f"{personal[0]} takes a pull request's notices only if your login is {settings.me.user}"
        yield warn("sinks", detail, "Run `loopwarden init --owner LOGIN`.")
