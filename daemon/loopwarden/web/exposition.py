"""The daemon's counts in Prometheus' text format."""

import time
from collections.abc import Iterable, Mapping
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from loopwarden.engine.faults import Fault, all_faults
from loopwarden.engine.runtime import Runtime
from loopwarden.engine.streams import GROUP
from loopwarden.engine.tally import LATENCY_BOUNDS, Tally
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Status
from loopwarden.sinks.component import Sinks
from loopwarden.store.protocol import EVENTS, WEBHOOKS, StoreDown

_Row = tuple[str, str, str, Mapping[str, float]]
"""Name, help, label, and the value for each label."""


class _Ready(Collector):
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = list(metrics)

    def collect(self) -> Iterable[Metric]:
        return self._metrics


async def exposition(runtime: Runtime, tally: Tally) -> tuple[bytes, str]:
    """The body and its content type."""
    try:
        lag = {stream: await runtime.store.backlog(stream, GROUP) for stream in (EVENTS, WEBHOOKS)}
    except StoreDown:
        lag = {}
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Ready([*_metrics(runtime, tally, lag), _fault_ages(await all_faults(runtime))]))
    return generate_latest(registry), CONTENT_TYPE_PLAIN_0_0_4


def _fault_ages(faults: Iterable[Fault]) -> Metric:
    meaning = "How long a part of this process, or of another on its store, has been failing."
    metric = GaugeMetricFamily("loopwarden_fault_seconds", meaning, labels=["part", "site"])
    for fault in faults:
        metric.add_metric([fault.part, fault.site], max(0, time.time() - fault.since.timestamp()))
    return metric


def _metrics(runtime: Runtime, tally: Tally, lag: Mapping[str, int]) -> Iterable[Metric]:
    sinks = list(part.handles.items()) if (part := runtime.find(Sinks)) else []
    counters: list[_Row] = [
        (
            "events",
            "Events, by their outcome.",
            "status",
            {each.value: tally.events[each] for each in Status},
        ),
        (
            "notices",
            "Notices that rules published.",
            "kind",
            {each.value: tally.notices[each] for each in Kind},
        ),
        ("sink_deliveries", "Messages delivered.", "sink", {name: sink.delivered for name, sink in sinks}),
        (
            "sink_failures",
            "Attempts that failed.",
            "sink",
            {name: sink.failed_attempts for name, sink in sinks},
        ),
        (
            "sink_undelivered",
            "Messages set aside.",
            "sink",
            {name: sink.dead_letters for name, sink in sinks},
        ),
    ]
    gauges: list[_Row] = [
        ("lag_entries", "Entries not yet judged.", "stream", {**lag, "memory": runtime.engine.waiting}),
        (
            "part_up",
            "Whether a part works.",
            "part",
            {name: each.ok for name, each in runtime.health.items()},
        ),
    ]
    for family, table in ((CounterMetricFamily, counters), (GaugeMetricFamily, gauges)):
        for name, meaning, label, values in table:
            metric = family(f"loopwarden_{name}", meaning, labels=[label])
            for key, value in values.items():
                metric.add_metric([key], value)
            yield metric
    yield CounterMetricFamily("loopwarden_rule_crashes", "Events rejected because of a bug.", tally.crashes)
    yield HistogramMetricFamily(
        "loopwarden_event_latency_seconds",
        "From reaching the engine to being committed.",
        list(zip(map(floatToGoString, LATENCY_BOUNDS), accumulate(tally.latencies), strict=True)),
        tally.seconds,
    )
