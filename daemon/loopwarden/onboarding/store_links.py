"""Whether the store takes a write, keeps it, and is the one that the team's daemon uses."""

import asyncio
import http.client
import json
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from loopwarden import locations
from loopwarden.client import Client, Json
from loopwarden.errors import LoopwardenError
from loopwarden.onboarding.link import Diagnosis
from loopwarden.settings import Settings
from loopwarden.settings.root import RedisSettings, local_address

_SECONDS = 5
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
    connection = kind(url.netloc, timeout=_SECONDS)
    try:
        connection.request("GET", f"{url.path.rstrip('/')}/readyz")
        store: str | None = json.load(connection.getresponse())["store"]
    finally:
        connection.close()
    return store
