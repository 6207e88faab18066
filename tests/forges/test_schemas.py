"""What loopwarden reads from GitHub and sends to it, against GitHub's published schemas.

The `forge` fixture also holds the stand-in's own answers to them, in every test that uses it.
"""

import copy
import json
from types import SimpleNamespace

import pytest
from msgspec import inspect

from loopwarden.forges import transport
from loopwarden.forges.delivery import decode_json
from loopwarden.forges.providers import github
from loopwarden.forges.providers.github_api import GitHubApi
from loopwarden.forges.providers.github_like import PullComment
from loopwarden.forges.transport import ForgeResponse
from loopwarden.model.names import ForgeName
from tests.forges import schemas
from tests.forges.deliveries import SHOP, comment, ended, pushed, signed, translated

WHERE = ForgeName(SHOP, 7)
JSON_TYPES = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.BoolType: "boolean",
    inspect.ListType: "array",
    inspect.DictType: "object",
    inspect.StructType: "object",
}
TEXTS = {"html_url": f"https://{SHOP}", "full_name": "acme/shop", "ref": "refs/heads/fix"}
NOT_ON_GITHUB = {
    # All payloads share this field, though a push has no action. Only Gitea sends the others.
    ("PushPayload", "action"),
    ("PullReview", "comments_count"),
    ("CommitStatus", "status"),
    ("StatusPayload", "status"),
    ("_Changes", "added_labels"),
    ("_Changes", "removed_labels"),
}


class Reading:
    """Makes from a schema the JSON that one of our types reads, and notes where it may be null."""

    def __init__(self, kind, schema):
        self.nullable, self.described, self.undescribed = [], set(), set()
        self.example = self._example(inspect.type_info(kind), schema, ())

    def with_each_null(self):
        for *path, last in self.nullable:
            inner = whole = copy.deepcopy(self.example)
            for step in path:
                inner = inner[step]
            inner[last] = None
            yield json.dumps(whole).encode()

    def _example(self, kind, schema, path):
        if schema.nullable and path:
            self.nullable.append(path)
        if isinstance(kind, inspect.UnionType):
            kind = next(each for each in kind.types if not isinstance(each, inspect.NoneType))
        if (wanted := JSON_TYPES.get(type(kind))) and schema.types:
            given = {"integer" if each == "number" else each for each in schema.types}
            assert given == {wanted}, f"{path} is {given}, and is read as {wanted}"
        if isinstance(kind, inspect.ListType):
            return [self._example(kind.item_type, schema.items, (*path, 0))]
        if isinstance(kind, inspect.StructType):
            return self._object(kind, schema, path)
        if wanted == "string":
            return schema.values[0] if schema.values else TEXTS.get(path[-1], "text")
        return {"integer": 7, "boolean": False}.get(wanted, {})

    def _object(self, kind, schema, path):
        fields = {}
        for field in kind.fields:
            name, described = field.encode_name, schema.field(field.encode_name)
            (self.described if described else self.undescribed).add((kind.cls.__name__, name))
            if described:
                fields[name] = self._example(field.type, described, (*path, name))
        return fields


def webhook_readings(kind):
    return [Reading(github._PAYLOADS[kind], schema) for schema in schemas.webhooks(kind).values()]


