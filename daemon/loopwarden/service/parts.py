"""The parts of the daemon, in the order in which they start. Each module has ``start(runtime)``."""

from importlib import import_module

from loopwarden.engine.runtime import Runtime
from loopwarden.workspace.places import Places

PARTS = (
    "service.store_watch",
    "engine.deadlines",
    "engine.retention",
    "reports.part",
    "sinks.part",
    "sources.files",
    "agents.part",
    "sources.events",
    "sources.webhooks",
    "sources.forge_jobs",
    "sources.polling",
    "sources.schedules",
    "driver.part",
)
RELAY_PARTS = ("service.store_watch",)


def start_parts(runtime: Runtime, parts: tuple[str, ...]) -> None:
    runtime.provide(Places())
    for part in parts:
        import_module(f"loopwarden.{part}").start(runtime)
