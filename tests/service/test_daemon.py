import json
import shutil
import signal
import socket
import subprocess
import tempfile

import pytest

from loopwarden.errors import Unreachable
from tests.support.daemon import Daemon
from tests.support.waiting import wait_for

EDIT = {"type": "edit", "loop": "shop", "path": "cart.py"}


def test_systemd_is_told_of_readiness_life_and_a_clean_stop(serve):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{folder}/notify")
        manager.settimeout(60)
        daemon = serve(env={"NOTIFY_SOCKET": f"{folder}/notify", "WATCHDOG_USEC": "400000"})
        assert [manager.recv(99), manager.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        daemon.process.terminate()
        wait_for(lambda: manager.recv(99) == b"STOPPING=1")
    assert daemon.process.wait(60) == 0
    assert "Traceback" not in daemon.log.read_text()


def test_sighup_reloads_good_settings_and_keeps_the_old_over_bad_ones(serve):
    daemon = serve()

    def reload(settings, words):
        daemon.configure(settings)
        daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: words in daemon.log.read_text())

    reload("[rules]\nwarn_edits = 1\nstop_edits = 2", "reloaded the settings")
    assert daemon.client.emit([EDIT])[0]["verdict"] == "warn"
    reload("[rules]\nstop_edit = 9", "rules.stop_edit: unknown key")
    reload('[redis]\nurl = "unix:///nowhere"', "a change of redis needs a restart")
    assert daemon.client.emit([EDIT])[0]["verdict"] == "stop"
    assert daemon.client.get("/v1/daemon")["health"]["settings"]["ok"] is False
    wait_for(lambda: "STOP  shop  cart.py" in daemon.log.read_text())


def test_a_second_daemon_for_one_state_folder_is_refused(serve):
    daemon = serve()
    second = daemon.run("serve")
    assert (second.returncode, "already running" in second.stderr) == (69, True)
    assert daemon.client.running()
    assert daemon.state_dir.stat().st_mode & 0o777 == 0o700


def test_bad_settings_end_the_start_with_78_and_no_traceback(tmp_path):
    daemon = Daemon(tmp_path, "[rules]\nwarn_edit = 3")
    result = daemon.run("serve")
    assert result.returncode == 78
    assert (
        result.stderr
        == f"loopwarden: {daemon.config}: rules.warn_edit: unknown key; the nearest is `warn_edits`\n"
    )


def test_the_public_streams_work_with_redis_cli_through_an_outage(serve, redis_server):
    def redis_cli(*words):
        command = ["redis-cli", "-u", redis_server.url, *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def add(count):
        for _ in range(count):
            redis_cli("XADD", "loopwarden:events", "*", "event", json.dumps(EDIT))

    def read(stream):
        lines = redis_cli("XRANGE", f"loopwarden:{stream}", "-", "+").splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    add(4)
    redis_server.stop()
    daemon = serve(f'[redis]\nurl = "{redis_server.url}"')
    with pytest.raises(Unreachable):
        daemon.client.emit([EDIT])
    assert daemon.client.get("/v1/daemon")["health"]["store"]["ok"] is False
    redis_server.start()
    add(4)
    wait_for(lambda: len(read("outcomes")) == 8)
    assert [notice["kind"] for notice in read("notices")] == ["warn", "stop"]
    assert daemon.client.get("/readyz")["ok"]


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda folder: folder.rename(folder.with_name("aside"))])
def test_a_daemon_whose_state_folder_is_gone_says_so_and_stops(serve, tmp_path, remove):
    daemon = serve(f'[sinks.log]\nkind = "file"\npath = "{tmp_path}/sent"')
    remove(daemon.state_dir)
    assert daemon.process.wait(60) == 69
    (notice,) = map(json.loads, (tmp_path / "sent").read_text().splitlines())
    assert (notice["kind"], notice["part"]) == ("health", "state_dir")
    assert "so the daemon has stopped" in daemon.log.read_text()
    assert "Traceback" not in daemon.log.read_text()


def test_a_daemon_that_has_lost_its_folder_leaves_the_next_one_alone(serve):
    daemon = serve()
    daemon.client.emit([EDIT])
    first = daemon.process
    first.send_signal(signal.SIGSTOP)
    try:
        shutil.rmtree(daemon.state_dir)
        daemon.start()
        socket_before = (daemon.state_dir / "daemon.sock").stat()
    finally:
        first.send_signal(signal.SIGCONT)
    assert first.wait(60) == 69
    assert (daemon.state_dir / "daemon.sock").stat() == socket_before
    assert daemon.client.emit([EDIT])[0]["status"] == "counted"


def test_a_deleted_socket_is_made_again(serve):
    daemon = serve()
    (daemon.state_dir / "daemon.sock").unlink()
    wait_for(daemon.client.running)
    assert daemon.run("shutdown").returncode == daemon.process.wait(60) == 0


def test_a_state_folder_that_is_moved_back_has_lost_no_event(serve):
    daemon = serve()
    daemon.client.emit([EDIT])
    aside = daemon.state_dir.rename(daemon.state_dir.with_name("aside"))
    daemon.process.wait(60)
    aside.rename(daemon.state_dir)
    assert "shop" in daemon.start().loops()
