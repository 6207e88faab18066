"""Has the real release 0.1.0 write `samples/0.1.0`: python -m tests.released.make_samples

Every later release must open those files, so make them again only to add to them.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.released.old_release import extract, leave_work_unfinished
from tests.support.daemon import Daemon
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for

SAMPLES = Path(__file__).with_name("samples") / "0.1.0"
ROOT = Path("/tmp/loopwarden-sample")
"""The samples hold absolute paths, which all start with this."""
CLIENTS = ("claude-code", "codex", "gemini-cli", "opencode")

# Nothing in the samples may expire, however late the tests run.
SETTINGS = """
retention = { loops = "36500d", ids = "36500d" }
rules = { lapse_hours = 876000 }
"""
BEGAN = datetime(2026, 1, 5, 9, tzinfo=UTC)
FAILURE = (
    "F..\n=== short test summary info ===\nFAILED test_cart.py::test_total - assert 41 == 42\n"
    "=== 1 failed, 2 passed in 0.02s ===\n"
)
PULL = "forge.test/acme/shop#"
RED = {"type": "check", "name": "tests", "result": "fail", "output": FAILURE}
EDIT = {"type": "edit", "path": "cart.py"}


def contract(**terms):
    return {"type": "open", "goal": "The total is right", "check": "pytest", **terms}


def iteration(number):
    return [EDIT | {"old": f"total = {number}", "new": f"total = {number + 1}"}, RED]


def push(number, branch):
    return {"type": "commit", "sha": str(number) * 40, "branch": branch, "base": "main", "agent": True}


def red_head(number, branch):
    return [push(number, branch), RED | {"sha": str(number) * 40}, {"type": "tick"}]


def pending_head(branch):
    return [push(1, branch), {"type": "check", "name": "tests", "result": "pending", "sha": "1" * 40}]


STORIES = {
    "observed-warned": [EDIT] * 7,
    "observed-stopped": [EDIT] * 8,
    "observed-escalated": [{"type": "attempt", "approach": way, "result": "fail"} for way in "abc"],
    "declared-running": [contract(max=2), *iteration(1)],
    "declared-stopped": [contract(max=5), *iteration(1), *iteration(2)],
    "declared-escalated": [contract(max=1), *iteration(1)],
    "declared-gated": [contract(), {"type": "intent", "command": "git push"}],
    f"{PULL}1": red_head(1, "red"),
    f"{PULL}2": [*red_head(2, "stopped"), *red_head(3, "stopped")],
    f"{PULL}3": [*pending_head("escalated"), *[{"type": "tick"}] * 12],
    "schedule:red": [RED] * 2,
    "schedule:escalated": [RED] * 3,
}

# With no daemon to do the work, this leaves a deadline that is due, an entry that was taken and never
# acknowledged, and an entry that nobody has read.
_LEAVE_WORK_WAITING = """
import asyncio, json, sys
from loopwarden.engine.engine import Engine
from loopwarden.model.parsing import parse_event
from loopwarden.settings import load_settings

async def main(judged, taken, unread):
    settings = load_settings()
    store = settings.open_store()
    engine = Engine(store, settings, "sample")
    running = asyncio.create_task(engine.run())
    await engine.submit(*(parse_event(json.dumps(event).encode()) for event in judged))
    await store.append("events", {"event": json.dumps(taken).encode()})
    assert await store.take("events", "daemons", "sample")
    await store.append("events", {"event": json.dumps(unread).encode()})
    await store.close()

asyncio.run(main(*json.load(sys.stdin)))
"""


def events_of(loop, story, first=0):
    """The events of a story are six minutes apart, and their ids are their numbers."""
    return [
        event
        | {"loop": loop, "id": f"e{number}", "time": (BEGAN + timedelta(minutes=6 * number)).isoformat()}
        for number, event in enumerate(story, first)
    ]


def facts_in(report):
    """Leaves out the advice, which a release may reword, and unknown facts, which it may fill in."""
    keys = ("number", "approach", "files", "sha", "result", "failing")
    attempts = [{key: each[key] for key in keys if each[key] is not None} for each in report["attempts"]]
    return {key: report[key] for key in ("verdict", "summary", "evidence")} | {"attempts": attempts}


def answers_of(daemon):
    """What a daemon says of its whole store."""
    loops = daemon.loops()
    return {
        "loops": loops,
        "histories": {name: daemon.client.get("/v1/history", loop=name) for name in loops},
        "reports": {name: facts_in(daemon.client.get("/v1/report", loop=name)["package"]) for name in loops},
        "inbox": daemon.client.get("/v1/inbox")["items"],
        "notices": daemon.notices(),
        "outcomes": daemon.outcomes(),
    }


def fill_store(old, settings, name):
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    daemon = Daemon(ROOT, SETTINGS + settings, env=old).start()
    try:
        for loop, story in STORIES.items():
            daemon.client.emit(events_of(loop, story))
        leave_work_unfinished(daemon, ROOT / "shop")
        wait_for(lambda: all(Path(each["report"]).exists() for each in daemon.notices() if each["report"]))
        save_packed(f"{name}-answers.json", json.dumps(answers_of(daemon)).encode())
    finally:
        daemon.stop()
    waiting = [events_of(f"{PULL}4", pending_head("late")), *events_of("queued", [EDIT] * 2)]
    command = [sys.executable, "-c", _LEAVE_WORK_WAITING]
    subprocess.run(command, input=json.dumps(waiting).encode(), env=daemon.env, check=True)
    return daemon


def save_packed(name, content):
    (SAMPLES / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


def save_files(old):
    patterns = (
        "state/runs/*/run.json",
        "state/cards/*/approval.json",
        "shop/.git/**/state.json",
        ".claude*",
        ".claude/*",
        ".codex/*",
        ".gemini/*",
        ".config/opencode/**/*",
    )
    files = {
        str(file.relative_to(ROOT)): file.read_text()
        .replace(sys.executable, "@PYTHON@")
        .replace(old["PYTHONPATH"], "@SITE_PACKAGES@")
        for pattern in patterns
        for file in sorted(ROOT.glob(pattern))
        if file.is_file()
    }
    save_packed("files.json", json.dumps(files).encode())


def main(scratch):
    old = extract(scratch)
    assert old, "this checkout lacks the commit of release 0.1.0"
    SAMPLES.mkdir(parents=True, exist_ok=True)
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(PATH=path, HOME=str(ROOT), LOOPWARDEN_AUTOSTART="false")
    for role in ("AUTHOR", "COMMITTER"):
        os.environ.update({f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.com"})

    with RedisServer(scratch / "redis") as server, server.client() as redis:
        fill_store(old, f'redis.url = "{server.url}"', "redis")
        redis.save()
        save_packed("dump.rdb", (server.folder / "dump.rdb").read_bytes())

    daemon = fill_store(old, "", "sqlite")
    save_packed("backup.jsonl", daemon.run("export", check=True).stdout.encode())
    save_packed("store.sqlite3", (daemon.state_dir / "store.sqlite3").read_bytes())
    for client in CLIENTS:
        daemon.run("install", client, "--yes", check=True)
    save_files(old)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
