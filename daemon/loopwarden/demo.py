"""The demo's stories, and the throwaway daemon that they act on. Every notice shown is that daemon's own."""

import hmac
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
from loopwarden.responses import NoticeJson

_WAIT_SECONDS = 60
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
    def __init__(self, folder: Path, show: Callable[[NoticeJson], None]) -> None:
        self.project = folder / "shop"
        self.secret = secrets.token_hex(16)
        self.client = Client(folder / "state", autostart=False)
        self._folder = folder
        self._show = show
        self._shown = 0
        self._settings: dict[str, Any] = {
            "state_dir": str(self.client.state_dir),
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
        """Copy the project to a folder that the file watcher does not watch."""
        return Path(shutil.copytree(self.project, self._folder / name))

    @contextmanager
    def until_judged(self) -> Iterator[None]:
        """After the block, wait until the daemon has judged what it did."""
        before = self._count_outcomes()
        yield
        self.wait_for(lambda: self._count_outcomes() > before)

    def notices(self) -> list[NoticeJson]:
        """Return all notices so far, and show those that are new."""
        notices = list(self.client.notices())
        for notice in notices[self._shown :]:
            self._show(notice)
        self._shown = len(notices)
        return notices

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while not condition():
            if self._daemon.poll() is not None or time.monotonic() > deadline:
                log = (self._folder / "daemon.log").read_text(errors="replace")
                raise Unreachable(f"the demo's daemon does not answer; it logged:\n{log}")
            time.sleep(0.05)

    def close(self) -> None:
        self._daemon.terminate()
        self._daemon.wait()

    def _count_outcomes(self) -> int:
        return len(list(self.client.outcomes()))

    def _write_settings(self) -> None:
        (self._folder / "config.toml").write_text(tomlkit.dumps(self._settings), encoding="utf-8")

    def _start(self) -> subprocess.Popen[bytes]:
        self._write_settings()
        # The user's own variables could point the demo at their Redis or their sinks.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("LOOP")}
        command = [*locations.program(), "serve", "--config", str(self._folder / "config.toml")]
        with (self._folder / "daemon.log").open("wb") as log:
            return subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )


@contextmanager
def demo_project(show: Callable[[NoticeJson], None]) -> Iterator[DemoProject]:
    with tempfile.TemporaryDirectory(prefix="loopwarden-") as folder:
        demo = DemoProject(Path(folder), show)
        try:
            demo.wait_for(demo.client.running)
            demo.wait_for(lambda: all(watch["ready"] for watch in demo.client.watches()))
            yield demo
        finally:
            demo.close()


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


def faked_pass(demo: DemoProject, narrate: Narrate) -> None:
    """An agent skips the failing test and says that all tests pass. Its hooks tell of each step."""
    project = demo.another_project("till")

    def hook(event: str, **fields: object) -> Json:
        payload = {"hook_event_name": event, "session_id": "demo", "cwd": str(project), **fields}
        return demo.client.hook("claude-code", payload)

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
    demo.notices()
    narrate('the agent: "Done, all tests pass."')
    reply = hook("Stop", last_assistant_message="Done, all tests pass.")
    demo.notices()
    narrate("The agent is sent back to work." if reply.get("decision") == "block" else "The agent finishes.")
    narrate(f"The person reads: {reply.get('systemMessage', 'nothing')}\n")


def looping_agent(demo: DemoProject, narrate: Narrate) -> None:
    """An agent reworks one line again and again. The file watcher sees its saves."""
    for guess in _GUESSES:
        narrate(f"cart.py: return {guess}")
        with demo.until_judged():
            (demo.project / "cart.py").write_text(CART.format(guess))
        demo.notices()


def red_pull_request(demo: DemoProject, narrate: Narrate) -> None:
    """A bot pushes a fix that fixes nothing. Signed GitHub webhooks tell of it."""
    output = subprocess.run(CHECK, cwd=demo.project, capture_output=True, text=True, check=False).stderr
    for number, action in enumerate(("opened", "synchronize"), start=1):
        sha = sha1(action.encode(), usedforsecurity=False).hexdigest()
        narrate(f"pull request 7: head {sha[:7]} is pushed, and its tests fail")
        pull = {"number": 7, "head": {"ref": "fix-cart", "sha": sha}, "base": {"ref": "main"}, "user": _BOT}
        _deliver(demo, "pull_request", {"action": action, "pull_request": pull})
        result = {"status": "completed", "conclusion": "failure", "output": {"text": output}}
        run = {"id": number, "name": "tests", "head_sha": sha, "app": {"slug": "some-ci"}, **result}
        _deliver(demo, "check_run", {"action": "completed", "check_run": run})
        demo.wait_for(lambda sha=sha: any(notice["sha"] == sha for notice in demo.notices()))  # type: ignore[misc]


def failing_schedule(demo: DemoProject, narrate: Narrate) -> None:
    """A scheduled check stays red. Here the night is one second long."""
    narrate("nightly: python -m unittest")
    demo.schedule("nightly", every="1s")
    wanted = ("schedule:nightly", "escalate")
    demo.wait_for(lambda: any((notice["loop"], notice["kind"]) == wanted for notice in demo.notices()))


STORIES = (faked_pass, looping_agent, red_pull_request, failing_schedule)


def _deliver(demo: DemoProject, event: str, payload: Json) -> None:
    body = json.dumps({**payload, "repository": _REPOSITORY, "sender": _BOT}).encode()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": str(uuid4()),
        "X-Hub-Signature-256": "sha256=" + hmac.new(demo.secret.encode(), body, "sha256").hexdigest(),
    }
    with demo.until_judged():
        demo.client.deliver_webhook("demo", headers, body)
