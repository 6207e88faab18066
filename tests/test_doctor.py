import asyncio
import json
import sys
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from loopwarden import doctor
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.install import Shim
from loopwarden.errors import BadInput, Unreachable
from loopwarden.model.parts import title_of
from loopwarden.settings import Settings
from tests.support.waiting import wait_for


@pytest.mark.parametrize(
    ("status", "poll", "state", "words"),
    [
        (200, [], "ok", "the token is warden's"),
        (200, ["acme/typo"], "broken", "acme/typo in `poll`"),
        (401, [], "broken", "Check `token`"),
        (403, [], "warn", "cannot tell whose"),
        (502, [], "broken", "Check the forge"),
    ],
)
async def test_a_token_is_tried_on_its_forge_and_never_shown(status, poll, state, words):
    async def user(request):
        given = request.headers["Authorization"]
        assert given.endswith(" s3cr3t")
        return web.json_response({"login": "warden", "message": f"no {given}"}, status=status)

    app = web.Application()
    app.router.add_get("/api/v1/user", user)
    async with TestServer(app) as forge:
        source = {"provider": "gitea", "secret": "x", "api_url": str(forge.make_url("")), "poll": poll}
        sources = {"work": source | {"token": "s3cr3t"}, "tokenless": source | {"poll": []}}
        (link,) = await asyncio.to_thread(
            list, doctor.diagnose_forges(Settings.model_validate({"webhooks": sources}))
        )

    assert (link.name, link.state) == ("forge work", state)
    assert words in link.detail + link.mend
    assert "s3cr3t" not in repr(link)


def silent(*_, **__):
    raise Unreachable("the daemon did not answer")


@pytest.mark.parametrize(
    ("hook", "seconds", "detail"),
    [("import time; time.sleep(30)", 0.2, "did not end within 0.2 s"), ("pass", 60, "did not answer")],
)
def test_a_probe_that_hangs_is_a_broken_link(monkeypatch, hook, seconds, detail):
    monkeypatch.setattr(Shim, "command", lambda _: [sys.executable, "-c", hook])
    monkeypatch.setattr(doctor, "_PROBE_SECONDS", seconds)
    daemon = SimpleNamespace(outcomes=silent)
    link = doctor._try_hook(CLIENTS["claude-code"], daemon, None)
    assert link.state == "broken"
    assert detail in link.detail


def test_only_the_probes_own_outcome_proves_the_hook(serve, monkeypatch):
    daemon, client = serve(), CLIENTS["claude-code"]
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(daemon.config))
    assert "reaches the daemon" in doctor._try_hook(client, daemon.client, None).detail

    another_call = "from loopwarden.client import Client; Client().hook('claude-code', {})"
    monkeypatch.setattr(Shim, "command", lambda _: [sys.executable, "-c", another_call])
    assert "did not reach the daemon" in doctor._try_hook(client, daemon.client, None).detail


def test_a_daemon_that_cannot_diagnose_itself_still_shows_its_faults():
    def no_such_route(**_):
        raise BadInput("GET /v1/diagnoses: Not Found")

    health = {"store": {"ok": True, "detail": ""}, "sink:pager": {"ok": False, "detail": "no answer"}}
    older = {"version": version("loopwarden"), "pid": 1, "mode": "enforce", "config": None, "health": health}
    whole, fault = doctor._daemons_own(SimpleNamespace(diagnoses=no_such_route), older)
    assert (whole.state, fault.state, fault.detail) == ("warn", "broken", "no answer")
    assert "older than this command" in whole.detail


def test_no_part_of_a_running_daemon_is_shown_by_an_internal_name(serve):
    parts = serve().client.daemon()["health"]
    assert "agents:mail" in parts
    unexplained = {part for part in parts if title_of(part) == part.replace(":", " ")}
    assert unexplained == {"store", "reports", "sinks", "reminders"}


def test_status_the_digest_and_doctor_call_a_part_by_its_plain_name(serve):
    daemon = serve('[sinks.pager]\nkind = "command"\ncommand = "false"\n')
    daemon.client.test_sinks()
    daemon.client.emit([{"type": "edit", "loop": "shop", "path": "a.py"}])
    for command in ("status", "digest", "doctor"):
        printed = daemon.run(command).stdout
        assert "sink pager" in printed
        assert "sink:pager" not in printed
    assert daemon.client.daemon()["faults"][0]["part"] == "sink:pager"


async def test_the_daemon_tries_its_own_token_and_does_not_ask_for_every_page(serve):
    asked = []

    async def answer(request):
        asked.append(request.path)
        is_allowed = request.path.endswith("/user") or request.headers["Authorization"].endswith(" wide")
        found = {"login": "warden", "full_name": "acme/shop", "html_url": f"{request.url.origin()}/acme/shop"}
        return web.json_response(found, status=200 if is_allowed else 404)

    def try_it(url):
        settings = f'[webhooks.work]\nprovider = "gitea"\napi_url = "{url}"\npoll = ["acme/shop"]\n'
        daemon = serve(settings + 'token = "narrow"\n')

        def forge_in(found):
            return [each for each in found if each["name"] == "forge work"]

        def by_doctor():
            return forge_in(json.loads(daemon.run("doctor", "--json").stdout)["links"])

        (shown,) = wait_for(lambda: forge_in(daemon.client.diagnoses()))
        assert shown["state"] == "broken"
        assert [(each["detail"], each["mend"]) for each in by_doctor()] == [(shown["detail"], shown["mend"])]
        before = asked.count("/api/v1/user")
        for _ in range(10):
            daemon.client.diagnoses()
        assert asked.count("/api/v1/user") - before <= 2  # The poller and the token's check ask too.

        daemon.configure(settings + 'token = "wide"\n')
        in_the_file, loaded = by_doctor()
        assert (in_the_file["state"], loaded["state"]) == ("ok", "broken")
        assert "config reload" in loaded["mend"]
        daemon.client.reload()
        assert [each["state"] for each in by_doctor() + forge_in(daemon.client.diagnoses())] == ["ok", "ok"]

    app = web.Application()
    app.router.add_get("/{rest:.*}", answer)
    async with TestServer(app) as forge:
        await asyncio.to_thread(try_it, forge.make_url(""))


def test_a_daemon_that_cannot_read_its_home_folder_still_diagnoses_itself(serve):
    daemon = serve(env={"HOME": "/" + "too-long" * 40})
    assert {each["name"] for each in daemon.client.diagnoses()} == {"daemon", "store", "sinks"}
