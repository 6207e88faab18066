"""The real release 0.1.0 runs before and beside this one. These tests skip without git's history."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from loopwarden.errors import LoopwardenError
from tests.agents.recorded import sample
from tests.released.make_samples import EDIT, answers_of
from tests.released.old_release import drive, extract, leave_work_unfinished
from tests.support.daemon import Daemon
from tests.support.redis_server import free_port
from tests.support.relay import post, running_relay
from tests.support.repos import make_repo
from tests.support.waiting import PATIENCE, wait_for

REFUSAL = "was written by a newer loopwarden (format 2; this one reads up to 1)"
WEBHOOK = 'webhooks.ci = { provider = "generic", insecure = true }\n'
SHOP_EDIT = EDIT | {"loop": "shop"}


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    return extract(tmp_path_factory.mktemp("old")) or pytest.skip("git's history lacks release 0.1.0")


@pytest.fixture
def daemon_in(tmp_path):
    """`daemon_in(name)` gives a daemon that is not started yet. Daemons of one name share a state folder."""
    with ExitStack() as stack:

        def make(name, settings="", env=None):
            daemon = Daemon(tmp_path / name, settings, env=env)
            # Once a store has refused it, 0.1.0 may hang when it is asked to stop.
            stack.callback(lambda: daemon.process and daemon.kill())
            return daemon

        yield make


@pytest.fixture
def team(redis_server):
    return f'redis.url = "{redis_server.url}"\n{WEBHOOK}'


def everything(server):
    """Leases are left out, because they expire while a test looks."""
    with server.client() as redis:
        return {key: redis.dump(key) for key in redis.scan_iter() if b":lease:" not in key}


def assert_refuses(daemon, *command):
    ended = daemon.run(*command, timeout=PATIENCE)
    assert (ended.returncode, REFUSAL in ended.stderr) == (78, True), ended.stderr


def test_it_refuses_an_upgraded_sqlite_store_and_takes_a_backup_from_before(old, daemon_in, tmp_path):
    before, after = daemon_in("a", env=old).start(), daemon_in("a")
    before.client.emit([SHOP_EDIT] * 8)
    said = answers_of(before)
    after.run("export", tmp_path / "backup.jsonl", check=True)
    before.stop()
    after.start().stop()
    assert "upgraded the store from format 1 to 2" in after.log.read_text()

    stored = (after.state_dir / "store.sqlite3").read_bytes()
    assert_refuses(before, "serve")
    assert_refuses(before, "export")
    assert (after.state_dir / "store.sqlite3").read_bytes() == stored

    back = daemon_in("b", env=old)
    after.run("export", tmp_path / "later.jsonl", check=True)
    assert_refuses(back, "import", tmp_path / "later.jsonl")
    back.run("import", tmp_path / "backup.jsonl", check=True)
    assert answers_of(back.start()) == said


def test_it_does_not_start_on_an_upgraded_redis(old, daemon_in, team, redis_server):
    daemon_in("old", team, old).start().stop()
    daemon_in("new", team).start().stop()
    stored = everything(redis_server)
    assert_refuses(daemon_in("old", team, old), "serve")
    assert_refuses(daemon_in("old", team, old), "relay", "--listen", f"127.0.0.1:{free_port()}")
    assert everything(redis_server) == stored


def test_two_new_daemons_may_start_at_once(old, daemon_in, team):
    before = daemon_in("old", team, old).start()
    before.client.emit([SHOP_EDIT] * 6)
    before.stop()
    with ThreadPoolExecutor() as threads:
        started = list(threads.map(Daemon.start, [daemon_in("one", team), daemon_in("two", team)]))
    assert [each.client.emit([SHOP_EDIT])[0]["verdict"] for each in started] == ["warn", "stop"]


def upgrade(daemon):
    """Does what a new daemon's start does, and leaves no process that would write."""
    code = "import asyncio, loopwarden.settings as s; asyncio.run(s.load_settings().open_store().identity())"
    subprocess.run([sys.executable, "-c", code], env=daemon.env, check=True)


