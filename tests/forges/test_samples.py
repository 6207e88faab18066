"""Every recorded delivery gives the facts that its index lists, or is ignored for a known reason."""

import json
import re

import pytest

from loopwarden.forges.delivery import Delivery
from loopwarden.forges.providers import provider_of
from loopwarden.forges.translation import Lookup
from loopwarden.model.events import Check, Close, Review
from loopwarden.model.names import forge_name
from loopwarden.model.outcomes import Dismissal
from tests.forges.deliveries import translated

RESULTS = {"success": "pass", "failure": "fail", "failed": "fail"}
UNFINISHED = (None, "pending", "created", "running")
REVIEWS = {"approved": "approved", "pull_request_review_approved": "approved"}
UNUSED_EVENTS = {
    "ping",
    "create",
    "delete",
    "issues",
    "merge_group",
    "pull_request_review_thread",
    "Deployment Hook",
}
UNUSED_ACTIONS = {"requested_action", "rerequested", "review_requested", "dismissed", "edited", "deleted"}


def may_be_ignored(row):
    return (
        row["event"] in UNUSED_EVENTS
        or row["action"] in UNUSED_ACTIONS
        or row["event"] == "check_suite"
        or not (row["pr_number"] or row["head_sha"])
        or row.get("review_state") == "commented"
    )


def expected_result(row):
    if row.get("conclusion") == "action_required":
        return "pending"
    if re.search("no verdict|not a red verdict", row.get("note") or ""):
        return "cancelled"
    return "pending" if row["conclusion"] in UNFINISHED else RESULTS.get(row["conclusion"], "cancelled")


def check_facts(row, found):
    event = [each for each in found if not isinstance(each, Lookup)][-1]
    if isinstance(event, Dismissal):
        assert event.status in ("ignored", "echo")
        assert event.reason
        assert may_be_ignored(row)
        return
    where = forge_name(event.loop)
    if f"/pr-{row['pr_number']}-" in (where.branch or ""):  # A merge queue's commit is no head.
        where = where._replace(number=row["pr_number"])
    assert (where.repository.partition("/")[2], where.number) == (row["repo"], row["pr_number"])
    # The actor of a commit is who pushed it, and not who labelled or reopened its pull request.
    assert event.actor == row["sender"] or (event.type, event.actor) == ("commit", "")
    assert getattr(event, "sha", row["head_sha"]) == row["head_sha"]
    if isinstance(event, Check):
        assert event.result == expected_result(row)
        # Gitea's status for a job is given the job's own name.
        assert row["check_name"] in (None, event.name, f"CI / {event.name} (pull_request)")
    if isinstance(event, Close) and "merged" in row:
        assert event.merged == row["merged"]
    if isinstance(event, Review):
        assert event.result == REVIEWS.get(row["review_state"], "changes_requested")


@pytest.mark.parametrize(("provider", "count"), [("github", 100), ("gitlab", 171), ("gitea", 137)])
def test_every_sample_gives_its_facts_or_a_reason(shared, provider, count):
    folder = shared / "data" / "webhooks"
    rows = map(json.loads, (folder / "index.jsonl").read_text().splitlines())
    rows = [row for row in rows if row["provider"] == provider]
    files = {name: (folder / name).read_bytes() for name in {row["file"] for row in rows}}
    assert len(rows) == count
    for row in rows:
        body = files[row["file"]]
        if row["line"]:
            body = json.loads(body.splitlines()[row["line"] - 1])["body"].encode()
        delivery = Delivery({row["event_header"].lower(): row["event"]}, body)
        try:
            stored = delivery._replace(body=provider_of(provider).scrub(delivery))
            check_facts(row, translated(provider, stored))
        except Exception as error:
            error.add_note(f"{row['file']}, line {row['line']}")
            raise
