"""What the demo does to its daemon. It only acts; every notice is the daemon's own."""

import hmac
import http.client
import json
import subprocess
from collections.abc import Callable
from hashlib import sha1
from uuid import uuid4

from loopwarden.client import Json
from loopwarden.demo.stage import CART, CHECK, DemoProject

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
