import io
import json
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from loopwarden import doctor, locations
from loopwarden.agents.clients import CLIENTS


@pytest.fixture
def daemon(serve, tmp_path, home, monkeypatch):
    """A daemon, and a repository as the current folder. Claude Code and Codex are the clients there are."""
    running = serve("# my own comment\n")
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(running.config))
    monkeypatch.setattr(locations, "SYSTEM_CONFIG", tmp_path / "no-system-settings")
    for client in CLIENTS.values():
        monkeypatch.setattr(client, "program", f"no-{client.name}-on-the-path")
    for folder in (home / ".claude", home / ".codex", tmp_path / "shop"):
        folder.mkdir()
    monkeypatch.chdir(tmp_path / "shop")
    subprocess.run(
        "git init -q && git remote add origin git@forge.example:acme/shop.git", shell=True, check=True
    )
    (tmp_path / "shop" / "test_cart.py").touch()
    return running


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(server.status)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.bodies, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/"
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    yield server
    server.shutdown()
    server.server_close()


def links(cli, *args):
    result = cli("doctor", "--json", *args)
    return result.code, {link["name"]: link for link in json.loads(result.out)["links"]}


def test_init_asks_then_sets_everything_up_and_doctor_finds_each_break(
    cli, daemon, receiver, home, monkeypatch
):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"\ny\ny\ny\ny\nmy phone\n{receiver.url}\n"))
    done = json.loads(cli("init", "--json").out.splitlines()[-1])
    assert (done["mode"], done["check"], done["clients"]) == (
        "observe",
        "pytest -q",
        ["claude-code", "codex"],
    )
    assert done["remotes"] == ["forge.example/acme/shop"]
    assert len(receiver.bodies) == 1
    assert "# my own comment" in daemon.config.read_text()
    assert daemon.client.get("/v1/daemon")["mode"] == "observe"

    again = json.loads(cli("init", "--yes", "--mode", "enforce", "--sink", receiver.url, "--json").out)
    assert (again["mode"], again["check"], again["sink"]) == ("enforce", "pytest -q", "me")
    code, found = links(cli)
    assert code == 0
    assert [found[name]["state"] for name in ("daemon", "store", "watch", "sink me")] == ["ok"] * 4
    assert "reaches the daemon; the client was never heard from" in found["codex"]["detail"]

    receiver.status = 500
    (home / ".codex" / "config.toml").write_text(
        (home / ".codex" / "config.toml").read_text().replace("sha256:", "sha256:0")
    )
    hooks = home / ".claude" / "settings.json"
    hooks.write_text(hooks.read_text().replace(sys.executable, "/gone/python"))
    code, found = links(cli, "--send-test")
    assert code == 69
    assert [found[name]["state"] for name in ("sink me", "codex", "claude-code")] == ["broken"] * 3
    assert found["codex"]["mend"] == "Run `loopwarden install codex --yes`."

    daemon.process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(doctor, "_HUNG_SECONDS", 0.1)
    try:
        assert "is stuck" in links(cli)[1]["daemon"]["mend"]
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    cli("shutdown")
    assert links(cli)[1]["daemon"]["state"] == "broken"
    daemon.configure("mdoe = 1")
    assert links(cli)[0] == 78


def test_init_changes_nothing_until_it_has_every_answer(cli, daemon, home, monkeypatch):
    before = daemon.config.read_text()
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\ny\n"))
    assert cli("init").code == 64
    assert cli("init", "--yes", "--sink", "my phone").code == 65
    assert (daemon.config.read_text(), list((home / ".claude").iterdir())) == (before, [])

    (home / ".codex" / "hooks.json").write_text("{ mine")
    assert cli("init", "--yes", "--client", "codex").code == 78
    said = cli("init", "--yes").out
    for words in ("No sink would reach a person", "Codex is not guarded", "claude-code are installed"):
        assert words in said


def test_doctor_notices_a_team_daemon_on_another_store(cli, serve, redis_url, tmp_path, monkeypatch):
    shared = f'[redis]\nurl = "{redis_url}"\n'
    team = serve(f'{shared}[http]\nlisten = "127.0.0.1:0"')
    system = tmp_path / "system.toml"
    system.write_text(f'[http]\nlisten = "{team.url.removeprefix("http://")}"')
    monkeypatch.setattr(locations, "SYSTEM_CONFIG", system)
    for settings, state in (("", "broken"), (shared, "ok")):
        monkeypatch.setenv("LOOPWARDEN_CONFIG", str(serve(settings).config))
        assert links(cli)[1]["team"]["state"] == state
