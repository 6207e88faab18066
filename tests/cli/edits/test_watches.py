"""Real saves and real commands against a real daemon."""

import json
import signal
import sys
from pathlib import Path

import pytest

from tests.support.repos import make_repo
from tests.support.waiting import wait_for


def wait_until_ready(daemon):
    wait_for(lambda: [each["ready"] for each in daemon.client.get("/v1/watches")["watches"]] == [True])


def edits(daemon):
    return [each for each in daemon.outcomes() if each["type"] == "edit"]


def rework(daemon, file, attempts):
    for attempt in attempts:
        file.write_text(f"def total():\n    return {attempt}\n")
        wait_for(lambda attempt=attempt: len(edits(daemon)) == attempt)


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_eight_saves_warn_once_and_stop_once_through_a_kill_and_roll_back(serve, tmp_path, request, store):
    file = make_repo(tmp_path / "shop", {"cart.py": "def total():\n    return 0\n"}) / "cart.py"
    settings = f'[redis]\nurl = "{request.getfixturevalue("redis_url")}"' if store == "redis" else ""
    daemon = serve(settings, args=[file.parent])
    wait_until_ready(daemon)
    rework(daemon, file, range(1, 7))
    daemon.kill()
    wait_until_ready(daemon.start())
    rework(daemon, file, (7, 8))
    assert [each["verdict"] for each in edits(daemon)] == ["ok"] * 4 + ["warn"] * 3 + ["stop"]
    assert [each["kind"] for each in daemon.notices()] == ["warn", "stop"]

    done = daemon.run("rollback", "cart.py", cwd=file.parent)
    assert (done.returncode, file.read_text()) == (0, "def total():\n    return 0\n")
    kept = done.stdout.split("kept at ")[1].strip()
    assert (Path(kept).read_text(), done.stdout.count(kept)) == ("def total():\n    return 8\n", 1)
    assert [loop["verdict"] for loop in daemon.loops().values()] == ["ok"]
    wait_for(lambda: edits(daemon)[-1]["status"] == "echo")


def test_an_added_watch_outlives_a_restart_and_a_reload_until_it_is_removed(serve, tmp_path):
    daemon = serve()
    assert json.loads(daemon.run("watch", "add", "--json", "--ignore", "*.log", cwd=tmp_path).stdout)["ready"]
    daemon.kill()
    wait_until_ready(daemon.start())
    daemon.configure('mode = "observe"')
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: daemon.client.get("/v1/daemon")["mode"] == "observe")
    wait_until_ready(daemon)
    rework(daemon, tmp_path / "a.py", [1])
    assert daemon.run("watch", "list").stdout == f"watching  {tmp_path}\n"
    assert daemon.run("watch", "remove", tmp_path).returncode == 0
    assert daemon.client.get("/v1/watches") == {"watches": []}
    for arguments, cause in [
        (["watch", "remove", tmp_path], "is not watched"),
        (["watch", "add", tmp_path / "a.py"], "is not a folder"),
        (["watch", "add", daemon.state_dir], "never watched"),
        (["watch", "add", tmp_path, "--settle", "soon"], "`settle`"),
        (["rollback", tmp_path], "is a folder"),
    ]:
        refused = daemon.run(*arguments)
        assert (refused.returncode, cause in refused.stderr) == (65, True), refused.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
def test_a_save_that_overflows_the_kernels_queue_is_still_seen(serve, tmp_path):
    repo = make_repo(tmp_path / "shop", {".gitignore": "*.log\n", "deep/cart.py": ""})
    daemon = serve(args=[repo])
    wait_until_ready(daemon)
    room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        with (repo / "a.log").open("wb", 0) as one, (repo / "b.log").open("wb", 0) as other:
            for _ in range(room):
                one.write(b".")
                other.write(b".")
        (repo / "deep/cart.py").write_text("total = 1\n")
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert [each["status"] for each in wait_for(lambda: edits(daemon))] == ["counted"]


def test_config_check_lists_added_watches_beside_those_of_the_settings(serve, tmp_path):
    configured, added = (make_repo(tmp_path / name, {"a.py": ""}) for name in ("configured", "added"))
    daemon = serve(f'[[watch]]\npath = "{configured}"')
    daemon.run("watch", "add", added)
    daemon.kill()
    checked = json.loads(daemon.run("config", "check", "--json").stdout)
    assert checked["watches"] == [str(configured), str(added)]
    (Path(checked["state_dir"]) / "watches.json").write_text("[")
    assert json.loads(daemon.run("config", "check", "--json").stdout)["watches"] == [str(configured)]
