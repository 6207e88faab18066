"""Each thing that can break says so through a real daemon, and again when it is mended."""

import asyncio
import hmac
import json
import os
import urllib.request

import pytest

from loopwarden.errors import Unreachable
from tests.forges.stage import TOKEN, Forge
from tests.support.relay import post, running_relay
from tests.support.waiting import wait_for

HOOK = '[webhooks.work]\nprovider = "github"\nsecret = "right"\n'
RED = {"type": "check", "loop": "schedule:nightly", "result": "fail", "output": "Error: no such table"}


@pytest.fixture
def watched(serve, tmp_path):
    """A daemon with little patience. `told(rule, part)` waits for such notices in a sink."""
    sent = tmp_path / "sent"
    sent.touch()
    common = (
        '[notify]\nhealth_after = "400ms"\nfirst_retry = "20ms"\nlongest_retry = "50ms"\n'
        f'[sinks.log]\nkind = "file"\npath = "{sent}"\nkinds = ["health"]\nloops = ["acme/*"]\n'
    )

    def start(settings=""):
        def told(rule, part):
            def found():
                notices = map(json.loads, sent.read_text().split("\n")[:-1])
                return [each for each in notices if (each["rule"], each["part"]) == (rule, part)]

            return wait_for(found)

        daemon = serve(common + settings)
        daemon.told = told
        return daemon

    return start


def deliver(port, secret, times=1):
    signature = "sha256=" + hmac.digest(secret.encode(), b"{}", "sha256").hex()
    headers = {"X-GitHub-Event": "ping", "X-Hub-Signature-256": signature, "Content-Type": "application/json"}
    return [post(port, "work", headers, b"{}") for _ in range(times)]


def broken_links(daemon):
    links = json.loads(daemon.run("doctor", "--json").stdout)["links"]
    return {link["name"]: link for link in links if link["state"] == "broken"}


def test_a_stalled_schedule_shows_everywhere(watched, tmp_path):
    (job := tmp_path / "job").mkdir()
    daemon = watched(f'[schedules.backup]\nevery = "100ms"\npath = "{job}"\ncheck = "true"\n')
    job.rename(tmp_path / "moved")
    (notice,) = daemon.told("broken", "schedule:backup")
    assert str(job) in notice["evidence"][0]
    assert "! schedule backup" in daemon.run("status").stdout
    assert json.loads(daemon.run("status", "--json").stdout)["faults"][0]["part"] == "schedule:backup"
    assert broken_links(daemon)["schedule:backup"]["mend"] == notice["next"]
    digest = daemon.run("digest").stdout
    assert "schedule backup" in digest
    assert "nothing needs you" not in digest
    job.mkdir()
    daemon.told("recovered", "schedule:backup")


def test_a_lost_watch(watched, tmp_path):
    (folder := tmp_path.resolve() / "shop").mkdir()
    daemon = watched(f'[[watch]]\npath = "{folder}"\n')
    folder.rmdir()
    daemon.told("broken", f"watch:{folder}")
    folder.mkdir()
    daemon.told("recovered", f"watch:{folder}")


def test_a_sink_that_refuses_one_notice_and_takes_the_rest_is_one_fault(watched, tmp_path):
    command = f"test -e {tmp_path}/mended || ! grep -q nightly"
    daemon = watched(f'[sinks.chat]\nkind = "command"\ncommand = "{command}"\n')
    daemon.client.emit([RED])
    daemon.told("broken", "sink:chat")

    def chat():
        return daemon.client.get("/v1/sinks")["sinks"][1]

    wait_for(lambda: chat()["delivered"])
    assert chat()["error"]
    (tmp_path / "mended").touch()
    daemon.told("recovered", "sink:chat")
    assert len(daemon.told("broken", "sink:chat")) == 1


async def test_an_expired_token(watched):
    async with Forge(token="another") as forge:
        daemon = await asyncio.to_thread(watched, f'{HOOK}token = "{TOKEN}"\napi_url = "{forge.url}"\n')
        (notice,) = await asyncio.to_thread(daemon.told, "broken", "token:work")
        assert "401" in notice["evidence"][0]
        assert "[webhooks.work]" in notice["next"]
        forge.answers["GET /user"], forge._token = {"login": "bot"}, TOKEN
        await asyncio.to_thread(daemon.told, "recovered", "token:work")


def test_deliveries_that_keep_failing_their_signature(watched):
    daemon = watched(f'[http]\nlisten = "127.0.0.1:0"\n{HOOK}')
    port = int(daemon.url.rpartition(":")[2])
    assert deliver(port, "wrong", 2) == [401, 401]
    assert daemon.client.get("/v1/daemon")["faults"] == []
    deliver(port, "wrong")
    daemon.told("broken", "signature:work")
    assert "signature" in broken_links(daemon)["signature:work"]["detail"]
    assert deliver(port, "right") == [202]
    daemon.told("recovered", "signature:work")


