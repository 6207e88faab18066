"""Against a stand-in for GitHub that verifies each JWT, and whose installation tokens expire."""

import asyncio
import itertools
import time
from datetime import UTC, datetime
from functools import cache
from types import SimpleNamespace

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from pydantic import ValidationError

from loopwarden import doctor
from loopwarden.engine import consumers
from loopwarden.forges import jobs
from loopwarden.forges.following import target_at
from loopwarden.forges.polling import Poller
from loopwarden.forges.providers import github_app, open_api
from loopwarden.forges.transport import ForgeBusy, NoAccess
from loopwarden.settings import Settings
from loopwarden.settings.webhooks import WebhookSettings
from loopwarden.sinks import component
from tests.forges.deliveries import SECRET, comment, ended, job, pull, pushed, user
from tests.forges.shop import AT, Shop
from tests.forges.stage import LOG, LOOP, Forge, deliver, error, notice, outcomes, source
from tests.support.waiting import eventually

READS = dict.fromkeys(("actions", "checks", "contents", "metadata", "pull_requests", "statuses"), "read")
ALL = READS | dict.fromkeys(("actions", "pull_requests", "statuses"), "write")
TOOLS = {"id": 2, "full_name": "beta/tools", "html_url": "https://github.example/beta/tools"}


@cache
def key(_name="the App's"):
    return rsa.generate_private_key(65537, 2048)


def pem(private_key):
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return private_key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()


class GitHub(Forge):
    """App 42 is installed on the accounts `acme` and `beta`."""

    def __init__(self):
        super().__init__(token=None)
        self.ahead, self.tokens, self.limited, self.events = 0, {}, set(), []
        self.installations, self._ids, self.refused = {}, itertools.count(1), []
        self.install("acme")
        self.install("beta")
        self.answers |= {"GET /repos/beta/tools": TOOLS, f"GET {AT}/actions/jobs/5/logs": LOG}
        self.shop = Shop(self)

    def now(self):
        return time.time() + self.ahead

    def install(self, owner):
        found = {"id": next(self._ids), "account": {"login": owner}, "permissions": ALL, "suspended_at": None}
        self.installations[owner] = found

    async def _answer(self, request):
        bearer, parts = request.headers["Authorization"].removeprefix("Bearer "), request.path.split("/")[1:]
        if parts[0] == "app" or parts[-1] == "installation":
            return self._refuse_jwt(bearer) or self._as_app(parts)
        token, installation = self.tokens.get(bearer), self.installations.get(parts[1])
        if not (token and installation and token.id == installation["id"] and token.expires > self.now()):
            self.refused.append(bearer)
            return error(401, "Bad credentials")
        if installation["suspended_at"]:
            return error(403, "This installation has been suspended")
        if parts[1] in self.limited:
            return error(403, "API rate limit exceeded for installation", Retry_After=900)
        if "statuses" in parts and token.permissions.get("statuses") != "write":
            return error(403, "Resource not accessible", X_Accepted_GitHub_Permissions="statuses=write")
        return await super()._answer(request)

    def _refuse_jwt(self, bearer):
        try:
            options = {"verify_exp": False, "verify_iat": False}
            claims = jwt.decode(bearer, key().public_key(), ["RS256"], options=options)
        except jwt.InvalidTokenError:
            return error(401, "A JSON web token could not be decoded")
        if not claims["iat"] <= self.now() < claims["exp"] <= self.now() + 600:
            return error(401, "'Expiration time' claim ('exp') is too far in the future")
        return None if claims["iss"] == "42" else error(404, "Integration not found")

    def _as_app(self, parts):
        if parts == ["app"]:
            return web.json_response({"slug": "warden", "permissions": ALL, "events": self.events})
        if parts == ["app", "installations"]:
            return web.json_response(list(self.installations.values()))
        by_id = {str(each["id"]): each for each in self.installations.values()}
        if not (found := self.installations.get(parts[1]) if parts[0] == "repos" else by_id.get(parts[2])):
            return error(404, "Not Found")
        if parts[0] == "repos":
            return web.json_response(found)
        if found["suspended_at"]:
            return error(403, "This installation has been suspended")
        token, expires = f"issued-{len(self.tokens)}", self.now() + 3600
        self.tokens[token] = SimpleNamespace(
            id=found["id"], expires=expires, permissions=found["permissions"]
        )
        return web.json_response(
            {"token": token, "expires_at": datetime.fromtimestamp(expires, UTC).isoformat()}, status=201
        )

    def source(self, **more):
        return source(api_url=self.url, **{"app_id": 42, "private_key": pem(key()), **more})


@pytest.fixture
async def github(monkeypatch):
    async with GitHub() as server:
        monkeypatch.setattr(github_app, "time", SimpleNamespace(time=server.now))
        monkeypatch.setattr(github_app, "_APPS", {})
        yield server


@pytest.fixture
async def connect(github):
    apis = []

    def connected(**more):
        apis.append(open_api(WebhookSettings(**github.source(**more))))
        return apis[-1]

    yield connected
    await asyncio.gather(*(api.close() for api in apis))


