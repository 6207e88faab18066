"""A forge's API on loopback, and an engine with one source that uses it."""

import copy
import inspect
import json
import time
import zlib
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from loopwarden.forges.intake import translate_entry
from loopwarden.store.protocol import OUTCOMES, Entry
from tests.forges import schemas
from tests.forges.deliveries import SECRET, SHOP, raw_entry
from tests.support.waiting import eventually

TOKEN = "made-up-token-123"
LOOP = f"{SHOP}#7"
LOG = """\
=========================== short test summary info ============================
FAILED tests/test_price.py::test_total - assert 41 == 42
========================= 1 failed, 2 passed in 0.03s ==========================
"""


class Forge:
    """Answers as GitHub and GitLab document: a bearer token, pages with `Link`, `ETag` and 304.

    `answers["GET /path"]` is JSON, text, bytes, or a function of the call that gives one or a response.
    Its pages hold two items, whatever is asked.
    """

    def __init__(self, token=TOKEN):
        self.answers = {}
        self.calls = []
        self._token = token
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._server = TestServer(app, host="127.0.0.1")

    async def __aenter__(self):
        await self._server.start_server()
        self.url = f"http://127.0.0.1:{self._server.port}"
        return self

    async def __aexit__(self, *_):
        await self._server.close()

    def sent(self, route):
        return [call for call in self.calls if call.route == route]

    async def _answer(self, request):
        route = f"{request.method} {request.rel_url.raw_path}"
        body = await request.json() if request.can_read_body else None
        call = SimpleNamespace(
            route=route, query=request.query, headers=request.headers, body=body, status=None, answer=None
        )
        self.calls.append(call)
        if self._token and request.headers.get("Authorization") != f"Bearer {self._token}":
            return error(401, "Bad credentials")
        answer = self.answers.get(route, lambda _: error(404, "Not Found"))
        answer = answer(call) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        call.answer = copy.deepcopy(answer) if isinstance(answer, dict | list) else None
        response = answer if isinstance(answer, web.Response) else _response(request, answer)
        call.status = response.status
        return response


def _response(request, answer):
    if isinstance(answer, str | bytes):
        return web.Response(body=answer)
    page, headers = int(request.query.get("page", 1)), {}
    if isinstance(answer, list):
        if len(answer) > 2 * page:
            headers["Link"] = f'<{request.url.update_query(page=page + 1)}>; rel="next"'
        answer = answer[2 * page - 2 : 2 * page]
    text = json.dumps(answer)
    headers["ETag"] = f'W/"{zlib.crc32(text.encode())}"'
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    return web.json_response(text=text, headers=headers)


def error(status, message="", **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return web.json_response({"message": message}, status=status, headers=headers)


def in_turn(*answers):
    """One for each call, and the last from then on."""
    left = list(answers)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


def source(forge=None, **more):
    api = {"token": TOKEN, "api_url": forge.url} if forge else {}
    return {"provider": "github", "secret": SECRET, **api, **more}


async def deliver(runtime, *deliveries, name="work"):
    """As the stream's consumer does; gives the outcomes."""
    events = []
    for delivery in deliveries:
        events += await translate_entry(
            runtime, Entry(f"{int(time.time() * 1000)}-0", raw_entry(name, delivery))
        )
    return await runtime.engine.submit(*events)


async def outcomes(runtime, **expected):
    found = [json.loads(entry.fields["outcome"]) async for entry in runtime.reader.entries(OUTCOMES)]
    return [each for each in found if expected.items() <= each.items()]


async def notice(runtime, kind, loop=LOOP):
    async def found():
        return [each for each in await runtime.reader.notices(loop) if each.kind == kind]

    return (await eventually(found))[-1]


@pytest.fixture
async def forge():
    async with Forge() as server:
        yield server
    if schemas.installed():
        calls = [call for call in server.calls if " /repos/" in call.route]
        faults = {fault for call in calls for fault in schemas.faults_of_call(call)}
        assert not faults, f"the stand-in departs from GitHub's schema: {sorted(faults)}"
