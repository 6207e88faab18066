"""Routes for monitoring: whether the process is alive and ready, and its Prometheus metrics."""

import time
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING

from aiohttp import web

from loopwarden.engine.consumers import GROUP
from loopwarden.engine.engine import LATENCY_BOUNDS, EngineStats
from loopwarden.engine.runtime import Fault, Runtime, all_faults
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Status
from loopwarden.model.spend import Spend, total_of
from loopwarden.store.protocol import EVENTS, WEBHOOKS, StoreDown
from loopwarden.web.routes import HOST, answer, is_local, runtime_of

if TYPE_CHECKING:
    from prometheus_client import Metric

routes = web.RouteTableDef()

_MOST_OWNERS = 50


@routes.get("/healthz")
async def alive(_request: web.Request) -> web.Response:
    return answer({"ok": True})


@routes.get("/readyz")
async def ready(request: web.Request) -> web.Response:
    runtime = runtime_of(request)
    store = await runtime.probe_store()
    failing = [name for name, health in runtime.health.items() if health.vital and not health.ok]
    # This route needs no token, and a component's full name can hold a path.
    names = failing if is_local(request) else sorted({name.partition(":")[0] for name in failing})
    return answer({"ok": not failing, "failing": names, "store": store}, 503 if failing else 200)


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    # Most daemons are never scraped, so they need not load this library.
    import prometheus_client as prometheus

    runtime, stats = runtime_of(request), request.app[HOST].stats
    try:
        lag = {stream: await runtime.store.backlog(stream, GROUP) for stream in (EVENTS, WEBHOOKS)}
        spends = await runtime.reader.spend_by_owner()
    except StoreDown:
        lag, spends = {}, {}
    faults = await all_faults(runtime)

    class Collector(prometheus.registry.Collector):
        def collect(self) -> Iterator["Metric"]:
            return _metrics(runtime, stats, lag, faults, _with_few_labels(spends))

    registry = prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    registry.register(Collector())
    headers = {"Content-Type": prometheus.CONTENT_TYPE_PLAIN_0_0_4}
    return web.Response(body=prometheus.generate_latest(registry), headers=headers)


def _with_few_labels(spends: dict[str, Spend]) -> dict[str, Spend]:
    """Sums up all but the owners who spent most, since any event can name a new one."""
    ranked = sorted(spends.items(), key=lambda each: (each[1].cost or 0, each[1].tokens), reverse=True)
    rest = (
        {"(others)": total_of(spend for _, spend in ranked[_MOST_OWNERS:])} if ranked[_MOST_OWNERS:] else {}
    )
    return dict(ranked[:_MOST_OWNERS]) | rest


def _metrics(
    runtime: Runtime, stats: EngineStats, lag: dict[str, int], faults: list[Fault], spends: dict[str, Spend]
) -> Iterator["Metric"]:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
    from prometheus_client.utils import floatToGoString

    from loopwarden.sinks.component import Sinks

    def labelled(
        name: str, meaning: str, label: str, values: Mapping[str, float], gauge: bool = False
    ) -> "Metric":
        family = GaugeMetricFamily if gauge else CounterMetricFamily
        metric = family(f"loopwarden_{name}", meaning, labels=[label])
        for key, value in values.items():
            metric.add_metric([key], value)
        return metric

    events = {each.value: stats.events[each] for each in Status}
    yield labelled("events", "Events, by their outcome.", "status", events)
    notices = {each.value: stats.notices[each] for each in Kind}
    yield labelled("notices", "Notices that rules published.", "kind", notices)

    sinks = component.handles if (component := runtime.find(Sinks)) else {}
    delivered = {name: sink.delivered for name, sink in sinks.items()}
    yield labelled("sink_deliveries", "Messages delivered.", "sink", delivered)
    failed = {name: sink.failed_attempts for name, sink in sinks.items()}
    yield labelled("sink_failures", "Attempts that failed.", "sink", failed)
    set_aside = {name: sink.dead_letters for name, sink in sinks.items()}
    yield labelled("sink_undelivered", "Messages set aside.", "sink", set_aside)

    tokens = {owner: spend.tokens for owner, spend in spends.items()}
    yield labelled("spent_tokens", "Tokens that the stored loops have spent.", "owner", tokens, gauge=True)
    costs = {owner: spend.cost for owner, spend in spends.items() if spend.cost is not None}
    yield labelled("spent_cost", "Their cost, where it is known.", "owner", costs, gauge=True)
    unpriced = {owner: spend.unpriced_tokens for owner, spend in spends.items()}
    yield labelled("unpriced_tokens", "Those tokens whose cost is unknown.", "owner", unpriced, gauge=True)

    waiting = lag | {"memory": runtime.engine.waiting}
    yield labelled("lag_entries", "Entries not yet judged.", "stream", waiting, gauge=True)
    working = {name: health.ok for name, health in runtime.health.items()}
    yield labelled("part_up", "Whether a part works.", "part", working, gauge=True)
    yield CounterMetricFamily("loopwarden_rule_crashes", "Events rejected because of a bug.", stats.crashes)
    yield HistogramMetricFamily(
        "loopwarden_event_latency_seconds",
        "From reaching the engine to being committed.",
        list(zip(map(floatToGoString, LATENCY_BOUNDS), accumulate(stats.latencies), strict=True)),
        stats.seconds,
    )

    meaning = "How long a part of this process, or of another on its store, has been failing."
    ages = GaugeMetricFamily("loopwarden_fault_seconds", meaning, labels=["part", "site"])
    for fault in faults:
        ages.add_metric([fault.part, fault.site], max(0, time.time() - fault.since.timestamp()))
    yield ages
