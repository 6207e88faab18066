"""GitHub's published descriptions of its API and webhooks, which `.ci/install-schemas` installs."""

import json
import os
import re
from functools import cache
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / ".tools" / "schemas"
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}


def installed():
    return (FOLDER / "installed").exists()


@cache
def _description(package):
    if not installed():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run .ci/install-schemas")
    return json.loads((FOLDER / f"{package}.json").read_bytes())


def _resolved(node, package):
    while "$ref" in node:
        *_, section, name = node["$ref"].split("/")
        node = _description(package)["components"][section][name]
    return node


class Schema:
    """All that may stand in one place. The alternatives of `oneOf`, `anyOf` and `allOf` are merged."""

    def __init__(self, package, *nodes):
        self._package, self._nodes, self.nullable = package, [], False
        waiting = list(nodes)
        while waiting:
            self.nullable |= waiting[-1].get("nullable", False)
            node = _resolved(waiting.pop(), package)
            self.nullable |= node.get("nullable", False)
            self._nodes.append(node)
            waiting += [each for key in ("oneOf", "anyOf", "allOf") for each in node.get(key, ())]
        declared = [node["type"] for node in self._nodes if "type" in node]
        self.types = {name for each in declared for name in (each if isinstance(each, list) else [each])}
        self.nullable |= "null" in self.types
        self.types -= {"null"}
        self.values = [each for node in self._nodes for each in node.get("enum", ()) if each is not None]

    def field(self, name):
        """Gives None for a field that GitHub does not describe."""
        nodes = [node["properties"][name] for node in self._nodes if name in node.get("properties", ())]
        extra = [each for node in self._nodes if isinstance(each := node.get("additionalProperties"), dict)]
        return Schema(self._package, *(nodes or extra)) if nodes or extra else None

    @property
    def items(self):
        return Schema(self._package, *(node["items"] for node in self._nodes if "items" in node))

    def faults(self, value, place="$"):
        """Lists where a value departs from the schema. It may leave fields out, but not invent one."""
        if value is None:
            return [] if self.nullable else [f"{place} is never null"]
        kind = _TYPES[type(value)]
        if self.types and kind not in self.types and not (kind == "integer" and "number" in self.types):
            return [f"{place} is {' or '.join(self.types)}, not {kind}"]
        if isinstance(value, list):
            return [fault for each in value for fault in self.items.faults(each, f"{place}[]")]
        if isinstance(value, dict):
            faults = []
            for name, each in value.items():
                field = self.field(name)
                faults += (
                    field.faults(each, f"{place}.{name}") if field else [f"{place}.{name} does not exist"]
                )
            return faults
        return [f"{place} is never {value!r}"] if self.values and value not in self.values else []


class Operation:
    """One route of the REST API."""

    def __init__(self, node):
        parameters = [_resolved(each, "openapi") for each in node.get("parameters", ())]
        self._query = {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}
        self._body = _json_in(node.get("requestBody", {}))
        successes = [each for status, each in node["responses"].items() if status.startswith("2")]
        self.answer = next(filter(None, map(_json_in, successes)), None)

    def faults(self, query, body):
        faults = [f"there is no parameter {name}" for name in query if name not in self._query]
        for name in query.keys() & self._query.keys():
            if (values := Schema("openapi", self._query[name]).values) and query[name] not in values:
                faults.append(f"{name} is never {query[name]!r}")
        if body is not None:
            faults += self._body.faults(body, "body") if self._body else ["it takes no body"]
        return faults


def _json_in(message, package="openapi"):
    content = _resolved(message, package).get("content", {}).get("application/json", {})
    return Schema(package, content["schema"]) if "schema" in content else None


@cache
def _routes():
    paths = _description("openapi")["paths"]
    # `/issues/comments/{id}` must be tried before `/issues/{number}/{anything}`.
    ordered = sorted(paths, key=lambda path: path.count("{"))
    return [(_pattern_of(path), paths[path]) for path in ordered]


def _pattern_of(path):
    """A full git reference, such as `heads/main`, holds slashes."""
    path = re.sub(r"(?<=/git/)([\w-]+)/\{ref\}$", r"\1/.+", path)
    return re.compile(re.sub(r"\{[\w-]+\}", "[^/]+", path))


def operation(route):
    """Gives None if GitHub has no such route as `GET /repos/acme/shop`."""
    method, path = route.lower().split()[0], route.split()[1]
    found = (
        methods[method] for pattern, methods in _routes() if method in methods and pattern.fullmatch(path)
    )
    return next(map(Operation, found), None)


def webhooks(kind):
    """Gives the schema of each action of a kind of delivery, by its name."""
    posts = {name: each["post"] for name, each in _description("openapi-webhooks")["webhooks"].items()}
    return {
        name: _json_in(post["requestBody"], "openapi-webhooks")
        for name, post in posts.items()
        if post["x-github"]["subcategory"] == kind
    }


def faults_of_call(call):
    """Checks a request that a stand-in got, and the JSON that it answered."""
    if (found := operation(call.route)) is None:
        return [f"GitHub has no {call.route}"]
    faults = found.faults(call.query, call.body)
    if call.answer and found.answer:
        faults += found.answer.faults(call.answer)
    return [f"{call.route}: {fault}" for fault in faults]


def faults_of_delivery(delivery):
    """Checks a delivery against the action that it names. One that names none may fit any action."""
    kind, body = delivery.headers["x-github-event"], json.loads(delivery.body)
    return min(
        ([f"{kind}: {fault}" for fault in each.faults(body)] for each in webhooks(kind).values()), key=len
    )
