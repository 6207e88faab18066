"""Sends events while processes, connections, clocks, a sink and the disk fail. Exits 1 on any violation."""

import argparse
import sys
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.chaos.disk import Disk
from benchmarks.chaos.faults import (
    PAST_A_LEASE,
    PAST_A_TIME_OUT,
    PATIENCE_SECONDS,
    Fault,
    disk_full,
    frozen,
    killed,
    primary_lost,
    promoted,
    silenced,
    skewed,
)
from benchmarks.chaos.senders import onto_the_stream, over_http
from benchmarks.chaos.sink import FlakySink
from benchmarks.chaos.trial import Trial
from benchmarks.stage import Node, redis_table, scratch
from loopwarden.service.state_folder import site_name
from loopwarden.store.opening import open_store
from tests.support.clock import Clock
from tests.support.proxy import Proxy
from tests.support.sentinels import ReplicatedRedis


def on_redis(trial: Trial, folder: Path, stack: ExitStack, _events: int) -> list[str]:
    """One daemon and one relay have a single URL, that of a proxy. The others ask the Sentinels."""
    rng = trial.rng
    redis = stack.enter_context(ReplicatedRedis(folder, sentinels=3, down_after=3, patience=PATIENCE_SECONDS))
    proxy = stack.enter_context(Proxy(lambda: redis.primary().port))
    proxied = trial.settings + redis_table(f"redis://127.0.0.1:{proxy.port}") + "wait_replicas = 1"
    settings = [proxied, *2 * [trial.settings + redis.table(wait_replicas=1)]]
    clocks = dict(with_a_clock(Node(folder / f"daemon{n}", settings[n]), folder, stack) for n in range(3))
    daemons = [stack.enter_context(each) for each in clocks]
    relays = [stack.enter_context(Node(folder / f"relay{n}", settings[n], "relay")) for n in range(2)]

    def reader() -> Node:
        """The daemon whose loss hurts most: one that is reading an input stream."""
        redis.settle()
        with redis.primary().client() as client:
            site = client.get(f"loopwarden:lease:reader:{rng.choice(['events', 'webhooks'])}") or b""
        return next((each for each in daemons if site_name(each.state_dir) == site.decode()), daemons[0])

    def skew(hours: float) -> AbstractContextManager[None]:
        victim = reader()
        return skewed(victim, clocks[victim], hours, trial.scheduled_runs)

    direct = [onto_the_stream(redis), over_http(daemons, "/v1/events")]
    trial.send(direct, webhook=over_http(relays, "/webhooks/team"))
    trial.suffer(
        [
            Fault("daemon killed", lambda: killed(reader()), 0.5),
            Fault("daemon killed", lambda: killed(rng.choice(daemons)), 0.5),
            Fault("daemon killed and replaced", lambda: killed(reader()), PAST_A_LEASE),
            Fault("daemon frozen", lambda: frozen(reader()), PAST_A_LEASE),
            Fault("relay killed", lambda: killed(rng.choice(relays)), 0.5),
            Fault("Redis killed", lambda: primary_lost(redis, killed, for_good=False), 0),
            Fault("Redis killed and replaced", lambda: primary_lost(redis, killed, for_good=True), 0.5),
            Fault(
                "Redis frozen and replaced",
                lambda: primary_lost(redis, frozen, for_good=True),
                PAST_A_TIME_OUT,
            ),
            Fault("replica promoted", lambda: promoted(redis), 1),
            Fault("connections silenced", lambda: silenced(proxy), PAST_A_TIME_OUT),
            Fault("clock 8 h ahead", lambda: skew(8), 4),
            Fault("clock 8 h behind", lambda: skew(-8), 1),
        ]
    )
    print(f"  failovers {redis.failovers()}")
    return trial.verdict([*relays, *daemons], lambda: open_store(folder, redis.primary().url))


def with_a_clock(daemon: Node, folder: Path, stack: ExitStack) -> tuple[Node, Clock]:
    clock = stack.enter_context(Clock(folder / f"{daemon.name}-clock"))
    daemon.env |= clock.env
    return daemon, clock


def on_sqlite(trial: Trial, folder: Path, stack: ExitStack, events: int) -> list[str]:
    disk = stack.enter_context(Disk(folder / "disk", 64 + events // 200))
    daemon, clock = with_a_clock(Node(disk.folder / "daemon", trial.settings), folder, stack)
    stack.enter_context(daemon)
    trial.send([over_http([daemon], "/v1/events")], webhook=over_http([daemon], "/webhooks/team"))
    trial.suffer(
        [
            *3 * [Fault("daemon killed", lambda: killed(daemon), 0)],
            Fault("daemon frozen", lambda: frozen(daemon), 4),
            Fault("clock 8 h behind", lambda: skewed(daemon, clock, -8, trial.scheduled_runs), 1),
            Fault(
                f"disk full ({'tmpfs' if disk.mounted else 'file size limit'})",
                lambda: disk_full(disk, daemon),
                4,
            ),
        ]
    )
    return trial.verdict([daemon], partial(open_store, daemon.state_dir))


TRIALS = {"redis": on_redis, "sqlite": on_sqlite}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=Random().randrange(10**6))
    parser.add_argument("--store", choices=TRIALS, help="by default, each in turn")
    options = parser.parse_args()
    failed = False
    for name in [options.store] if options.store else TRIALS:
        print(f"{name}: {options.events} events, seed {options.seed}", flush=True)
        with scratch() as folder, FlakySink(Random(options.seed)) as sink, ExitStack() as stack:
            trial = Trial(folder, options.events, options.seed, sink)
            violations = TRIALS[name](trial, folder, stack, options.events)
        print(
            *(f"  VIOLATION {each}" for each in violations[:20]), f"  {len(violations)} violations", sep="\n"
        )
        failed |= bool(violations)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