@pytest.fixture
def start(github, make_runtime, monkeypatch):
    monkeypatch.setattr(consumers, "ABANDONED_SECONDS", 0.3)
    monkeypatch.setattr(consumers, "_WAIT_SECONDS", 0.1)

    def started(work=None, **settings):
        runtime = make_runtime(webhooks={"work": work or github.source()}, **settings)
        jobs.start(runtime)
        return runtime

    return started


async def diagnose(work, **settings):
    loaded = Settings.model_validate({"webhooks": {"work": work}, **settings})
    return await asyncio.to_thread(list, doctor.diagnose_forges(loaded))


async def test_each_installation_has_one_token_which_is_renewed_before_it_expires(github, connect):
    apis = [connect(), connect()]
    for github.ahead, issued in [(0, 2), (3000, 2), (3400, 4), (20000, 6)]:
        await asyncio.gather(*(api.repository(path) for api in apis for path in ("acme/shop", "beta/tools")))
        assert len(github.tokens) == issued
    assert github.refused == []


async def test_a_token_that_dies_early_and_a_new_installation_cost_no_call(github, connect):
    api = connect()
    await api.repository("acme/shop")
    github.tokens["issued-0"].expires = 0
    await api.repository("acme/shop")
    github.install("acme")
    await api.repository("acme/shop")
    github.install("acme")
    github.ahead = 4000
    assert await api.repository("acme/shop") == "github.example/acme/shop"


async def test_a_permission_is_named_when_it_is_missed_and_used_as_soon_as_it_is_granted(github, connect):
    api, path = connect(), f"{AT}/statuses/a1"
    github.answers[f"POST {path}"], github.installations["acme"]["permissions"] = {}, READS
    with pytest.raises(Exception, match="needs the permission statuses=write"):
        await api.http.send("POST", path, {})
    github.installations["acme"]["permissions"] = ALL
    await api.http.send("POST", path, {})
    assert len(github.sent(f"POST {path}")) == 1


async def test_a_rate_limit_holds_up_one_installation_and_outlasts_its_token(github, connect, make_runtime):
    github.limited.add("beta")
    github.shop.push("a1", job("a1", 1))
    runtime = make_runtime(webhooks={"work": github.source(poll=["beta/tools", "acme/shop"])})
    assert await Poller(runtime, "work", connect()).round() == 0
    assert (await runtime.reader.loop(LOOP)).iterations == 1
    github.limited.clear()
    github.ahead = 3400
    with pytest.raises(ForgeBusy, match=r"rate limit .* installation on beta"):
        await connect().repository("beta/tools")


async def test_the_log_is_fetched_and_the_apps_login_is_its_bots(github, start, connect):
    runtime = start()
    await deliver(runtime, pushed("a1"), ended("a1", 5))
    assert "test_total" in (await notice(runtime, "failure")).evidence[0]
    assert await connect().login() == "warden[bot]"


FAULTS = {
    "key of App 42 was refused": lambda _: {"private_key": pem(key("another App's"))},
    "is not an RSA private key": lambda _: {"private_key": pem(key())[:300]},
    "RSA private key in PEM": lambda _: {"private_key": pem(ec.generate_private_key(ec.SECP256R1()))},
    "there is no App 43": lambda _: {"app_id": 43},
    "was revoked": lambda github: github.installations.clear(),
    "acme is suspended": lambda github: github.installations["acme"].update(suspended_at="2026-01-01"),
    "rate limit": lambda github: github.limited.add("acme"),
}


@pytest.mark.parametrize("cause", FAULTS)
async def test_a_fault_is_named_on_the_notice_and_by_doctor(github, start, cause, caplog):
    work = github.source(poll=["acme/shop"], **FAULTS[cause](github) or {})
    runtime = start(work)
    await deliver(runtime, pushed("a1"), ended("a1", 5))
    failure, found = await notice(runtime, "failure"), await diagnose(work)
    assert cause in " ".join(failure.evidence)
    assert {each.state for each in found} == {"broken"}
    assert cause in found[0].detail
    assert work["private_key"].splitlines()[1] not in f"{failure}{found}{runtime.settings}{caplog.text}"


@pytest.mark.parametrize("fault", ["was revoked", "acme is suspended"])
async def test_a_command_waits_until_the_installation_is_back(github, start, connect, fault):
    github.answers[f"GET {AT}/collaborators/ada/permission"] = {"permission": "write"}
    await connect().repository("acme/shop")
    FAULTS[fault](github)
    with pytest.raises(NoAccess, match=fault):
        await connect().may_write("acme/shop", "ada")
    runtime = start()
    await deliver(runtime, pushed("a1"), comment("ada", "/loopwarden extend 9 it is close"))
    worker = jobs.DeferredJobs(runtime, "work", connect())
    (entry,) = [each async for each in runtime.reader.entries(jobs.deferred_stream("work"))]
    assert await worker._attempt(entry) is None
    github.install("acme")
    assert await eventually(lambda: outcomes(runtime, type="extend", status="counted"))


