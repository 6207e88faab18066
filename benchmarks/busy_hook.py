"""A hook's p99 while the daemon has long work, beside its p99 while the same daemon is idle, in turn.

Each hook is the whole process, as a client runs it. An event may have 16 MB and a request 25, so a 50 MB log
that is sent comes in four parts.
"""

import argparse
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, count
from pathlib import Path
from random import Random
from statistics import median, quantiles

import msgspec

from benchmarks import hook, triage, workload
from benchmarks.peers import EVENTS
from benchmarks.stage import Node, judged, redis_table, scratch
from loopwarden.agents import spool
from loopwarden.agents.calls import HookProcess, MissedCallInfo
from loopwarden.agents.install import Shim
from loopwarden.errors import LoopwardenError
from loopwarden.locations import CONFIG_VARIABLE, socket_path
from loopwarden.store.protocol import WEBHOOKS
from tests.forges import deliveries
from tests.support.redis_server import RedisServer
from tests.support.repos import make_repo
from tests.support.waiting import wait_for

MOST = 3
IDLE_HOOKS, BUSY_HOOKS, PAUSE_SECONDS = 30, 120, 0.01
LOG_BYTES, PARTS, MISSED_CALLS, STREAM_EVENTS, SAVES = 50 * 10**6, 4, 1500, 5000, 1500

Load = Callable[[], object]
"""Gives the daemon work, and returns once the work has its outcomes."""


