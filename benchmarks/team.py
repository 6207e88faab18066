"""A team's set-up: two system daemons, a person's daemon, one Redis. Then one system daemon is killed.

Run by root, the system daemons run as `nobody`. Nothing outside a scratch folder is touched.
"""

import argparse
import json
import os
import pwd
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from random import Random

from redis import Redis

from benchmarks.chaos.senders import post
from benchmarks.chaos.sink import FlakySink
from benchmarks.stage import SECRET, Node, judged, redis_table, scratch
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for

TAKEOVER_SECONDS = 15
PULL_REQUEST = "forge.example/acme/shop#7"
RIGHTS = "on >open-sesame ~loopwarden:* +@read +@write +@scripting +@connection -@dangerous +info"


def unprivileged(daemon: Node, python: str) -> Node:
    daemon.program[0] = python
    nobody, folder = pwd.getpwnam("nobody"), daemon.config.parent
    identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "cwd": folder}
    try:
        subprocess.run([python, "-c", "import loopwarden"], check=True, **identity)
    except (PermissionError, subprocess.CalledProcessError):
        print(f"  {daemon.name} runs as this user: `nobody` needs root, and a --python that it may run")
        return daemon
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    daemon.identity, daemon.env["HOME"] = identity, str(folder)
    return daemon


def reaches_the_agent(system: Node, person: Node) -> bool:
    shop = person.config.parent / "shop"
    shop.parent.chmod(0o700)
    subprocess.run(["git", "init", "-q", "-b", "fix", shop], check=True)
    subprocess.run(
        ["git", "remote", "add", "origin", "https://forge.example/acme/shop.git"], cwd=shop, check=True
    )
    person.client.post("/v1/agents/next", folder=shop, wait=0)
    about = {"loop": PULL_REQUEST, "sha": "a" * 40}
    events = [
        {"type": "commit", "branch": "fix", "base": "main", "agent": True, **about},
        {"type": "check", "result": "fail", "failures": ["test_total"], **about},
    ]
    began = time.monotonic()
    assert post(system, "/webhooks/ci", json.dumps(events).encode())[0] == 202
    told = person.client.post("/v1/agents/next", folder=shop, wait=30)["text"] or ""
    user = pwd.getpwuid(Path(f"/proc/{system.process.pid}").stat().st_uid).pw_name
    target = f"a red check, sent to the daemon of `{user}`, reaches the agent on the person's"
    return judged(target, f"{time.monotonic() - began:.1f} s", "test_total" in told)


def doctor_says(daemon: Node, peer: Node, state: str) -> bool:
    links = json.loads(daemon.run("doctor", "--json", "--peer", f"127.0.0.1:{peer.port}").stdout)["links"]
    (link,) = (each for each in links if each["name"] == "team")
    return judged(f"the {daemon.name}'s `doctor` says {state}", link["detail"], link["state"] == state)


def taken_over(dead: Node, heir: Node, client: Redis, sink: FlakySink) -> list[bool]:
    """``dead`` was started first, so it holds every lease. It is killed just after renewing one."""
    wait_for(lambda: client.pttl("loopwarden:lease:reader:events") > 7900)
    dead.kill()
    began, loop = time.monotonic(), {"loop": "forge.example/acme/shop#8", "sha": "b" * 40}
    tick = {"type": "tick", "loop": "shop"}
    client.xadd("loopwarden:events", {"event": json.dumps({**tick, "id": "streamed"})})
    assert post(heir, "/webhooks/ci", json.dumps({**tick, "id": "delivered"}).encode())[0] == 202
    notice = heir.client.emit(5 * [{"type": "edit", "loop": "shop", "path": "cart.py"}])[-1]["notice"]
    assert notice, "five edits gave no warning"
    jobs, task = "loopwarden:stream:jobs:forge:ci", json.dumps({"type": "fetch-diff", **loop})
    client.pipeline().xadd(jobs, {"task": task}).xreadgroup("workers", "dead", {jobs: ">"}).execute()
    signs: dict[str, Callable[[], object]] = {
        "the event stream": lambda: any(each["event"] == "streamed" for each in heir.outcomes()),
        "the webhook stream": lambda: any(each["event"] == "delivered" for each in heir.outcomes()),
        "a sink": lambda: notice in sink.delivered,
        "a job in hand": lambda: any(
            each["event"].startswith("forge:ci") and each["loop"] == loop["loop"] for each in heir.outcomes()
        ),
    }
    seconds: dict[str, float] = {}
    while len(seconds) < len(signs) and time.monotonic() - began < 60:
        seconds |= {
            name: time.monotonic() - began for name, sign in signs.items() if name not in seconds and sign()
        }
        time.sleep(0.1)
    took = {name: seconds.get(name, float("inf")) for name in signs}
    return [
        judged(f"{name} is taken over within {TAKEOVER_SECONDS} s", f"{each:.1f} s", each <= TAKEOVER_SECONDS)
        for name, each in took.items()
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="of the system daemons' installation")
    python = parser.parse_args().python
    with scratch() as folder, RedisServer(folder / "redis", durable=True) as redis, ExitStack() as stack:
        folder.chmod(0o755)
        client, sink = stack.enter_context(redis.client()), stack.enter_context(FlakySink(Random(0)))
        client.execute_command("ACL", "SETUSER", "loopwarden", *RIGHTS.split())
        shared = redis_table(redis.url.replace("//", "//loopwarden:open-sesame@"))
        duties = f"""
            webhooks.ci = {{ provider = "generic", secret = "{SECRET}" }}
            sinks.team = {{ kind = "webhook", url = "{sink.url}" }}
        """
        first, second = (
            stack.enter_context(unprivileged(Node(folder / f"system{n}", duties + shared), python))
            for n in (1, 2)
        )
        person, loner = (
            stack.enter_context(Node(folder / name, table))
            for name, table in (("person", shared + "guest = true"), ("loner", ""))
        )
        results = [
            reaches_the_agent(first, person),
            doctor_says(person, first, "ok"),
            doctor_says(loner, first, "broken"),
            *taken_over(first, second, client, sink),
        ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
