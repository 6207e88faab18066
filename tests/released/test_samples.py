"""What the real release 0.1.0 stored opens whole. `make_samples.py` says how the samples were made."""

import gzip
import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path

import msgspec
import pytest

import loopwarden
from loopwarden.cards.files import Approvals
from loopwarden.cards.state import load_state
from loopwarden.driver.records import Runs
from tests.agents.recorded import denies, sample, words_in
from tests.released.make_samples import (
    CLIENTS,
    EDIT,
    PULL,
    RED,
    ROOT,
    SAMPLES,
    SETTINGS,
    STORIES,
    answers_of,
    events_of,
    iteration,
    red_head,
)
from tests.released.old_release import CARD
from tests.support.daemon import Daemon
from tests.support.redis_server import RedisServer, require_redis
from tests.support.repos import make_repo
from tests.support.waiting import wait_for

STANDING = {
    "observed-warned": ("warn", "edits"),
    "observed-stopped": ("stop", "edits"),
    "observed-escalated": ("escalate", "attempts"),
    "declared-running": ("ok", None),
    "declared-stopped": ("stop", "same-failure"),
    "declared-escalated": ("escalate", "max-iterations"),
    "declared-gated": ("escalate", "gate"),
    f"{PULL}1": ("ok", None),
    f"{PULL}2": ("stop", "same-failure"),
    f"{PULL}3": ("escalate", "waiting"),
    "schedule:red": ("ok", None),
    "schedule:escalated": ("escalate", "still-red"),
}


def unpacked(name):
    return gzip.decompress((SAMPLES / f"{name}.gz").read_bytes())


