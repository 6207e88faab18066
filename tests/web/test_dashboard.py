import asyncio
import hmac
import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from aiohttp.test_utils import TestClient as Browser
from aiohttp.test_utils import TestServer as Server

from loopwarden.model.events import Edit
from loopwarden.web.app import LIFETIMES, SIGN_IN_PATH, issue, make_app
from loopwarden.web.routes import HOST, Host

FIXED_PORT = {"http": {"listen": "127.0.0.1:8377"}}


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@pytest.fixture
async def http(make_runtime):
    async with Browser(
        Server(make_app(Host(make_runtime(), token="right"), ("dashboard", "loops")))
    ) as client:
        yield client


async def next_round(response):
    """What the stream says up to its next `settled`."""
    said = {}
    while "settled" not in said:
        name, data = (await response.content.readuntil(b"\n\n")).decode().splitlines()[:2]
        said[name.removeprefix("event: ")] = json.loads(data.removeprefix("data: "))
    return said


async def test_a_ticket_opens_only_a_session_and_a_session_cannot_prolong_itself(http):
    ticket = bearer(issue(http.app[HOST], "ticket", time.time()))
    assert (await http.get("/v1/loops", headers=ticket)).status == 401
    session = bearer((await (await http.post(SIGN_IN_PATH, headers=ticket)).json())["session"])
    assert (await http.get("/v1/loops", headers=session)).status == 200
    assert (await http.post(SIGN_IN_PATH, headers=session)).status == 401
    assert (await http.post("/v1/dashboard/link", headers=session)).status == 403


@pytest.mark.parametrize(("purpose", "path"), [("ticket", SIGN_IN_PATH), ("session", "/v1/loops")])
async def test_what_has_expired_or_was_altered_is_refused(http, purpose, path):
    expired = issue(http.app[HOST], purpose, time.time() - LIFETIMES[purpose] - 1)
    for secret in (expired, f"9{expired}", "", ".", "soon.00", "é.é"):
        assert (await http.post(path, headers=bearer(secret))).status == 401


async def test_a_session_outlives_a_restart_only_on_a_fixed_port_and_with_the_same_token(make_runtime):
    def session(runtime, token="right"):
        return issue(Host(runtime, token=token), "session", 0)

    fixed, on_request = make_runtime(**FIXED_PORT), make_runtime()
    assert session(fixed) == session(fixed) != session(fixed, "new")
    assert session(on_request) != session(on_request)


async def test_every_file_that_the_page_names_is_served_under_a_strict_policy(http):
    waiting, served = ["/"], set()
    while waiting:
        response = await http.get(path := waiting.pop())
        assert response.status == (401 if path == "/" else 200), path
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        served.add(path)
        named = re.findall(r'(?:from |src=|href=)"([^"]+)"', await response.text())
        waiting += {urljoin(path, name) for name in named} - served
    shipped = files("loopwarden.web").joinpath("dashboard").rglob("*.*")
    assert len(served) == len(list(shipped))


@pytest.mark.parametrize("path", ["missing.js", "..%2Faccess.py", "views/..%2F..%2Fv1/loops", "index.html"])
async def test_nothing_else_is_served_beside_those_files(http, path):
    assert (await http.get(f"/dashboard/{path}")).status == 404


async def test_the_stream_gives_everything_and_then_each_changed_loop_once(http):
    engine = http.app[HOST].runtime.engine
    await engine.submit(*[Edit(loop="old", path="a.py")] * 5)
    assert (await http.get("/v1/dashboard/live")).status == 401
    async with http.get("/v1/dashboard/live", headers=bearer("right")) as live:
        first = await next_round(live)
        await engine.submit(*[Edit(loop="new", path="a.py")] * 8)
        second = await next_round(live)
        http.app[HOST].stopping.set()
    assert first["settled"] == {"warn_edits": 5, "stop_edits": 8}
    for said, loop, kinds in ((first, "old", ["warn"]), (second, "new", ["warn", "stop"])):
        assert [status["loop"] for status in said["loops"]] == [loop]
        assert [notice["kind"] for notice in said["notices"]] == kinds


