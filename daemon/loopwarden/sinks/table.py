"""Finds the sink of a kind: ``file`` is ``FileSink`` in ``file.py``. Only kinds in use are imported."""

from importlib import import_module
from typing import Any

from loopwarden.engine.runtime import Runtime
from loopwarden.settings.sink_section import SinkSection
from loopwarden.sinks.protocol import Sink


def make_sink(name: str, settings: SinkSection, runtime: Runtime) -> Sink[Any]:
    module = import_module(f"loopwarden.sinks.{settings.kind}")
    sink: Sink[Any] = getattr(module, f"{settings.kind.title()}Sink")(name, settings, runtime)
    return sink
