"""Gitea's deliveries."""

import re

from msgspec import Struct

from loopwarden.forges import facts, hub
from loopwarden.forges.delivery import Context, Delivery, Found, Lookup, decode, ignored, unused, without
from loopwarden.forges.gitea import statuses
from loopwarden.forges.signatures import signs
from loopwarden.model.names import ForgeName

HEADERS = ("x-gitea-event", "x-gitea-delivery", "x-forgejo-event", "x-forgejo-delivery")

_REF = re.compile(r"@refs/(?:pull/([0-9]{1,18})/head|heads/(\S+))$")
_REVIEWS = {
    "pull_request_approved": "approved",
    "pull_request_rejected": "changes_requested",
    "pull_request_comment": "commented",
}


def verify(delivery: Delivery, key: bytes, _arrived: float) -> bool:
    """A form is signed over the JSON inside it, unlike GitHub's."""
    given = delivery.headers.get("x-gitea-signature") or delivery.headers.get("x-forgejo-signature", "")
    return signs(given, key, delivery.payload)


def scrub(delivery: Delivery) -> bytes:
    """Old versions put the hook's secret in every body."""
    return without(delivery.payload, "secret")


def translate(delivery: Delivery, context: Context) -> list[Found]:
    kind = delivery.headers.get("x-gitea-event") or delivery.headers.get("x-forgejo-event", "")
    if kind in _REVIEWS:
        return _review(delivery, _REVIEWS[kind])
    return _READERS[kind](delivery, context) if kind in _READERS else unused(kind)


def _status(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, hub.StatusPayload)
    return [statuses.as_check(body, body.repository.name, body.sha, (body.sender or hub.NOBODY).login)]


class _Work(Struct):
    """A job or a run."""

    id: int
    head_sha: str
    status: str
    name: str = ""
    path: str = ""
    conclusion: str | None = None
    run_attempt: int = 0
    html_url: str | None = None
    started_at: str | None = None
    completed_at: str | None = None


class _JobPayload(hub.Payload, kw_only=True):
    workflow_job: _Work


def _workflow_job(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _JobPayload)
    job = body.workflow_job
    # The attempt is counted as a job starts; until then the payload still has the previous one's number.
    started = (
        job.status == "in_progress"
        or job.conclusion in ("success", "failure")
        or facts.moment(job.started_at)
    )
    run = hub.attempt_of(job.id, job.run_attempt if started else job.run_attempt + 1)
    where, result = ForgeName(body.repository.name), hub.result_of(job.status, job.conclusion or None)
    suite = facts.Suite(hub.run_in(job.html_url))
    return [
        facts.checked(
            where,
            job.head_sha,
            job.name,
            result,
            run=run,
            job=job.id,
            url=job.html_url,
            suite=suite,
            actor=body.actor,
        )
    ]


class _Workflow(Struct):
    name: str = ""


class _RunPayload(hub.Payload, kw_only=True):
    workflow_run: _Work
    workflow: _Workflow | None = None


def _workflow_run(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _RunPayload)
    run = body.workflow_run
    number, branch = ref.groups() if (ref := _REF.search(run.path)) else (None, None)
    where = ForgeName(body.repository.name, int(number) if number else None, branch)
    name = (body.workflow and body.workflow.name) or run.path.partition("@")[0]
    result = hub.result_of(run.status, run.conclusion or None)
    # A run keeps its id and counts no attempts, so only its end tells a re-run from a repeat.
    ended, suite = facts.moment(run.completed_at), facts.Suite(hub.run_in(run.html_url), name)
    return [
        facts.checked(
            where,
            run.head_sha,
            name,
            result,
            run=ended,
            url=run.html_url,
            suite=suite,
            summary=True,
            actor=body.actor,
        )
    ]


class _ForgejoRun(Struct):
    repository: hub.Repository
    commit_sha: str
    workflow_id: str
    status: str
    html_url: str | None = None
    stopped: str | None = None


class _ForgejoRunPayload(Struct):
    run: _ForgejoRun


def _action_run(delivery: Delivery, _: Context) -> list[Found]:
    """All that Forgejo sends of its CI is the end of a run; the API has the jobs."""
    run = decode(delivery.payload, _ForgejoRunPayload).run
    where, result = ForgeName(run.repository.name), hub.result_of("completed", run.status)
    ended = facts.moment(run.stopped)
    summary = facts.checked(
        where, run.commit_sha, run.workflow_id, result, run=ended, url=run.html_url, summary=True
    )
    return [summary, Lookup(str(where), "checks", run.commit_sha)]


class _Deletion(hub.Payload, kw_only=True):
    ref: str
    ref_type: str


def _delete(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _Deletion)
    if body.ref_type != "branch":
        return ignored("what was deleted is not a branch")
    return facts.pushed(body.repository.name, f"refs/heads/{body.ref}", "", "", body.actor)


class _Review(Struct):
    content: str = ""


class _ReviewPayload(hub.Payload, kw_only=True):
    pull_request: hub.PullRequest
    review: _Review


def _review(delivery: Delivery, state: str) -> list[Found]:
    body = decode(delivery.payload, _ReviewPayload)
    pull, user = body.pull_request.as_pull(body.repository.name), body.sender or hub.NOBODY
    event = facts.reviewed(pull.loop, pull.sha, user.login, user.bot, state, body.review.content)
    found = [event] if event else ignored("the review has no verdict and no text of its own")
    # Its comments on lines are not in the delivery.
    return [*found, Lookup(pull.loop, "remarks")]


_READERS = {
    "action_run_failure": _action_run,
    "action_run_recover": _action_run,
    "action_run_success": _action_run,
    "delete": _delete,
    "issue_comment": hub.issue_comment,
    "pull_request": hub.pull_request,
    "push": hub.push,
    "status": _status,
    "workflow_job": _workflow_job,
    "workflow_run": _workflow_run,
}