async def test_a_new_token_ends_a_stream_that_is_open(http):
    host = http.app[HOST]
    async with http.get("/v1/dashboard/live", headers=bearer("right")) as live:
        await next_round(live)
        host.token = "new"
        await host.runtime.engine.submit(Edit(loop="secret", path="a.py"))
        assert await asyncio.wait_for(live.content.read(), 60) == b""


def test_with_no_settings_the_command_opens_one_loopback_port(serve):
    daemon = serve()
    assert daemon.client.get("/v1/daemon")["address"] is None
    with ThreadPoolExecutor() as pool:
        links = list(pool.map(daemon.client.post, ["/v1/dashboard/link"] * 4))
    links.append(json.loads(daemon.run("dashboard", "--json").stdout))
    assert daemon.url.startswith("http://127.0.0.1:")
    assert {link["url"].partition("/#ticket=")[0] for link in links} == {daemon.url}
    sign_in = Request(daemon.url + SIGN_IN_PATH, b"", bearer(links[-1]["url"].partition("=")[2]))
    with build_opener(ProxyHandler({})).open(sign_in) as response:
        assert "session" in json.load(response)


def call(url, secret, body=None):
    with build_opener(ProxyHandler({})).open(Request(url, body, bearer(secret))) as response:
        return json.load(response)


def signed_in(daemon):
    """A session, and the key that comes with it."""
    ticket = daemon.client.post("/v1/dashboard/link")["url"].partition("=")[2]
    session = call(daemon.url + SIGN_IN_PATH, ticket, b"")["session"]
    return session, call(f"{daemon.url}/v1/dashboard/key", session)


def renewed(url, session, key):
    with pytest.raises(HTTPError, match="401") as refusal:
        call(f"{url}/v1/loops", session)
    with refusal.value as response:
        nonce = response.headers["WWW-Authenticate"].split('"')[1]
    return f"{key['expiry']}.{hmac.digest(key['key'].encode(), nonce.encode(), 'sha256')[:20].hex()}"


def test_after_a_restart_the_port_is_the_same_and_only_the_key_brings_a_session_back(serve):
    daemon = serve()
    (session, key), url = signed_in(daemon), daemon.url
    daemon.kill()
    assert daemon.start().url == url
    new = renewed(url, session, key)
    assert call(f"{url}/v1/loops", new) == {"loops": []}
    assert call(f"{url}/v1/dashboard/key", new) == key
    with pytest.raises(HTTPError, match="401"):
        call(url + SIGN_IN_PATH, new, b"")


def test_a_port_that_was_taken_is_given_up_with_its_keys(serve):
    daemon = serve()
    (session, key), port = signed_in(daemon), int(daemon.url.rpartition(":")[2])
    daemon.stop()
    with socket.create_server(("127.0.0.1", port)):
        assert daemon.start().client.get("/v1/daemon")["address"] is None
        signed_in(daemon)
    with pytest.raises(HTTPError, match="401"):
        call(f"{daemon.url}/v1/loops", renewed(daemon.url, session, key))


@pytest.mark.parametrize("kept", ['{"port": 0, "secret": "s", "until": 1}', "{", '{"port": 99999999}'])
def test_a_port_whose_sessions_are_over_or_whose_record_is_damaged_stays_closed(serve, kept):
    daemon = serve()
    daemon.stop()
    (daemon.state_dir / "dashboard.json").write_text(kept)
    assert daemon.start().client.get("/v1/daemon")["address"] is None


def test_the_agent_token_gets_no_key(serve):
    daemon = serve('[http]\nagent_token = "for-agents"')
    daemon.client.post("/v1/dashboard/link")
    assert call(f"{daemon.url}/v1/dashboard/key", "for-agents") == {}
