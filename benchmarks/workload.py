"""Seeded events, as agents and CI give them. Each story is endless, and is about one loop or repository."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count
from pathlib import Path
from random import Random

Event = dict[str, object]

REDELIVERED = 0.1
_SAMPLES = Path(__file__).with_name("samples")
_COMMANDS = {"pytest": "pytest", "jest": "npx jest", "go-test": "go test ./...", "cargo-test": "cargo test"}
_RESULTS = {"a": 3, "a-again": 3, "a-plus-b": 1, "b-only": 1, "pass": 3}
_FILES = ("cart", "price", "tax", "stock", "orders")


@cache
def _output(tool: str, result: str) -> str:
    return (_SAMPLES / tool / f"{result}.txt").read_text()


def _test_run(rng: Random, tool: str) -> tuple[str, bool]:
    (result,) = rng.choices(list(_RESULTS), list(_RESULTS.values()))
    return _output(tool, result), result == "pass"


def _code(rng: Random, lines: int) -> str:
    return "".join(f"    total += item.{rng.choice(_FILES)} * {rng.randrange(10**4)}\n" for _ in range(lines))


def session(rng: Random, loop: str) -> Iterator[Event]:
    """An agent that reads, edits and tests. It gets stuck now and then, and is then told to start afresh."""
    tool = rng.choice(list(_COMMANDS))
    for number in count(1):
        path = f"src/{rng.choice(_FILES)}.py"
        yield {"type": "tool", "loop": loop, "name": "Read", "input": path, "output": _code(rng, 20)}
        for _ in range(rng.randint(1, 3)):
            yield {"type": "intent", "loop": loop, "path": path}
            yield {"type": "edit", "loop": loop, "path": path, "old": _code(rng, 3), "new": _code(rng, 4)}
        output, passed = _test_run(rng, tool)
        if number % 4:
            command = {"command": _COMMANDS[tool], "output": output, "exit_code": int(not passed)}
            yield {"type": "command", "loop": loop, **command}
        else:
            yield {"type": "check", "loop": loop, "result": "pass" if passed else "fail", "output": output}
        if number % 10 == 0:
            yield {"type": "resume", "loop": loop, "reason": "look at the rounding first"}


def saves(rng: Random, loop: str) -> Iterator[Event]:
    """Small events with no text to read: saves of files, and the bare result of a check."""
    while True:
        for _ in range(9):
            digest = f"{rng.getrandbits(128):032x}"
            yield {"type": "edit", "loop": loop, "path": f"src/{rng.choice(_FILES)}.py", "digest": digest}
        yield {"type": "check", "loop": loop, "result": "pass"}


def pull_requests(rng: Random, repository: str) -> Iterator[Event]:
    """A bot pushes until CI is green and its work is merged, or until it has been given up on."""
    tool = rng.choice(list(_COMMANDS))
    for number in count(1):
        loop, passed = f"{repository}#{number}", False
        for _ in range(7):
            sha = f"{rng.getrandbits(160):040x}"
            branch = {"branch": f"fix-{number}", "base": "main"}
            yield {"type": "commit", "loop": loop, "sha": sha, "agent": True, **branch}
            output, passed = _test_run(rng, tool)
            result = "pass" if passed else "fail"
            yield {"type": "check", "loop": loop, "sha": sha, "result": result, "output": output}
            if passed:
                break
        yield {"type": "close", "loop": loop, "merged": passed}


def realistic(rng: Random, loops: int, name: str = "shop") -> list[Iterator[Event]]:
    """One story in ten is a repository's."""
    return [
        pull_requests(rng, f"forge.example/acme/{name}-{number}")
        if number % 10 == 9
        else session(rng, f"{name}-{number}")
        for number in range(loops)
    ]


def small(rng: Random, loops: int, name: str = "shop") -> list[Iterator[Event]]:
    return [saves(rng, f"{name}-{number}") for number in range(loops)]


def as_line(event: Event) -> bytes:
    return json.dumps(event).encode()


def interleaved(rng: Random, stories: list[Iterator[Event]], total: int, **fields: object) -> list[bytes]:
    """So many events, with ids and times. A tenth of them repeat a recent one."""
    began, lines = datetime.now(UTC), []
    while len(lines) < total:
        if lines and rng.random() < REDELIVERED:
            lines.append(lines[-rng.randint(1, min(len(lines), 1000))])
            continue
        time = (began + timedelta(milliseconds=len(lines))).isoformat()
        event = {**next(rng.choice(stories)), "id": f"{rng.getrandbits(80):020x}", "time": time, **fields}
        lines.append(as_line(event))
    return lines
