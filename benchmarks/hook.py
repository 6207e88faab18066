"""What a hook costs, as a multiple of Python's bare start (`python -IS -c pass`), measured in turn.

The shim alone (against a server that answers at once) may take 1.3 times that, and the round trip through a
daemon on SQLite twice. Exits 1 if a median is over its limit.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from loopwarden import locations
from loopwarden.agents.install import Shim
from loopwarden.client import Client

BARE = "python -IS -c pass"
SHIM_ALONE = "the shim alone"
SHIM_LIMIT, ROUND_TRIP_LIMIT = 1.3, 2.0
FAILURE = """Exit code 1
F
======================================================================
FAIL: test_total (test_cart.CartTest.test_total)
----------------------------------------------------------------------
AssertionError: 41 != 42

----------------------------------------------------------------------
Ran 1 test in 0.001s

FAILED (failures=1)"""


def payloads(shop: Path, number: int) -> Iterator[tuple[str, dict[str, object]]]:
    """One round of a healthy Claude Code session: the test fails, the file is edited, the test passes."""
    session = {"session_id": "benchmark", "cwd": str(shop)}
    change = {"file_path": str(shop / "cart.py"), "old_string": f"{number}", "new_string": f"{number + 1}"}
    edit = {**session, "tool_name": "Edit", "tool_input": change, "tool_use_id": f"edit-{number}"}
    test = {**session, "tool_name": "Bash", "tool_input": {"command": "python -m unittest"}}
    red, green = test | {"tool_use_id": f"red-{number}"}, test | {"tool_use_id": f"green-{number}"}
    yield "before a command", red | {"hook_event_name": "PreToolUse"}
    yield "after a failing test", red | {"hook_event_name": "PostToolUseFailure", "error": FAILURE}
    yield "before an edit", edit | {"hook_event_name": "PreToolUse"}
    (shop / "cart.py").write_text(f"total = {number + 1}\n")
    yield "after an edit", edit | {"hook_event_name": "PostToolUse"}
    passed = {"stdout": "Ran 1 test in 0.001s\n\nOK"}
    yield "after a passing test", green | {"hook_event_name": "PostToolUse", "tool_response": passed}
    # Around a script, every tracked file is looked at, up to the default of --files.
    script = test | {"tool_input": {"command": f"python tool{number}.py"}, "tool_use_id": f"script-{number}"}
    yield "before a script", script | {"hook_event_name": "PreToolUse"}
    yield "after a script", script | {"hook_event_name": "PostToolUse", "tool_response": {"stdout": "ready"}}


def seconds(command: list[str], payload: object) -> float:
    data = json.dumps(payload).encode()
    began = time.perf_counter()
    subprocess.run(command, input=data, stdout=subprocess.PIPE, env={}, check=True)
    return time.perf_counter() - began


def answer_at_once(path: Path) -> None:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()

    def serve() -> None:
        while True:
            with listener.accept()[0] as link:
                link.recv(1 << 20)
                link.sendall(b"HTTP/1.0 200 OK\r\n\r\n")

    threading.Thread(target=serve, daemon=True).start()


@contextmanager
def daemon(folder: Path) -> Iterator[Client]:
    (folder / "config.toml").touch()
    os.environ.update(
        LOOPWARDEN_STATE_DIR=str(folder / "state"), LOOPWARDEN_CONFIG=str(folder / "config.toml")
    )
    client = Client(autostart=False)
    with subprocess.Popen(
        [*locations.program(), "serve"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as run:
        try:
            while not client.running():
                if run.poll() is not None:
                    sys.exit("the daemon did not start")
                time.sleep(0.05)
            yield client
        finally:
            run.terminate()


def measure(folder: Path, rounds: int, files: int) -> dict[str, list[float]]:
    shop = folder / "shop"
    subprocess.run(["git", "init", "-q", str(shop)], check=True)
    for number in range(files):
        (shop / f"module{number}.py").touch()
    subprocess.run(["git", "add", "."], cwd=shop, check=True)
    answer_at_once(folder / "stub.sock")
    alone = Shim("claude-code", "user", str(folder / "stub.sock"), {}).command()
    times: dict[str, list[float]] = {}
    with daemon(folder) as client:
        whole = Shim.here("claude-code", "user").command()
        for number in range(rounds):
            for name, payload in payloads(shop, number):
                commands = {BARE: [sys.executable, "-IS", "-c", "pass"], SHIM_ALONE: alone, name: whole}
                for label, command in commands.items():
                    times.setdefault(label, []).append(seconds(command, payload))
        # A hook that fails open is fast too.
        counted = sum(each["status"] == "counted" for each in client.lines("/v1/outcomes", format="jsonl"))
    if counted < 7 * rounds:
        sys.exit(f"only {counted} of {7 * rounds} calls were counted")
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--files", type=int, default=300, help="how many files the repository tracks")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        times = measure(Path(folder), asked.rounds, asked.files)
    bare, within = median(times.pop(BARE)), True
    print(f"{BARE:24}{bare * 1000:6.1f} ms")
    for name, taken in times.items():
        ratio, limit = median(taken) / bare, SHIM_LIMIT if name == SHIM_ALONE else ROUND_TRIP_LIMIT
        within &= ratio <= limit
        print(f"{name:24}{median(taken) * 1000:6.1f} ms  {ratio:.2f} x (limit {limit})")
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
