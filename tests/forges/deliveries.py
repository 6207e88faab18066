"""Deliveries for tests: the recorded ones, and small ones in GitHub's shape."""

import hmac
import json
from pathlib import Path

from loopwarden.forges.delivery import Delivery
from loopwarden.forges.providers import provider_of
from loopwarden.forges.translation import SourceContext

SECRET = "example-secret"
REPOSITORY = {"id": 1, "full_name": "acme/shop", "html_url": "https://github.example/acme/shop"}
SHOP = "github.example/acme/shop"


def recorded(name):
    lines = (Path(__file__).parent / "samples" / f"{name}.jsonl").read_bytes().splitlines()
    return [
        Delivery({key.lower(): value for key, value in each["headers"].items()}, each["body"].encode())
        for each in map(json.loads, lines)
    ]


def signed(kind, body, secret=SECRET):
    """A GitHub delivery; `body` is bytes, or the fields besides the repository."""
    content = body if isinstance(body, bytes) else json.dumps({"repository": REPOSITORY, **body}).encode()
    signature = hmac.digest(secret.encode(), content, "sha256").hex()
    return Delivery({"x-github-event": kind, "x-hub-signature-256": f"sha256={signature}"}, content)


def user(login):
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


def pull(sha, number=7, author="fixer[bot]", **fields):
    head, base = {"ref": "fix", "sha": sha, "repo": REPOSITORY}, {"ref": "main", "repo": REPOSITORY}
    return {"number": number, "user": user(author), "head": head, "base": base, "state": "open", **fields}


def pushed(sha, action="synchronize", **fields):
    return signed("pull_request", {"action": action, "pull_request": pull(sha), **fields})


def job(sha, number, conclusion="failure", name="test", **fields):
    status = "completed" if conclusion else "in_progress"
    return {"id": number, "name": name, "head_sha": sha, "status": status, "conclusion": conclusion, **fields}


def ended(sha, number, conclusion="failure", **fields):
    return signed("workflow_job", {"workflow_job": job(sha, number, conclusion, **fields)})


def comment(login, body, number=1, action="created"):
    said = {"id": number, "user": user(login), "body": body}
    return signed(
        "issue_comment", {"action": action, "issue": {"number": 7, "pull_request": {}}, "comment": said}
    )


def translated(provider, delivery, **context):
    return provider_of(provider).translate(delivery, SourceContext(**context))


def raw_entry(name, delivery):
    """What someone's own relay adds to the stream."""
    return {"source": name.encode(), "headers": json.dumps(delivery.headers).encode(), "body": delivery.body}
