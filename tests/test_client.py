"""The client is the one place that spells routes, and its types say what the daemon really answers."""

import ast
import hmac
import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

import loopwarden
from loopwarden import responses
from loopwarden.client import Client, loop_or_folder, readiness_at
from loopwarden.connection import DaemonSocket
from loopwarden.errors import BadInput
from loopwarden.web.routes import ROUTES
from tests.support.waiting import wait_for

PACKAGE = Path(loopwarden.__file__).parent
ROUTE = re.compile(r"""(?:^|['"])/(?:v1/|webhooks/|(?:healthz|readyz|metrics)\b)""")
MAY_SPELL_ROUTES = {
    "client.py",
    # The hook is a stand-alone script that runs on every call of an agent, so it has no time to import.
    "agents/shim.py",
}
ROUTES_WITHOUT_A_METHOD = {
    "GET /readyz",  # `readiness_at` asks it over TCP.
    # Only a browser uses these.
    "GET /",
    "GET /dashboard/{name}",
    "GET /v1/dashboard/key",
    "GET /v1/dashboard/live",
    "POST /v1/dashboard/session",
    # Only the hook uses these.
    "POST /v1/hooks/{client}/wait",
    "POST /v1/hooks/{client}/wakeable",
}
SETTINGS = """
[http]
listen = "127.0.0.1:0"
[webhooks.ci]
provider = "github"
secret = "s3cr3t"
[schedules.nightly]
every = "1h"
check = "true"
[sinks.broken]
kind = "command"
command = "false"
retry_for = "1ms"
"""
FAILURE = "FAILED test_cart.py::test_total - assert 41 == 42\n1 failed in 0.02s\n"
ESCALATION = [
    {"type": "open", "loop": "job", "goal": "The total is right", "check": "pytest", "max": 1},
    {"type": "edit", "loop": "job", "path": "cart.py", "old": "total = 40", "new": "total = 41"},
    {"type": "check", "loop": "job", "name": "tests", "result": "fail", "output": FAILURE},
]


def spells_a_route(file):
    strings = [node.value for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Constant)]
    return any(isinstance(each, str) and ROUTE.search(each) for each in strings)


def test_outside_the_web_package_only_the_client_and_the_hook_spell_a_route():
    files = [file for file in PACKAGE.rglob("*.py") if not file.is_relative_to(PACKAGE / "web")]
    assert {str(file.relative_to(PACKAGE)) for file in files if spells_a_route(file)} == MAY_SPELL_ROUTES