def limited_to(old, new):
    """`new` without the keys, and the last items of lists, that `old` lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: limited_to(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list | tuple):
        return [limited_to(*pair) for pair in zip(old, new, strict=False)]
    return new


@pytest.fixture(params=["sqlite", "redis", "backup to sqlite", "backup to redis"])
def upgraded(request, tmp_path, monkeypatch):
    """Gives a daemon on a sample store, and what 0.1.0 said of that store."""
    on_redis, from_backup = request.param.endswith("redis"), request.param.startswith("backup")
    with ExitStack() as stack:
        settings = SETTINGS
        if on_redis:
            require_redis()
            server = RedisServer(tmp_path / "redis")
            if not from_backup:
                (server.folder / "dump.rdb").write_bytes(unpacked("dump.rdb"))
            settings += f'redis.url = "{stack.enter_context(server).url}"'
        daemon = Daemon(tmp_path, settings)
        if from_backup:
            daemon.run("import", "-", input=unpacked("backup.jsonl").decode(), check=True)
        elif not on_redis:
            daemon.state_dir.mkdir()
            (daemon.state_dir / "store.sqlite3").write_bytes(unpacked("store.sqlite3"))
        stack.callback(daemon.stop)
        answers = unpacked("redis-answers.json" if request.param == "redis" else "sqlite-answers.json")
        yield daemon.start(), json.loads(answers)


def test_everything_reads_as_before_and_waiting_work_is_done(upgraded):
    daemon, before = upgraded
    wait_for(lambda: daemon.loops().get("queued", {}).get("edits") == {"cart.py": 2})
    wait_for(lambda: daemon.loops()[f"{PULL}4"]["rule"] == "waiting")

    now = answers_of(daemon)
    assert {name: (now["loops"][name]["verdict"], now["loops"][name]["rule"]) for name in STORIES} == STANDING
    for topic, answer in before.items():
        assert limited_to(answer, now[topic]) == answer, topic


def test_each_loop_carries_on_from_its_counters(upgraded):
    daemon, _ = upgraded
    sent = {name: len(story) for name, story in STORIES.items()}

    def after(loop, *events):
        outcome = daemon.client.emit(events_of(loop, events, sent[loop]))[-1]
        sent[loop] += len(events)
        return outcome["verdict"], outcome["rule"], outcome["deny"]

    for name, story in STORIES.items():
        assert {outcome["status"] for outcome in daemon.client.emit(events_of(name, story))} == {"duplicate"}
    for name in ("observed-stopped", "observed-escalated", "declared-stopped", "declared-escalated"):
        assert after(name, {"type": "intent", "path": "cart.py"}) == (*STANDING[name], True)
    for name in (f"{PULL}2", f"{PULL}3", "schedule:escalated"):
        assert after(name, {"type": "tick"})[0] == STANDING[name][0]

    assert after("observed-warned", EDIT)[:2] == ("stop", "edits")
    assert after("declared-running", *iteration(2))[:2] == ("escalate", "max-iterations")
    assert after(f"{PULL}1", *red_head(4, "red"))[:2] == ("stop", "same-failure")
    assert after("schedule:red", RED)[:2] == ("escalate", "still-red")

    (gate,) = [item for item in daemon.client.get("/v1/inbox")["items"] if item["kind"] == "gate"]
    daemon.run("inbox", "approve", gate["id"], check=True)
    assert after("declared-gated", {"type": "intent", "command": "git push"}) == ("ok", None, False)


@pytest.fixture
def files(home):
    """Puts the sample's files into the home folder, with its paths and this installation's in them."""
    places = {
        str(ROOT): str(home),
        "@PYTHON@": sys.executable,
        "@SITE_PACKAGES@": str(Path(loopwarden.__file__).parents[1]),
    }
    card = make_repo(home / "shop", {"card.toml": CARD}) / "card.toml"
    for name, text in json.loads(unpacked("files.json")).items():
        # The folder of an approval is named after the card's path.
        file = home / re.sub(r"(?<=cards/)\w+", sha256(bytes(card)).hexdigest()[:12], name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(re.sub("|".join(places), lambda found: places[found[0]], text))
    return home


def assert_read_whole(record, file):
    stored = json.loads(file.read_text())
    assert limited_to(stored, msgspec.to_builtins(record, enc_hook=str)) == stored


def test_runs_are_read_whole(files):
    records = Runs(files / "state").all()
    assert len(records) == 4
    for record in records:
        assert_read_whole(record, files / "state" / "runs" / record.id / "run.json")


def test_a_card_stays_approved_and_its_state_is_read_whole(files):
    assert Approvals(files / "state").of(files / "shop" / "card.toml").text == CARD
    (file,) = (files / "shop" / ".git").rglob("state.json")
    state = load_state(file, "files")
    assert {item.id: item.status for item in state.items} == {"easy": "done", "hard": "blocked"}
    assert_read_whole(state, file)


def hook_before_a_tool(home, client):
    if client == "opencode":
        plugin = (home / ".config/opencode/plugins/loopwarden.js").read_text()
        return shlex.join(json.loads(re.search(r"ARGUMENTS\] = (.*);", plugin)[1]))
    file, moment = {
        "claude-code": (".claude/settings.json", "PreToolUse"),
        "codex": (".codex/hooks.json", "PreToolUse"),
        "gemini-cli": (".gemini/settings.json", "BeforeTool"),
    }[client]
    return json.loads((home / file).read_text())["hooks"][moment][0]["hooks"][0]["command"]


@pytest.mark.parametrize("client", CLIENTS)
def test_installed_hooks_still_guard_and_can_be_removed(files, client):
    daemon, repo = Daemon(files).start(), files / "shop"

    def reply():
        command = hook_before_a_tool(files, client)
        payload = json.dumps(sample(client, "pre-shell", repo)).replace("cat notes.txt", "loopwarden pause")
        return json.loads(subprocess.check_output(command, shell=True, input=payload, text=True) or "{}")

    try:
        # On a loaded machine a hook may time out, and then it allows the call.
        assert "pause" in words_in(wait_for(lambda: denies(answer := reply()) and answer))
    finally:
        daemon.stop()

    def files_with_hooks():
        return {file for file in files.rglob("*.js*") if "shim.py" in file.read_text()}

    before = files_with_hooks()
    daemon.run("uninstall", client, check=True)
    assert len(before - files_with_hooks()) == 1