def test_a_relay_speaks_through_the_daemon_and_has_metrics(watched, redis_url, tmp_path):
    shared = f'[redis]\nurl = "{redis_url}"\n{HOOK}'
    daemon = watched(shared)
    settings = f'[notify]\nhealth_after = "400ms"\n[http]\ntoken = "right"\n{shared}'
    with running_relay(tmp_path / "relay", settings) as port:
        deliver(port, "wrong", 3)
        assert "relay" in daemon.told("broken", "signature:work")[0]["summary"]
        assert "relay" in broken_links(daemon)["signature:work"]["detail"]
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/metrics", None, {"Authorization": "Bearer right"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            metrics = answer.read().decode()
        assert 'loopwarden_part_up{part="signature:work"} 0.0' in metrics
        assert 'loopwarden_fault_seconds{part="signature:work"' in metrics
        deliver(port, "right")
        daemon.told("recovered", "signature:work")


def test_a_relay_with_another_secret_than_the_daemon(watched, redis_url, tmp_path):
    shared = f'[redis]\nurl = "{redis_url}"\n{HOOK}'
    daemon = watched(shared)
    with running_relay(tmp_path / "relay", shared.replace("right", "other")) as port:
        assert deliver(port, "other", 3) == [202] * 3
    daemon.told("broken", "signature:work")


@pytest.mark.parametrize("reader", ["never read", "stuck on one entry"])
def test_a_group_that_holds_back_trimming(watched, redis_server, reader):
    daemon = watched(f'[redis]\nurl = "{redis_server.url}"\n[retention]\noutcomes = 100\n')
    with redis_server.client() as server:
        server.xgroup_create("loopwarden:outcomes", "old-exporter", "0", mkstream=True)
        daemon.client.emit([{"type": "tick", "loop": "a"}] * 300)
        if reader == "stuck on one entry":
            ((_, entries),) = server.xreadgroup("old-exporter", "x", {"loopwarden:outcomes": ">"})
            server.xack("loopwarden:outcomes", "old-exporter", *(entry_id for entry_id, _ in entries[1:]))
        (notice,) = daemon.told("broken", "retention:outcomes")
        assert "XGROUP DESTROY loopwarden:outcomes old-exporter" in notice["next"]
        server.xgroup_destroy("loopwarden:outcomes", "old-exporter")
    daemon.told("recovered", "retention:outcomes")


def test_a_store_that_is_down_is_announced_without_it_and_not_again_with_it(watched, redis_server):
    daemon = watched(f'[redis]\nurl = "{redis_server.url}"\n')
    redis_server.kill()
    daemon.told("broken", "store")
    redis_server.start()
    daemon.told("recovered", "store")
    assert len(daemon.told("broken", "store")) == 1
    assert "broken" in [notice["rule"] for notice in daemon.notices()]


def test_a_store_that_is_taken_away_accepts_nothing_and_says_what_helps(watched):
    daemon = watched()
    (daemon.state_dir / "store.sqlite3").unlink()
    with pytest.raises(Unreachable, match="loopwarden import"):
        daemon.client.emit([RED])
    assert "loopwarden import" in daemon.told("broken", "store")[0]["next"]


def test_doctor_gives_the_advice_that_mends_a_damaged_store(serve, tmp_path):
    daemon, backup = serve(), tmp_path / "backup"
    daemon.client.emit([{"type": "edit", "loop": f"loop{n}", "path": "a.py"} for n in range(300)])
    daemon.run("export", backup, check=True)
    daemon.stop()
    file = daemon.state_dir / "store.sqlite3"
    os.truncate(file, file.stat().st_size // 2)
    link = broken_links(daemon.start())["store"]
    assert "damaged" in link["detail"]
    assert "aside" in link["mend"]
    daemon.run("shutdown", check=True)
    for each in daemon.state_dir.glob("store.sqlite3*"):
        each.rename(tmp_path / each.name)
    daemon.run("import", backup, check=True)
    assert len(daemon.start().loops()) == 300


def test_doctor_notices_an_upgrade_under_the_running_daemon(serve, tmp_path):
    (metadata := tmp_path / "loopwarden-1.dist-info" / "METADATA").parent.mkdir()
    metadata.write_text("Name: loopwarden\nVersion: 7.0\n")
    daemon = serve(env={"PYTHONPATH": str(tmp_path)})
    metadata.write_text("Name: loopwarden\nVersion: 7.1\n")
    links = json.loads(daemon.run("doctor", "--json").stdout)["links"]
    (link,) = [each for each in links if each["name"] == "daemon"]
    assert link["state"] == "warn"
    assert "version 7.0" in link["detail"]
    assert "version 7.1" in link["detail"]


def test_a_guest_tells_its_own_sinks_and_not_the_team(watched, redis_url, tmp_path):
    gone = tmp_path.resolve() / "gone"
    daemon = watched(f'[redis]\nurl = "{redis_url}"\nguest = true\n[[watch]]\npath = "{gone}"\n')
    daemon.told("broken", f"watch:{gone}")
    gone.mkdir()
    daemon.told("recovered", f"watch:{gone}")
    assert len(daemon.told("broken", f"watch:{gone}")) == 1
    assert daemon.notices() == []
