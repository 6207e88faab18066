"""What a daemon costs while nothing happens, and what `track` costs beside `python -c pass`, in turn."""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.stage import Node, cpu_seconds, judged, megabytes, redis_table, scratch
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import wait_for

MEGABYTES, SHARE_OF_A_CORE, TRACK = 80, 0.01, 8


def equipped(shop: Path) -> str:
    return f"""
        watch = [{{ path = "{shop}" }}]
        schedules.nightly = {{ cron = "0 9 1 1 *", check = "true" }}
        sinks.team = {{ kind = "webhook", url = "http://127.0.0.1:{free_port()}/" }}
    """


def make_shop(shop: Path) -> None:
    for number in range(1000):
        file = shop / f"part{number // 20}" / f"file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 50)
    subprocess.run(["git", "init", "-q", shop], check=True)


def idling(daemons: dict[str, Node], seconds: int) -> list[bool]:
    before = [cpu_seconds(daemon.process.pid) for daemon in daemons.values()]
    time.sleep(seconds)
    results = []
    for (name, daemon), earlier in zip(daemons.items(), before, strict=True):
        share, size = (cpu_seconds(daemon.process.pid) - earlier) / seconds, megabytes(daemon.process.pid)
        target = f"{name}: under {MEGABYTES} MB and {SHARE_OF_A_CORE:.0%} of a core"
        results.append(
            judged(target, f"{size:.0f} MB, {share:.2%}", size < MEGABYTES and share < SHARE_OF_A_CORE)
        )
    return results


def tracking(daemon: Node, shop: Path) -> bool:
    def seconds(*command: object) -> float:
        began = time.perf_counter()
        subprocess.run(list(map(str, command)), env=daemon.env, cwd=shop, capture_output=True, check=True)
        return time.perf_counter() - began

    program = Path(sys.executable).with_name("loopwarden")
    files = sorted(shop.glob("*/*.py"))[:40]
    times = [(seconds(sys.executable, "-c", "pass"), seconds(program, "track", file)) for file in files]
    assert sum(each["status"] == "counted" for each in daemon.outcomes()) == len(files)
    bare, track = map(median, zip(*times, strict=True))
    figure = f"{track / bare:.1f} x ({track * 1000:.0f} and {bare * 1000:.0f} ms)"
    return judged(f"`track` at most {TRACK} x `python -c pass`", figure, track / bare <= TRACK)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=65, help="long enough for the work of each minute")
    seconds = parser.parse_args().seconds
    with scratch() as folder, RedisServer(folder / "redis", durable=True) as redis, ExitStack() as stack:
        make_shop(shop := folder / "shop")
        set_ups = {
            "SQLite": "",
            "SQLite, a watch, a schedule and a sink": equipped(shop),
            "Redis, a watch, a schedule and a sink": equipped(shop) + redis_table(redis.url),
        }
        daemons = {
            name: stack.enter_context(Node(folder / f"daemon{number}", settings))
            for number, (name, settings) in enumerate(set_ups.items())
        }
        for daemon in daemons.values():
            wait_for(
                lambda daemon=daemon: all(
                    each["ready"] for each in daemon.client.get("/v1/watches")["watches"]
                )
            )
        return int(not all([*idling(daemons, seconds), tracking(daemons["SQLite"], shop)]))


if __name__ == "__main__":
    sys.exit(main())
