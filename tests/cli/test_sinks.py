from tests.support.waiting import wait_for

SETTINGS = """
[schedules.nightly]
every = "500ms"
check = "false"
[sinks.gate]
kind = "command"
command = "test -e open && cat >> got"
kinds = ["outcome"]
retry_for = "200ms"
"""


def test_a_schedules_outcome_is_set_aside_and_sent_again(serve):
    daemon = serve(SETTINGS)
    (kept, *_) = wait_for(lambda: daemon.client.get("/v1/sinks/failed")["failed"])
    assert daemon.client.get("/v1/schedules")["schedules"][0]["last"]["result"] in ("fail", "running")
    assert daemon.run("sinks", "test").returncode == 69
    assert "set aside; failing: the command exited 1" in daemon.run("sinks", "list").stdout
    assert kept["id"] in daemon.run("sinks", "failed").stdout
    (daemon.config.parent / "open").touch()
    assert daemon.run("sinks", "retry", "gate", "--id", kept["id"]).returncode == 0
    assert kept["id"] in (daemon.config.parent / "got").read_text()


def test_a_killed_daemon_shows_the_cut_run_and_delivers_what_waited(serve):
    check = "test -e open || { touch began; until test -e open; do sleep 0.05; done; }"
    daemon = serve(SETTINGS.replace('"false"', f'"{check}"').replace('"200ms"', '"1h"'))
    folder = daemon.config.parent
    try:
        wait_for((folder / "began").exists)
        (tick,) = daemon.outcomes()
        daemon.client.get("/v1/sinks")  # answered once the new sink has its place on the streams
        daemon.kill()
    finally:
        (folder / "open").touch()
    daemon.start()
    wait_for(lambda: (folder / "got").exists() and f'"{tick["event"]}/check"' in (folder / "got").read_text())
    assert f'"{tick["event"]}"' in (folder / "got").read_text()
    assert [each["event"] for each in daemon.outcomes()].count(tick["event"]) == 1