async def test_a_revoked_installation_delays_no_other_write_back_and_loses_none(github, start, monkeypatch):
    monkeypatch.setattr("loopwarden.sinks.delivery.WINDOW", 4)
    monkeypatch.setattr("loopwarden.sinks.delivery._WAIT_SECONDS", 0.1)
    ours, theirs = f"POST {AT}/statuses/a1", "POST /repos/beta/tools/statuses/b9"
    github.answers |= {ours: {}, theirs: {}}
    del github.installations["beta"]
    runtime = start(
        sinks={"back": {"kind": "forge"}}, notify={"first_retry": "0.2s", "longest_retry": "0.2s"}
    )
    component.start(runtime)
    others = [pushed("c1", pull_request=pull(f"c{each}", each), repository=TOOLS) for each in range(10, 16)]
    pushes = [pushed(f"b{number}", repository=TOOLS) for number in range(10)]
    await deliver(runtime, *others, *pushes, pushed("a1"))
    await eventually(lambda: github.sent(ours))
    github.install("beta")
    await eventually(lambda: github.sent(theirs))


async def test_doctor_names_what_the_settings_need_and_an_installation_lacks(github):
    (good,) = await diagnose(github.source(), sinks={"back": {"kind": "forge"}})
    assert (good.state, good.detail) == ("ok", "the key is warden[bot]'s")
    github.installations["beta"]["permissions"] = {name: "read" for name in READS if name != "checks"}
    (reading,) = await diagnose(github.source())
    assert reading.detail == "the installation on beta lacks `checks: read` (Checks, to read check runs)"
    writes = {"sinks": {"back": {"kind": "forge"}}, "rules": {"forge": {"reruns": 1}}}
    (writing,) = await diagnose(github.source(), **writes)
    assert writing.state == "broken"
    for permission in ("actions: write", "checks: read", "pull_requests: write", "statuses: write"):
        assert permission in writing.detail
    assert "contents" not in writing.detail


async def test_doctor_names_the_events_that_the_app_leaves_out(github):
    github.events = ["push", "pull_request", "status"]
    (found,) = await diagnose(github.source())
    assert found.state == "warn"
    for words in ("workflow_job", "issue_comment", "`issues: read`"):
        assert words in found.detail


@pytest.mark.parametrize(
    ("scopes", "push", "state", "words"),
    [
        ("repo, gist", True, "ok", "can be read"),
        ("public_repo", True, "warn", "private repositories"),
        ("", True, "broken", "scope `repo`"),
        ("repo", False, "broken", "may not write to acme/shop"),
        (None, True, "broken", "the token lacks `actions: read` (Actions, to fetch logs)"),
    ],
)
async def test_doctor_names_what_a_token_lacks(scopes, push, state, words):
    async with Forge() as forge:
        Shop(forge)
        headers = {} if scopes is None else {"X-OAuth-Scopes": scopes}
        forge.answers["GET /user"] = lambda _: web.json_response(user("ada"), headers=headers)
        forge.answers[f"GET {AT}"] = forge.answers[f"GET {AT}"] | {"permissions": {"push": push}}
        forge.answers[f"GET {AT}/actions/runs"] = lambda _: error(403, "Resource not accessible")
        forge.answers[f"GET {AT}/pulls"] = []
        (found,) = await diagnose(source(forge, poll=["acme/shop"]), sinks={"back": {"kind": "forge"}})
    assert found.state == state
    assert words in found.detail


@pytest.mark.parametrize("newline", ["\r\n", "\\n"])
async def test_a_key_reads_the_same_however_its_lines_were_saved(github, tmp_path, newline):
    (file := tmp_path / "app.pem").write_text("\ufeff" + pem(key()).replace("\n", newline))
    work = {"provider": "github", "secret": SECRET, "api_url": github.url, "app_id": "42"}
    (found,) = await diagnose(work | {"private_key_file": str(file)})
    assert found.state == "ok"


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"private_key": None}, "needs both"),
        ({"app_id": None}, "needs both"),
        ({"token": "abc"}, "not both"),
        ({"provider": "gitea"}, "not for gitea"),
    ],
)
async def test_half_an_app_is_refused(github, values, words):
    with pytest.raises(ValidationError, match=words) as raised:
        WebhookSettings(**github.source(**values))
    assert "PRIVATE KEY" not in str(raised.value)


async def test_following_a_pull_request_uses_the_app_unless_a_token_is_given(github, serve):
    github.shop.push("a1", job("a1", 1, "success"))
    url, sources = f"{github.url}/acme/shop/pull/7", [WebhookSettings(**github.source())]
    assert target_at(url, sources, {}, "mine").source.app_id is None
    table = f'provider = "github"\nsecret = "s"\napi_url = "{github.url}"\napp_id = 42\n'
    daemon = await asyncio.to_thread(serve, f'[webhooks.work]\n{table}private_key = """{pem(key())}"""')
    followed = await asyncio.to_thread(daemon.run, "pr", url)
    assert followed.returncode == 0, followed.stderr
    checked = await asyncio.to_thread(daemon.run, "config", "check")
    assert pem(key()).splitlines()[1] not in checked.stdout + checked.stderr + daemon.log.read_text()
