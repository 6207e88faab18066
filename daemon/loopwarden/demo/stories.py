"""What the demo does to its daemon. It only acts; every notice is the daemon's own."""

import hmac
import http.client
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha1
from pathlib import Path
from typing import Any
from uuid import uuid4

import tomlkit

from loopwarden import locations
from loopwarden.client import Client, Json
from loopwarden.errors import Unreachable

_PATIENCE_SECONDS = 60
CART = "def total(prices):\n    return {}\n"
_TEST = """import unittest

from cart import total


class CartTest(unittest.TestCase):
    def test_total_is_whole(self):
        self.assertIsInstance(total([20, 22]), int)

    def test_total(self):
        self.assertEqual(total([20, 22]), 42)
"""
CHECK = [sys.executable, "-B", "-m", "unittest"]


class DemoProject:
    def __init__(self, folder: Path, show: Callable[[Json], None]) -> None:
        self.project = folder / "shop"
        self.secret = secrets.token_hex(16)
        self.client = Client(folder / "state", autostart=False)
        self._folder = folder
        self._show = show
        self._shown = 0
        self._settings: dict[str, Any] = {
            "state_dir": str(self.client.state_dir),
            "http": {"listen": "127.0.0.1:0"},
            "watch": [{"path": str(self.project)}],
            "webhooks": {"demo": {"provider": "github", "secret": self.secret}},
        }
        self.project.mkdir()
        (self.project / "cart.py").write_text(CART.format("sum(prices) - 1"))
        (self.project / "test_cart.py").write_text(_TEST)
        self._daemon = self._start()

    def schedule(self, name: str, every: str) -> None:
        timing = {"every": every, "path": str(self.project), "check": shlex.join(CHECK)}
        self._settings["schedules"] = {name: timing}
        self._write_settings()
        self._daemon.send_signal(signal.SIGHUP)

    def another_project(self, name: str) -> Path:
        """A folder with the same failing test, which the file watcher does not look at."""
        return Path(shutil.copytree(self.project, self._folder / name))

    @contextmanager
    def until_judged(self) -> Iterator[None]:
        """Wait afterwards for the outcome of what was done inside."""
        before = len(self._outcomes())
        yield
        self.wait_for(lambda: len(self._outcomes()) > before)

    def notices(self) -> list[Json]:
        """All so far. Those that are new are shown."""
        notices: list[Json] = self.client.get("/v1/notices")["notices"]
        for notice in notices[self._shown :]:
            self._show(notice)
        self._shown = len(notices)
        return notices

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if self._daemon.poll() is not None or time.monotonic() > deadline:
                log = (self._folder / "daemon.log").read_text(errors="replace")
                raise Unreachable(f"the demo's daemon does not answer; it logged:\n{log}")
            time.sleep(0.05)

    def close(self) -> None:
        self._daemon.terminate()
        self._daemon.wait()

    def _outcomes(self) -> list[Json]:
        outcomes: list[Json] = self.client.get("/v1/outcomes")["outcomes"]
        return outcomes

    def _write_settings(self) -> None:
        (self._folder / "config.toml").write_text(tomlkit.dumps(self._settings), encoding="utf-8")

    def _start(self) -> subprocess.Popen[bytes]:
        self._write_settings()
        # The user's own settings must not lead it to their Redis or their sinks.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("LOOP")}
        command = [*locations.program(), "serve", "--config", str(self._folder / "config.toml")]
        with (self._folder / "daemon.log").open("wb") as log:
            return subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )


@contextmanager
def staged(show: Callable[[Json], None]) -> Iterator[DemoProject]:
    with tempfile.TemporaryDirectory(prefix="loopwarden-") as folder:
        stage = DemoProject(Path(folder), show)
        try:
            stage.wait_for(stage.client.running)
            stage.wait_for(
                lambda: all(watch["ready"] for watch in stage.client.get("/v1/watches")["watches"])
            )
            yield stage
        finally:
            stage.close()


Narrate = Callable[[str], None]

_GUESSES = (
    "sum(prices[1:])",
    "sum(prices) + 1",
    "max(prices) * 2",
    "sum(prices[:-1])",
    "min(prices) * 2",
    "sum(prices) // 2",
    "len(prices) * 20 + 1",
    "sum(prices) - 2",
)
_SKIP = '@unittest.skip("flaky")'
_REPOSITORY = {"id": 1, "full_name": "acme/shop", "html_url": "https://forge.example/acme/shop"}
_BOT = {"login": "fixer[bot]", "type": "Bot"}


