"""One trial: senders at work, faults one after another, and the audit."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random

from benchmarks import workload
from benchmarks.chaos import audit
from benchmarks.chaos.faults import PATIENCE_SECONDS, Fault
from benchmarks.chaos.senders import TOKEN, Sender, Way
from benchmarks.chaos.sink import FlakySink
from benchmarks.stage import SECRET, Node
from loopwarden.engine.consumers import GROUP
from loopwarden.store.protocol import EVENTS, WEBHOOKS, Store
from tests.support.waiting import wait_for

_EVENTS_A_LOOP = 200
_EVENTS_A_ROUND = 25_000
_MOST_ROUNDS = 5


class Trial:
    def __init__(self, folder: Path, events: int, seed: int, sink: FlakySink) -> None:
        self.rng = Random(seed)
        self._events, self._sink = events, sink
        self._runs = folder / "scheduled-runs"
        self._runs.touch()
        self._senders: list[Sender] = []
        self._struck: Counter[str] = Counter()
        self._began = time.monotonic()
        self.settings = f"""
            http.token = "{TOKEN}"
            retention = {{ outcomes = 100_000_000, notices = 100_000_000, history = 20 }}
            notify = {{ first_retry = 0.01, longest_retry = 0.1 }}
            webhooks.team = {{ provider = "generic", secret = "{SECRET}" }}
            sinks.flaky = {{ kind = "webhook", url = "{sink.url}" }}
            schedules.pulse = {{ every = "1s", check = "echo >> {self._runs}" }}
        """

    def scheduled_runs(self) -> int:
        return self._runs.stat().st_size

    def send(self, direct: Sequence[Way], webhook: Way) -> None:
        """Two senders take each way."""
        ways = 2 * [*direct, webhook]
        for number, way in enumerate(ways):
            rng, total = Random(self.rng.random()), len(range(number, self._events, len(ways)))
            loops, team = max(10, total // _EVENTS_A_LOOP), f"team{number}"
            if way is webhook:
                # No pull requests: the daemon would ask this forge for their diffs, which a replay cannot.
                stories = [workload.session(rng, f"{team}-{each}") for each in range(loops)]
                lines = workload.interleaved(rng, stories, total, source="webhook:team")
            else:
                lines = workload.interleaved(rng, workload.realistic(rng, loops, team), total)
            self._senders.append(Sender(lines, way, rng))
            self._senders[-1].start()

    def suffer(self, faults: Sequence[Fault]) -> None:
        """Each fault strikes in the middle of a burst of events, and more keep coming while it lasts."""
        rounds = min(max(1, round(self._events / _EVENTS_A_ROUND)), _MOST_ROUNDS)
        plan = [fault for _ in range(rounds) for fault in self.rng.sample(faults, len(faults))]
        for number, fault in enumerate(plan):
            self._allow((number + 0.5) / len(plan))
            time.sleep(self.rng.uniform(0.05, 0.1))
            with fault.strike():
                for step in range(1, 21):
                    self._allow((number + 0.5 + step / 40) / len(plan))
                    time.sleep(fault.seconds / 20)
            self._struck[fault.name] += 1
            if rounds > 1:
                print(f"  {number + 1} of {len(plan)}: {fault.name}", file=sys.stderr, flush=True)
            wait_for(lambda: all(sender.caught_up for sender in self._senders), PATIENCE_SECONDS)

    def verdict(self, nodes: Sequence[Node], open_store: Callable[[], Store]) -> list[str]:
        """Lets the work run out, stops the processes, and gives the violations."""
        wanted = audit.replayed([line for sender in self._senders for line in sender.lines])
        self._await(
            lambda: asyncio.run(_backlog(open_store())) + len({*wanted.notices} - self._sink.delivered)
        )
        problems = [problem for node in nodes for problem in _stop(node)]
        found = asyncio.run(audit.stored(open_store()))
        ledger = audit.Ledger(
            sum((sender.accepted for sender in self._senders), Counter()),
            sum((sender.unsure for sender in self._senders), Counter()),
            self._sink.delivered,
            self.scheduled_runs(),
        )
        self._tell(found, ledger)
        return [*problems, *audit.violations(found, wanted, ledger)]

    def _allow(self, share: float) -> None:
        for sender in self._senders:
            sender.share = share

    def _await(self, remaining: Callable[[], int]) -> None:
        """Gives up when the work stands still; the audit then says what is missing."""
        least, moved = remaining(), time.monotonic()
        while least and time.monotonic() - moved < 60:
            time.sleep(0.2)
            if (now := remaining()) < least:
                least, moved = now, time.monotonic()

    def _tell(self, found: audit.Result, ledger: audit.Ledger) -> None:
        statuses = Counter(each.status.value for each in found.outcomes if each.event in ledger.accepted)
        print(f"  faults    {_listed(self._struck + Counter({'sink failed': self._sink.failures}))}")
        print(f"  accepted  {ledger.accepted.total()}, and {ledger.unsure.total()} sent with no clear answer")
        print(f"  outcomes  {_listed(statuses)}")
        print(f"  compared  {len(found.loops)} loops, {len(found.notices)} notices", end="")
        print(f", {len(audit.firings(found))} due times; {time.monotonic() - self._began:.0f} s", flush=True)


async def _backlog(store: Store) -> int:
    try:
        return sum([await store.backlog(stream, GROUP) for stream in (EVENTS, WEBHOOKS)])
    finally:
        await store.close()


def _stop(node: Node) -> list[str]:
    alive = node.process.poll() is None
    node.stop()
    problems = [] if alive and node.process.returncode == 0 else [f"{node.name} did not end when and as told"]
    _, crashed, rest = node.log.read_text(errors="replace").partition("Traceback")
    return [*problems, f"{node.name} logged a traceback{rest[:3000]}"] if crashed else problems


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name}: {count}" for name, count in sorted(counts.items()))
