"""Signed 20 KB deliveries that a relay stores a second, beside Debian's `webhook` running `true`, in turn."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.stage import SECRET, Node, judged, redis_table, scratch, signature
from tests.support.redis_server import RedisServer, free_port
from tests.support.relay import listens
from tests.support.waiting import wait_for

TARGET, ROUNDS = 3, 5
STREAM = "loopwarden:webhooks"
RELAY = f"""
    http = {{ max_rate = 1_000_000, max_backlog = 1_000_000 }}
    webhooks.work = {{ provider = "github", secret = "{SECRET}" }}
"""
_SIGNED = {"source": "header", "name": "X-Hub-Signature-256"}
HOOK = {
    "id": "work",
    "execute-command": shutil.which("true"),
    "include-command-output-in-response": True,  # or it would answer before the command has run
    "trigger-rule": {"match": {"type": "payload-hmac-sha256", "secret": SECRET, "parameter": _SIGNED}},
}


def wrk_script(folder: Path) -> Path:
    """Many short fields, as in a forge's payloads."""
    fields = {f"field_{n:03}_url": f"https://forge.example/repos/acme/shop/{n}" for n in range(328)}
    body = json.dumps({"action": "completed", "repository": fields})
    headers = {"Content-Type": "application/json", "X-GitHub-Event": "check_run", **signature(body.encode())}
    lines = ['wrk.method = "POST"', f"wrk.body = [[{body}]]"]
    lines += [f'wrk.headers["{name}"] = "{value}"' for name, value in headers.items()]
    (script := folder / "post.lua").write_text("\n".join(lines))
    return script


def load(script: Path, url: str) -> tuple[float, int]:
    """Answers a second, and in all."""
    said = subprocess.check_output(["wrk", "-t1", "-c16", "-d2s", "-s", script, url], text=True)
    assert "Non-2xx" not in said, said
    return float(re.search(r"Requests/sec:\s+(\S+)", said)[1]), int(re.search(r"(\d+) requests in", said)[1])


def main() -> int:
    if not (shutil.which("wrk") and shutil.which("webhook")):
        sys.exit("this needs the programs `wrk` and `webhook`")
    with scratch() as folder, RedisServer(folder / "redis", durable=True) as redis, ExitStack() as stack:
        relay = stack.enter_context(Node(folder / "relay", RELAY + redis_table(redis.url), "relay"))
        (folder / "hooks.json").write_text(json.dumps([HOOK]))
        script, port, client, rates = wrk_script(folder), free_port(), redis.client(), []
        command = ["webhook", "-hooks", folder / "hooks.json", "-ip", "127.0.0.1", "-port", str(port)]
        stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        wait_for(lambda: listens(port))
        for _ in range(ROUNDS):
            ours, answered = load(script, f"http://127.0.0.1:{relay.port}/webhooks/work")
            assert client.xlen(STREAM) >= answered, "a delivery was answered and not stored"
            client.delete(STREAM)
            wait_for(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
            rates.append((ours, load(script, f"http://127.0.0.1:{port}/hooks/work")[0]))
    ours, theirs = map(median, zip(*rates, strict=True))
    print(f"  relay {ours:,.0f} a second, webhook {theirs:,.0f}; median of {ROUNDS} rounds")
    ratio = median(ours / theirs for ours, theirs in rates)
    return int(not judged(f"{TARGET} x `webhook`", f"{ratio:.1f} x", ratio >= TARGET))


if __name__ == "__main__":
    sys.exit(main())