class Stage:
    """A daemon, an agent whose hooks are timed, and a method that prepares each kind of load."""

    def __init__(self, folder: Path, log: Path, forge: str, redis: RedisServer | None) -> None:
        self._log, self._redis, self._numbers = log, redis and redis.client(), count()
        self._shop = make_repo(folder / "shop", {"cart.py": ""})
        self._watched = make_repo(
            folder / "watched", {f"part{n}.py": "total = 0\n" * 40 for n in range(SAVES)}
        )
        self._checked = make_repo(folder / "checked", {"cart.py": ""})
        settings = f"""
            watch = [
                {{ path = "{self._watched}" }},
                {{ path = "{self._checked}", check = "cat {log}", settle = 0.1 }},
            ]
            [webhooks.work]
            provider = "github"
            secret = "{deliveries.SECRET}"
            token = "made-up"
            api_url = "{forge}"
        """
        self.daemon = Node(folder / "daemon", settings + (redis_table(redis.url) if redis else ""))
        pins = {CONFIG_VARIABLE: str(self.daemon.config)}  # as `install` does; without, a hook is far slower
        self._shim = Shim("claude-code", "user", str(socket_path(self.daemon.state_dir)), pins).command()
        self._calls = chain.from_iterable(hook.payloads(self._shop, number) for number in count())
        self._outcomes = Counter[str]()
        self._refused: list[str] = []

    def _follow(self) -> None:
        with suppress(LoopwardenError):
            for outcome in self.daemon.client.outcomes(follow=True):
                self._outcomes[outcome["loop"]] += 1
                self._outcomes[outcome["type"]] += 1
                self._refused += [outcome["reason"]] * (outcome["status"] == "rejected")

    def _until(self, outcomes: int, keys: Callable[[str], bool], begin: Callable[[], object]) -> Load:
        def seen() -> int:
            return sum(number for key, number in self._outcomes.copy().items() if key and keys(key))

        def load() -> None:
            before = seen()
            begin()
            wait_for(lambda: seen() >= before + outcomes or self._refused, timeout=600)
            assert not self._refused, self._refused[0]

        return load

    def _part(self) -> str:
        return self._log.read_bytes()[-LOG_BYTES // PARTS :].decode(errors="replace")

    def _check(self) -> bytes:
        return workload.as_line({"type": "check", "loop": "logs", "result": "fail", "output": self._part()})

    def log_in_a_hook(self) -> Load:
        folder = make_repo(self._shop.with_name(f"loud{next(self._numbers)}"), {"cart.py": ""})
        call = {
            "hook_event_name": "PostToolUse",
            "session_id": "loud",
            "cwd": str(folder),
            "tool_name": "Bash",
        }
        call |= {"tool_input": {"command": "pytest"}, "tool_response": {"stdout": self._part()}}
        payloads = [json.dumps(call | {"tool_use_id": f"{folder.name}-{n}"}).encode() for n in range(PARTS)]

        def send() -> None:
            for payload in payloads:
                subprocess.run(
                    self._shim, input=payload, env=self.daemon.env, capture_output=True, check=True
                )

        return self._until(PARTS, lambda key: str(folder) in key, send)

    def log_by_post(self) -> Load:
        body, post = self._check(), self.daemon.client.post
        return self._until(PARTS, "logs".__eq__, lambda: [post("/v1/events", body) for _ in range(PARTS)])

    def log_on_the_stream(self) -> Load:
        entry = {"event": self._check()}
        return self._until(
            PARTS, "logs".__eq__, lambda: [self._redis.xadd(EVENTS, entry) for _ in range(PARTS)]
        )

    def log_of_a_ci_job(self) -> Load:
        sha = f"a{(number := next(self._numbers) + 1)}"
        told = [
            deliveries.raw_entry("work", each)
            for each in (deliveries.pushed(sha), deliveries.ended(sha, number))
        ]
        return self._until(
            1, "log".__eq__, lambda: [self._redis.xadd(f"loopwarden:{WEBHOOKS}", each) for each in told]
        )

    def log_of_a_watch(self) -> Load:
        text = f"total = {next(self._numbers)}\n"
        return self._until(1, "check".__eq__, lambda: (self._checked / "cart.py").write_text(text))

    def missed_calls(self) -> Load:
        """They are another session's, in the worktree of the timed hooks."""
        kept = spool.Spool(self.daemon.state_dir)
        ready = self.daemon.state_dir / "prepared"
        ready.mkdir()
        caller = HookProcess(origin="user", missed=MissedCallInfo(time=time.time()))
        for number in (next(self._numbers) for _ in range(MISSED_CALLS)):
            call = {"hook_event_name": "PostToolUse", "session_id": "away", "cwd": str(self._shop)}
            call |= {"tool_name": "Bash", "tool_use_id": f"missed-{number}"}
            call |= {"tool_input": {"command": f"ls {number}"}, "tool_response": {"stdout": f"{number}.py"}}
            missed = spool.MissedCall("claude-code", caller, json.dumps(call).encode())
            (ready / f"{time.time_ns():020}-1").write_bytes(msgspec.json.encode(missed))

        def load() -> None:
            ready.replace(kept.folder)
            wait_for(lambda: not any(kept.folder.iterdir()), timeout=600, pause=0.2)

        wait_for(lambda: not kept.names())
        return load

    def full_stream(self) -> Load:
        rng, pipeline = Random(next(self._numbers)), self._redis.pipeline(transaction=False)
        lines = workload.interleaved(rng, workload.realistic(rng, 50, "backlog"), STREAM_EVENTS)
        for line in lines:
            pipeline.xadd(EVENTS, {"event": line})
        return self._until(STREAM_EVENTS, lambda key: "backlog" in key, pipeline.execute)

    def burst_of_saves(self) -> Load:
        script = f'for file in *.py; do echo "total = {next(self._numbers)}" >>"$file"; done'
        save = lambda: subprocess.run(["sh", "-c", script], cwd=self._watched, check=True)  # noqa: E731
        return self._until(SAVES, lambda key: str(self._watched) in key, save)

    def _hook(self) -> float:
        time.sleep(PAUSE_SECONDS)
        payload, began = json.dumps(next(self._calls)[1]).encode(), time.perf_counter()
        subprocess.run(self._shim, input=payload, stdout=subprocess.PIPE, env=self.daemon.env, check=True)
        return time.perf_counter() - began

    def measure(self, names: list[str]) -> Iterator[bool]:
        threading.Thread(target=self._follow, daemon=True).start()
        wait_for(lambda: all(each["ready"] for each in self.daemon.client.get("/v1/watches")["watches"]))
        for _ in range(14):  # The first hooks load code.
            self._hook()
        idle, busy = [], {name: [] for name in names}
        for name, times in busy.items():
            idle += [self._hook() for _ in range(IDLE_HOOKS)]
            while len(times) < BUSY_HOOKS:
                with ThreadPoolExecutor(1) as thread:
                    loading = thread.submit(getattr(self, name)())
                    while not loading.done():
                        times.append(self._hook())
                    loading.result()
        idle += [self._hook() for _ in range(IDLE_HOOKS)]
        print(f"        idle: {_figures(idle)}")
        for name, times in busy.items():
            ratio, title = _p99(times) / _p99(idle), name.replace("_", " ")
            yield judged(
                f"{title}: at most {MOST} x idle", f"{ratio:.1f} x; {_figures(times)}", ratio <= MOST
            )


def _p99(times: list[float]) -> float:
    return quantiles(times, n=100, method="inclusive")[-1]


def _figures(times: list[float]) -> str:
    middle, p99, worst = (1000 * each(times) for each in (median, _p99, max))
    return f"p99 {p99:.0f} ms, median {middle:.0f}, worst {worst:.0f}, of {len(times)} hooks"


def serve_as_a_forge(log: Path) -> str:
    """Every job's log is this one, and nothing else is found."""

    class Forge(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200 if self.path.endswith("/logs") else 404)
            self.end_headers()
            if self.path.endswith("/logs"):
                with log.open("rb") as file:
                    self.connection.sendfile(file)

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Forge)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


ON_SQLITE = ("log_in_a_hook", "log_by_post", "log_of_a_watch", "missed_calls", "burst_of_saves")
ON_REDIS = ("log_on_the_stream", "log_of_a_ci_job", "full_stream")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", metavar="LOAD", help=", ".join(ON_SQLITE + ON_REDIS))
    wanted, results = parser.parse_args().loads or ON_SQLITE + ON_REDIS, []
    if unknown := set(wanted).difference(ON_SQLITE, ON_REDIS):
        parser.error(f"there is no load named {unknown.pop()!r}")
    sys.setswitchinterval(0.0005)  # The threads that send the load must not delay the timing.
    with scratch() as folder, RedisServer(folder / "redis", durable=True) as redis:
        (folder / ".gitconfig").write_text("[user]\nname = Benchmark\nemail = benchmark@example.com\n")
        triage.write(log := folder / "log", "CI log", LOG_BYTES)
        forge = serve_as_a_forge(log)
        for store, loads, server in (("SQLite", ON_SQLITE, None), ("Redis", ON_REDIS, redis)):
            if names := [name for name in loads if name in wanted]:
                print(store)
                with (stage := Stage(folder / store, log, forge, server)).daemon:
                    results += stage.measure(names)
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