def matches(value, kind, seen):
    """True if the value has exactly this type. Each TypedDict that matched is added to `seen`."""
    origin, inner = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        fields = get_type_hints(kind)
        if not (isinstance(value, dict) and kind.__required_keys__ <= value.keys() <= fields.keys()):
            return False
        seen.add(kind)
        return all(matches(item, fields[key], seen) for key, item in value.items())
    if origin in (Union, UnionType):
        return any(matches(value, each, seen) for each in inner)
    if origin in (list, Iterator):
        return isinstance(value, list) and all(matches(item, inner[0], seen) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(matches(item, inner[1], seen) for item in value.values())
    return kind is Any or (value in inner if origin is Literal else type(value) is kind)


@pytest.mark.parametrize(
    "value",
    [{"paused": True}, {"paused": 1, "paused_until": None}, {"paused": True, "paused_until": None, "x": 1}],
)
def test_a_missing_key_a_wrong_type_and_an_extra_key_are_noticed(value):
    assert not matches(value, responses.PauseJson, set())


class CheckedClient:
    """A client that compares each result with its method's return type."""

    def __init__(self, client):
        self._client = client
        self.methods = set()
        self.types = set()

    def __getattr__(self, name):
        method = getattr(self._client, name)

        def call(*args, **options):
            result = method(*args, **options)
            result = list(result) if isinstance(result, Iterator) else result
            assert matches(result, get_type_hints(method)["return"], self.types), (name, result)
            self.methods.add(name)
            return result

        return call


def use_loops(client):
    assert client.emit(ESCALATION)[-1]["verdict"] == "escalate"
    assert client.emit_lines([b"{"])[0]["status"] == "rejected"
    assert len(client.outcomes("job")) == 3 < len(client.outcomes())
    assert client.notices("job")[-1]["kind"] == "escalate"
    assert client.loop("job")["loop"] == client.loop_name("job") == client.loops()[0]["loop"] == "job"
    assert client.check("unseen")["verdict"] == "ok"
    assert client.variables("job")["LOOP_VERDICT"] == "escalate"
    for read in (
        client.history,
        client.report,
        client.receipt,
        client.hints,
        client.spent,
        client.export_alarm,
    ):
        read("job")
    assert client.heard("job")[0]["kind"] == "escalate"
    client.emit([{"type": "turn", "loop": "job", "tokens": 70}])
    assert client.spend("1h")["total"]["tokens"] == 70
    assert "job" in client.digest("1h")["text"]
    head = {"type": "check", "loop": "forge.example/acme/shop@main", "sha": "a1", "name": "tests"}
    client.emit([head | {"result": "fail", "run": 1, "output": FAILURE}, head | {"result": "pass", "run": 2}])
    assert client.flaky("shop")[0]["id"] == client.failures()[0]["failures"][0]["id"]
    (follow_up,) = client.solve("job", solution="Round once", follow_ups=["Test half cents"])["follow_ups"]
    assert client.answer_inbox(follow_up["id"], "dismiss", reason="done")["answer"]["reason"] == "done"
    item = client.add_to_inbox({"id": "a/b", "kind": "blocked", "loop": "job", "summary": "Needs a key"})
    assert item in client.inbox()
    client.withdraw_from_inbox(item["id"])
    assert item not in client.inbox()
    client.emit(
        [{"type": "open", "loop": "gated"}, {"type": "intent", "loop": "gated", "command": "git push"}]
    )
    assert client.offers("gated")["offers"][0]["action"] == "approve"
    assert client.answer_loop("gated", "approve")["outcome"]["verdict"] == "ok"


def use_files_and_agents(client, folder):
    (file := folder / "cart.py").write_text("total = 41\n")
    client.add_watch(folder, settle="1s")
    wait_for(lambda: client.watches()[0]["ready"])
    file.write_text("total = 40\n")
    wait_for(lambda: client.check(folder)["edits"] == {"cart.py": 1})
    assert client.rollback(file, folder)["changed"]
    assert client.remove_watch(folder) == str(folder)
    assert client.track(file, warn_edits=1)["loop"] == client.loop_name(folder)
    client.take_notices(folder)
    client.hook("claude-code", {"hook_event_name": "SessionStart", "session_id": "s", "cwd": str(folder)})
    assert any(agent["last_heard"] for agent in client.agents())


def use_the_daemon(client):
    signature = "sha256=" + hmac.new(b"s3cr3t", b"{}", "sha256").hexdigest()
    assert client.deliver_webhook("ci", {"X-GitHub-Event": "ping", "X-Hub-Signature-256": signature}, b"{}")
    ids = [wait_for(client.dead_letters)[0]["id"]]
    assert not client.test_sinks("broken")[0]["delivered"]
    assert not client.retry_dead_letters("broken", ids)[0]["delivered"]
    assert client.discard_dead_letters("broken", ids) == 1
    assert [each["name"] for each in client.sinks() + client.schedules()] == ["broken", "nightly"]
    wait_for(lambda: client.daemon()["faults"])
    assert "sink broken" in [each["title"] for each in client.diagnoses() if each["state"] == "broken"]
    assert matches(readiness_at(client.daemon()["address"]), responses.ReadinessJson, client.types)
    assert "loopwarden_events_total" in client.metrics()
    assert client.pause("1h")["paused"]
    assert not client.unpause()["paused"]
    for call in (client.running, client.ping, client.dashboard_link, client.refresh_cards, client.reload):
        call()
    client.shutdown()


async def test_each_route_has_a_method_whose_type_is_what_the_daemon_answers(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client, requests, send = CheckedClient(serve(SETTINGS).client), set(), DaemonSocket.request

    def record(self, method, path, *rest, **options):
        requests.add((method, path))
        return send(self, method, path, *rest, **options)

    monkeypatch.setattr(DaemonSocket, "request", record)
    use_loops(client)
    use_files_and_agents(client, tmp_path)
    use_the_daemon(client)

    public = {name for name, _ in inspect.getmembers(Client, inspect.isfunction) if not name.startswith("_")}
    assert public - client.methods == {"get", "post", "lines", "follow_notices"}  # That one never ends.
    assert set(filter(is_typeddict, vars(responses).values())) == client.types
    app = web.Application()
    for name in ROUTES:
        app.add_routes(import_module(f"loopwarden.web.routes.{name}").routes)
    used = {(await app.router.resolve(make_mocked_request(*each))).route for each in requests}
    unused = [route for route in app.router.routes() if route not in used and route.method != "HEAD"]
    assert {f"{route.method} {route.resource.canonical}" for route in unused} == ROUTES_WITHOUT_A_METHOD


def test_a_string_is_a_name_and_a_path_is_a_folder(serve, tmp_path, monkeypatch):
    client = serve().client
    client.emit([{"type": "edit", "loop": str(tmp_path), "path": "cart.py"}])
    assert client.loop(str(tmp_path))["edits"] == {"cart.py": 1}
    with pytest.raises(BadInput, match="no work has been seen in this folder yet, so no loop is named"):
        client.loop(tmp_path)
    monkeypatch.setenv("LOOPWARDEN_LOOP", "job")
    assert client.check()["loop"] == "job"
    assert [loop_or_folder(each) for each in (".", str(tmp_path), "acme/shop#7")] == [
        Path(),
        tmp_path,
        "acme/shop#7",
    ]
