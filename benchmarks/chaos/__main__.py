"""Sends events while daemons, relays, Redis, a sink and the disk fail. Exits 1 on any violation."""

import argparse
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.chaos.disk import Disk
from benchmarks.chaos.faults import PAST_A_LEASE, PAST_A_TIME_OUT, Fault, disk_full, frozen, killed
from benchmarks.chaos.senders import onto_the_stream, over_http
from benchmarks.chaos.sink import FlakySink
from benchmarks.chaos.trial import Trial
from benchmarks.stage import Node, redis_table, scratch
from loopwarden.service.state_folder import site_name
from loopwarden.store.opening import open_store
from tests.support.redis_server import RedisServer


def on_redis(trial: Trial, folder: Path, stack: ExitStack, _events: int) -> list[str]:
    rng, redis = trial.rng, stack.enter_context(RedisServer(folder / "redis", durable=True))
    settings = trial.settings + redis_table(redis.url)
    daemons = [stack.enter_context(Node(folder / f"daemon{n}", settings)) for n in range(3)]
    relays = [stack.enter_context(Node(folder / f"relay{n}", settings, "relay")) for n in range(2)]

    def reader() -> Node:
        """The daemon whose loss hurts most: one that is reading an input stream."""
        with redis.client() as client:
            site = client.get(f"loopwarden:lease:reader:{rng.choice(['events', 'webhooks'])}") or b""
        return next((each for each in daemons if site_name(each.state_dir) == site.decode()), daemons[0])

    direct = [onto_the_stream(redis.url), over_http(daemons, "/v1/events")]
    trial.send(direct, webhook=over_http(relays, "/webhooks/team"))
    trial.suffer(
        [
            Fault("daemon killed", lambda: killed(reader()), 0.5),
            Fault("daemon killed", lambda: killed(rng.choice(daemons)), 0.5),
            Fault("daemon killed and replaced", lambda: killed(reader()), PAST_A_LEASE),
            Fault("daemon frozen", lambda: frozen(reader()), PAST_A_LEASE),
            Fault("relay killed", lambda: killed(rng.choice(relays)), 0.5),
            Fault("Redis killed", lambda: killed(redis), 0.5),
            Fault("Redis killed", lambda: killed(redis), 0),
            Fault("Redis frozen", lambda: frozen(redis), PAST_A_TIME_OUT),
        ]
    )
    return trial.verdict([*relays, *daemons], partial(open_store, folder, redis.url))


def on_sqlite(trial: Trial, folder: Path, stack: ExitStack, events: int) -> list[str]:
    disk = stack.enter_context(Disk(folder / "disk", 64 + events // 200))
    daemon = stack.enter_context(Node(disk.folder / "daemon", trial.settings))
    trial.send([over_http([daemon], "/v1/events")], webhook=over_http([daemon], "/webhooks/team"))
    trial.suffer(
        [
            *3 * [Fault("daemon killed", lambda: killed(daemon), 0)],
            Fault("daemon frozen", lambda: frozen(daemon), 4),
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