@pytest.fixture
async def api_readings(monkeypatch):
    """Makes every call of the client to a GitHub that has only the schema to answer from."""
    readings, asked = [], []
    api, read_page = GitHubApi("https://api.github.example", "token"), transport.Transport._page

    async def page(self, url, kind):
        asked.append(kind)
        return await read_page(self, url, kind)

    async def request(_, method, url, _headers, content=None, **_options):
        route = f"{method} {url.raw_path}"
        call = SimpleNamespace(
            route=route, query=url.query, body=content and json.loads(content), answer=None
        )
        assert schemas.faults_of_call(call) == []
        kind = asked.pop() if asked else PullComment if route.endswith("/comments") else None
        if kind is None:
            return ForgeResponse(200, b"", None, None, {})
        readings.append((kind, reading := Reading(kind, schemas.operation(route).answer)))
        answer = json.dumps(reading.example).replace('"status": "text"', '"status": "completed"')
        return ForgeResponse(200, answer.encode(), None, None, {})

    monkeypatch.setattr(transport.Transport, "_page", page)
    monkeypatch.setattr(transport.Transport, "_request", request)
    monkeypatch.setattr("loopwarden.forges.providers.github_api._MOST_LISTED_COMMITS", 1)
    for call in (
        api.login,
        lambda: api.repository("acme/shop"),
        lambda: api.pulls(SHOP, 0),
        lambda: api.revisions(WHERE),
        lambda: api.pusher(WHERE, "a1"),
        lambda: api.tip(SHOP, "main"),
        lambda: api.checks(WHERE, "a1"),
        lambda: api.log(SHOP, "5"),
        lambda: api.test_report(SHOP, "5"),
        lambda: api.commit_diff(SHOP, "a1"),
        lambda: api.range_diff(SHOP, "a1", ["a2"]),
        lambda: api.rerun(SHOP, "5"),
        lambda: api.may_write(SHOP, "ada"),
        lambda: api.comments(WHERE),
        lambda: api.post_comment(WHERE, "text"),
        lambda: api.edit_comment(WHERE, 1, "text"),
        lambda: api.set_status(WHERE, "a1", "failure", "text"),
        lambda: api.set_label(WHERE, "stopped", present=True),
        lambda: api.set_label(WHERE, "stopped", present=False),
    ):
        await call()
    await api.remarks(await api.pull(WHERE))
    return readings


@pytest.mark.parametrize("kind", github._PAYLOADS)
def test_a_null_stops_no_delivery(kind):
    readings = webhook_readings(kind)
    assert readings
    for reading in readings:
        for body in (json.dumps(reading.example).encode(), *reading.with_each_null()):
            assert translated("github", signed(kind, body))


async def test_a_null_stops_no_answer(api_readings):
    assert any(reading.nullable for _, reading in api_readings)
    for kind, reading in api_readings:
        for body in reading.with_each_null():
            decode_json(body, kind)


async def test_every_field_that_is_read_exists_on_github(api_readings):
    readings = [reading for _, reading in api_readings]
    readings += [reading for kind in github._PAYLOADS for reading in webhook_readings(kind)]
    described = set().union(*(each.described for each in readings))
    assert set().union(*(each.undescribed for each in readings)) - described == NOT_ON_GITHUB


@pytest.mark.parametrize(
    "delivery",
    [pushed("a1"), pushed("a1", "opened"), ended("a1", 5), ended("a1", 5, None), comment("ada", "Hi")],
)
def test_the_stand_ins_deliveries_fit_the_schema(delivery):
    assert schemas.faults_of_delivery(delivery) == []


@pytest.mark.parametrize(
    ("route", "query", "answer", "fault"),
    [
        ("GET /repos/acme/shop/pulls/7/checks", {}, None, "GitHub has no"),
        ("GET /repos/acme/shop/pulls", {"limit": "50"}, None, "no parameter limit"),
        ("GET /repos/acme/shop/pulls", {"state": "opened"}, None, "never 'opened'"),
        ("GET /repos/acme/shop/pulls/7", {}, {"head": {"commit": "a1"}}, "head.commit does not exist"),
        ("GET /repos/acme/shop/pulls/7", {}, {"number": "7"}, "is integer"),
        ("GET /repos/acme/shop/pulls/7", {}, {"number": None}, "never null"),
    ],
)
def test_a_mistake_in_a_stand_in_is_found(route, query, answer, fault):
    (found,) = schemas.faults_of_call(SimpleNamespace(route=route, query=query, body=None, answer=answer))
    assert fault in found
