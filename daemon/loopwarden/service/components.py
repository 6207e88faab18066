"""The parts of the daemon, in the order in which they start. Each module has ``start(runtime)``."""

from importlib import import_module

from loopwarden.engine.runtime import Runtime
from loopwarden.workspace.places import Places

PARTS = (
    "service.store_watch",
    "workspace.repository_rules",
    "engine.deadlines",
    "engine.retention",
    "reports.component",
    "sinks.component",
    "sources.files",
    "agents.component",
    "sources.events",
    "sources.signatures",
    "sources.webhooks",
    "sources.forge_jobs",
    "sources.polling",
    "sources.tokens",
    "sources.schedules",
    "cards.component",
    "service.health_notices",
)
RELAY_PARTS = ("service.store_watch", "sources.signatures", "service.health_notices")
# These work on the whole store, by the settings of whichever daemon runs them.
_NOT_FOR_A_GUEST = ("engine.deadlines", "engine.retention", "sources.events")


async def prepare_parts(runtime: Runtime, parts: tuple[str, ...]) -> None:
    """What must be stored before the first event is accepted under these settings."""
    if "sinks.component" in parts:
        await import_module("loopwarden.sinks.component").subscribe(runtime)


def start_parts(runtime: Runtime, parts: tuple[str, ...]) -> None:
    runtime.provide(Places())
    redis = runtime.settings.redis
    for part in parts:
        if not (redis.url and redis.guest and part in _NOT_FOR_A_GUEST):
            import_module(f"loopwarden.{part}").start(runtime)