def test_a_running_daemon_refuses_events_and_then_writes_nothing(old, daemon_in, team, redis_server):
    running = daemon_in("old", team, old).start()
    running.client.emit([SHOP_EDIT] * 7)
    upgrade(new := daemon_in("new", team))

    def assert_refused():
        with pytest.raises(LoopwardenError, match="newer loopwarden"):
            running.client.emit([SHOP_EDIT])

    assert_refused()
    wait_for(lambda: REFUSAL in running.log.read_text())
    with pytest.raises(LoopwardenError):
        running.client.get("/readyz")
    stored = everything(redis_server)
    assert_refused()
    assert everything(redis_server) == stored
    (outcome,) = new.start().client.emit([SHOP_EDIT])
    assert (outcome["verdict"], new.loops()["shop"]["edits"]) == ("stop", {"cart.py": 8})


def test_events_that_a_running_daemon_took_are_judged_once_by_the_new(old, daemon_in, team, redis_server):
    running = daemon_in("old", team, old).start()
    with redis_server.client() as redis:
        redis.xadd("loopwarden:events", {"event": json.dumps(SHOP_EDIT)})
        wait_for(running.outcomes)
        # In one step with the upgrade, so that the old daemon cannot learn of it before it takes them.
        with redis.pipeline() as step:
            step.hset("loopwarden:store", "format", 2)
            for _ in range(3):
                step.xadd("loopwarden:events", {"event": json.dumps(SHOP_EDIT)})
            step.execute()
        wait_for(lambda: REFUSAL in running.log.read_text())
        assert (redis.xlen("loopwarden:events"), redis.xlen("loopwarden:outcomes")) == (3, 1)
        new = daemon_in("new", team).start()
        wait_for(lambda: not redis.xlen("loopwarden:events"))
    assert (new.loops()["shop"]["edits"], len(new.outcomes())) == ({"cart.py": 4}, 4)


def test_a_hook_call_that_a_running_daemon_refused_counts_after_its_upgrade(old, daemon_in, team, tmp_path):
    running, repo = daemon_in("laptop", team, old).start(), make_repo(tmp_path / "shop")
    upgrade(daemon_in("new", team))
    shim = Path(old["PYTHONPATH"], "loopwarden", "agents", "shim.py")
    command = [sys.executable, shim, "claude-code", "user", running.state_dir / "daemon.sock"]
    payload = json.dumps(sample("claude-code", "post-shell-failing", repo))
    subprocess.run(command, input=payload, env=running.env, text=True, check=True, capture_output=True)
    running.kill()
    new = daemon_in("laptop", team).start()
    wait_for(lambda: [outcome for outcome in new.outcomes() if outcome["type"] == "command"])


def test_a_running_relay_refuses_deliveries_and_loses_none(old, daemon_in, team, redis_server, tmp_path):
    answers = []

    def deliver():
        answers.append(post(port, "ci", {}, json.dumps(SHOP_EDIT | {"id": str(len(answers))})))
        return answers[-1]

    with running_relay(tmp_path / "relay", team, old) as port:
        assert deliver() == 202
        upgrade(new := daemon_in("new", team))
        wait_for(lambda: deliver() == 503)
        stored = everything(redis_server)
        assert deliver() == 503
        assert everything(redis_server) == stored
    assert REFUSAL in (tmp_path / "relay" / "serve.log").read_text()
    accepted = [str(number) for number, status in enumerate(answers) if status == 202]
    new.start()
    wait_for(lambda: len(new.outcomes()) >= len(accepted))
    assert [(each["event"], each["status"]) for each in new.outcomes()] == [(n, "counted") for n in accepted]


def test_its_unfinished_run_and_card_are_carried_on(old, daemon_in, home):
    before, after = daemon_in("a", env=old).start(), daemon_in("a")
    repo = leave_work_unfinished(before, home / "shop")
    (run,) = (before.state_dir / "runs").glob("mend-*")
    before.stop()
    after.start()
    (home / "inspired").touch()

    ended = drive(after, repo, "--max", 2, "--override", "It has an idea now")
    assert ended.returncode == 0, ended.stderr
    assert list((after.state_dir / "runs").glob("mend-*")) == [run]
    assert [each["iterations"] for name, each in after.loops().items() if run.name in name] == [2]

    def statuses():
        listed = after.run("items", "list", "files", "--json", cwd=repo, check=True)
        return [item["status"] for item in json.loads(listed.stdout)["items"]]

    assert statuses() == ["done", "blocked"]
    (blocked,) = [item for item in after.client.get("/v1/inbox")["items"] if item["kind"] == "blocked"]
    after.run("inbox", "retry", blocked["id"], check=True)
    wait_for(lambda: statuses() == ["done", "done"])