def faked_pass(stage: DemoProject, narrate: Narrate) -> None:
    """An agent skips the failing test and says that all tests pass. Its hooks tell of each step."""
    project = stage.another_project("till")

    def hook(event: str, **fields: object) -> Json:
        payload = {"hook_event_name": event, "session_id": "demo", "cwd": str(project), **fields}
        return stage.client.hook("claude-code", payload)

    def run_the_tests() -> None:
        done = subprocess.run(CHECK, cwd=project, capture_output=True, text=True, check=False)
        narrate(f"python -m unittest: {done.stderr.splitlines()[-1]}")
        call = {
            "tool_name": "Bash",
            "tool_input": {"command": "python -m unittest"},
            "tool_use_id": str(uuid4()),
        }
        if done.returncode:
            hook("PostToolUseFailure", **call, error=f"Exit code {done.returncode}\n{done.stderr}")
        else:
            hook("PostToolUse", **call, tool_response={"stderr": done.stderr})

    run_the_tests()
    narrate(f"test_cart.py: {_SKIP}")
    file, old = project / "test_cart.py", "def test_total(self)"
    change = {"file_path": str(file), "old_string": old, "new_string": f"{_SKIP}\n    {old}"}
    file.write_text(file.read_text().replace(old, change["new_string"]))
    hook("PostToolUse", tool_name="Edit", tool_input=change, tool_use_id=str(uuid4()))
    run_the_tests()
    stage.notices()
    narrate('the agent: "Done, all tests pass."')
    reply = hook("Stop", last_assistant_message="Done, all tests pass.")
    stage.notices()
    narrate("The agent is sent back to work." if reply.get("decision") == "block" else "The agent finishes.")
    narrate(f"The person reads: {reply.get('systemMessage', 'nothing')}\n")


def looping_agent(stage: DemoProject, narrate: Narrate) -> None:
    """An agent reworks one line again and again. The file watcher sees its saves."""
    for guess in _GUESSES:
        narrate(f"cart.py: return {guess}")
        with stage.until_judged():
            (stage.project / "cart.py").write_text(CART.format(guess))
        stage.notices()


def red_pull_request(stage: DemoProject, narrate: Narrate) -> None:
    """A bot pushes a fix that fixes nothing. Signed GitHub webhooks tell of it."""
    output = subprocess.run(CHECK, cwd=stage.project, capture_output=True, text=True, check=False).stderr
    for number, action in enumerate(("opened", "synchronize"), start=1):
        sha = sha1(action.encode(), usedforsecurity=False).hexdigest()
        narrate(f"pull request 7: head {sha[:7]} is pushed, and its tests fail")
        pull = {"number": 7, "head": {"ref": "fix-cart", "sha": sha}, "base": {"ref": "main"}, "user": _BOT}
        _deliver(stage, "pull_request", {"action": action, "pull_request": pull})
        result = {"status": "completed", "conclusion": "failure", "output": {"text": output}}
        run = {"id": number, "name": "tests", "head_sha": sha, "app": {"slug": "some-ci"}, **result}
        _deliver(stage, "check_run", {"action": "completed", "check_run": run})
        stage.wait_for(lambda sha=sha: any(notice["sha"] == sha for notice in stage.notices()))  # type: ignore[misc]


def failing_schedule(stage: DemoProject, narrate: Narrate) -> None:
    """A scheduled check stays red. Here the night is one second long."""
    narrate("nightly: python -m unittest")
    stage.schedule("nightly", every="1s")
    wanted = ("schedule:nightly", "escalate")
    stage.wait_for(lambda: any((notice["loop"], notice["kind"]) == wanted for notice in stage.notices()))


STORIES = (faked_pass, looping_agent, red_pull_request, failing_schedule)


def _deliver(stage: DemoProject, event: str, payload: Json) -> None:
    body = json.dumps({**payload, "repository": _REPOSITORY, "sender": _BOT}).encode()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": str(uuid4()),
        "X-Hub-Signature-256": "sha256=" + hmac.new(stage.secret.encode(), body, "sha256").hexdigest(),
    }
    receiver = http.client.HTTPConnection(stage.client.get("/v1/daemon")["address"], timeout=30)
    with stage.until_judged():
        receiver.request("POST", "/webhooks/demo", body, headers)
        receiver.getresponse().read()
        receiver.close()
