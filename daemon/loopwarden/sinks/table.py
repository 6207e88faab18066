"""Every kind of sink. A module is imported only if the settings use its kind."""

from importlib import import_module
from typing import Any

from loopwarden.engine.runtime import Runtime
from loopwarden.settings.sink_section import SinkSection
from loopwarden.sinks.protocol import Sink

SINKS = {
    "webhook": "WebhookSink",
    "apprise": "AppriseSink",
    "command": "CommandSink",
    "file": "FileSink",
    "forge": "ForgeSink",
}


def make_sink(name: str, settings: SinkSection, runtime: Runtime) -> Sink[Any]:
    module = import_module(f"loopwarden.sinks.{settings.kind}")
    sink: Sink[Any] = getattr(module, SINKS[settings.kind])(name, settings, runtime)
    return sink
