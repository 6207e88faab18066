"""Whatever a release offered to other programs is still offered.

Each `VERSION.txt` here lists one release's promises, one on each line. The first word is the kind of promise.
"""

import ast
import inspect
import json
import warnings
from functools import cache, reduce
from importlib import import_module
from pathlib import Path

import click
import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from loopwarden.cli import loop_detector, main
from loopwarden.settings import Settings
from loopwarden.web.routes import ROUTES

RELEASES = sorted(Path(__file__).parent.glob("*.txt"))
PROGRAMS = {"loopwarden": main.program, "loop-detector": loop_detector.program}
# The rules' own state is stored data that a migration may reshape, so the lists leave these arguments out.
UNPROMISED = {"episode", "activity", "course", "forge", "facts"}

FAILURE = "FAILED test_cart.py::test_total - assert 41 == 42\n1 failed, 2 passed in 0.02s\n"
PULL = {"loop": "forge.test/acme/shop#3", "sha": "c" * 40}
EVENTS = [
    {"type": "commit", **PULL, "branch": "fix-cart", "base": "main", "agent": True},
    {"type": "check", **PULL, "name": "tests", "result": "fail", "output": FAILURE},
    *[{"type": "edit", "loop": "shop", "path": "cart.py"}] * 8,
    {"type": "open", "loop": "job", "goal": "The total is right", "check": "pytest", "max": 1},
    {"type": "edit", "loop": "job", "path": "cart.py", "old": "total = 40", "new": "total = 41"},
    {"type": "check", "loop": "job", "name": "tests", "result": "fail", "output": FAILURE},
]
"""They lead to a stop, an escalation and a failing pull request, which fill every part of an answer."""


def promises(release, kind):
    lines = [line.partition(" ") for line in release.read_text().splitlines()]
    return [rest for first, _, rest in lines if first == kind]


def command_at(program, *names):
    found = PROGRAMS[program]
    for name in names:
        found = found.get_command(click.Context(found), name) if isinstance(found, click.Group) else None
    return found


def has_flag(*words):
    command = command_at(*words[:-1])
    return command and any(words[-1] in (*each.opts, *each.secondary_opts) for each in command.params)


@cache
def settings_schema():
    return Settings.model_json_schema()


def alternatives(schema):
    if reference := schema.get("$ref"):
        schema = settings_schema()["$defs"][reference.removeprefix("#/$defs/")]
    choices = schema.get("anyOf", []) + schema.get("oneOf", [])
    return [schema, *(each for choice in choices for each in alternatives(choice))]


def has_setting(name):
    """A `*` stands for any item of a list, or any name in a table."""
    schemas = [settings_schema()]
    for key in name.split("."):
        options = [each for schema in schemas for each in alternatives(schema)]
        if key == "*":
            below = [each.get("items") or each.get("additionalProperties") for each in options]
        else:
            below = [each.get("properties", {}).get(key) for each in options]
        schemas = [each for each in below if isinstance(each, dict)]
    return bool(schemas)


def module_named(name):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return import_module(name)


def object_at(path):
    module, _, names = path.partition(":")
    return reduce(getattr, names.split("."), module_named(f"loopwarden.{module}"))


def has_name(path):
    owner, _, last = path.rpartition(".")
    if ":" in owner and last in getattr(object_at(owner), "__dataclass_fields__", ()):
        return True
    object_at(path)
    return True


def parameters(path):
    return [
        each for each in inspect.signature(object_at(path)).parameters.values() if each.name not in UNPROMISED
    ]


def is_at_position(path, name, place):
    found = parameters(path)[int(place)]
    return found.name == name and found.kind in (found.POSITIONAL_ONLY, found.POSITIONAL_OR_KEYWORD)


def requires_no_more_than(path, *names):
    named = (each for each in parameters(path) if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return all(each.name in names for each in named if each.default is each.empty)


CHECKS = {
    "command": command_at,
    "flag": has_flag,
    "setting": has_setting,
    "module": module_named,
    "name": has_name,
    "argument": lambda path, name: name in [each.name for each in parameters(path)],
    "position": is_at_position,
    "requires": requires_no_more_than,
    "value": lambda path, *literal: object_at(path).value == ast.literal_eval(" ".join(literal)),
}


def holds(kind, promise):
    try:
        return bool(CHECKS[kind](*promise.split()))
    except (ImportError, AttributeError, IndexError):
        return False


def has_key(value, keys):
    if isinstance(value, list):
        return any(has_key(item, keys) for item in value)
    first, *rest = keys
    return isinstance(value, dict) and first in value and (not rest or has_key(value[first], rest))


@pytest.fixture(params=RELEASES, ids=lambda file: file.stem)
def release(request):
    return request.param


def test_every_kind_of_promise_is_checked(release):
    assert {line.split()[0] for line in release.read_text().splitlines()} == {*CHECKS, "route", "key"}


@pytest.mark.parametrize("kind", CHECKS)
def test_commands_settings_and_the_python_interface_are_still_there(release, kind):
    assert [each for each in promises(release, kind) if not holds(kind, each)] == []


@pytest.mark.parametrize(
    ("kind", "promise"),
    [
        ("command", "loopwarden card teleport"),
        ("flag", "loopwarden clean --everything"),
        ("setting", "watch.*.colour"),
        ("module", "loopwarden.nowhere"),
        ("name", "client:Client.teleport"),
        ("argument", "client:Client colour"),
        ("position", "client:Client autostart 0"),
        ("requires", "client:Client.emit self"),
        ("value", "model.notices:Kind.DONE 'finished'"),
    ],
)
def test_a_broken_promise_is_noticed(kind, promise):
    assert not holds(kind, promise)


async def test_every_route_is_still_served(release):
    app, missing = web.Application(), []
    for name in ROUTES:
        app.add_routes(import_module(f"loopwarden.web.routes.{name}").routes)
    for route in promises(release, "route"):
        request = make_mocked_request(*route.replace("{", "").replace("}", "").split())
        if (await app.router.resolve(request)).http_exception:
            missing.append(route)
    assert missing == []


def test_every_key_of_the_json_answers_is_still_there(release, serve):
    daemon = serve()
    daemon.client.emit(EVENTS)

    @cache
    def answer(command):
        printed = daemon.run(*command.split(), "--json", input=FAILURE, cwd=daemon.state_dir).stdout
        return [json.loads(line) for line in printed.splitlines()]

    keys = [each.split(": ") for each in promises(release, "key")]
    assert [(command, key) for command, key in keys if not has_key(answer(command), key.split("."))] == []
