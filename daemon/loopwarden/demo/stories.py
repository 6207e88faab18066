"""What the demo does to its daemon. It only acts; every notice is the daemon's own."""

import hmac
import http.client
import json
import subprocess
from collections.abc import Callable
from hashlib import sha1
from uuid import uuid4

from loopwarden.client import Json
from loopwarden.demo.stage import CART, CHECK, Stage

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
_REPOSITORY = {"id": 1, "full_name": "acme/shop", "html_url": "https://forge.example/acme/shop"}
_BOT = {"login": "fixer[bot]", "type": "Bot"}


def looping_agent(stage: Stage, narrate: Narrate) -> None:
    """An agent reworks one line again and again. The file watcher sees its saves."""
    for guess in _GUESSES:
        narrate(f"cart.py: return {guess}")
        with stage.until_judged():
            (stage.project / "cart.py").write_text(CART.format(guess))
        stage.notices()


def red_pull_request(stage: Stage, narrate: Narrate) -> None:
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


def failing_schedule(stage: Stage, narrate: Narrate) -> None:
    """A scheduled check stays red. Here the night is one second long."""
    narrate("nightly: python -m unittest")
    stage.schedule("nightly", every="1s")
    wanted = ("schedule:nightly", "escalate")
    stage.wait_for(lambda: any((notice["loop"], notice["kind"]) == wanted for notice in stage.notices()))


STORIES = (looping_agent, red_pull_request, failing_schedule)


def _deliver(stage: Stage, event: str, payload: Json) -> None:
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
