"""GitHub's deliveries."""

from msgspec import Struct

from loopwarden.forges import facts, hub
from loopwarden.forges.delivery import Context, Delivery, Found, decode, ignored, unused, without
from loopwarden.forges.github.shapes import ACTIONS, QUEUE_BRANCH, App, CheckRun, Job, Link, PullReview, Run
from loopwarden.forges.signatures import hub_signed
from loopwarden.model.events import Check
from loopwarden.model.names import ForgeName

HEADERS = ("x-github-event", "x-github-delivery")


def verify(delivery: Delivery, key: bytes, _arrived: float) -> bool:
    return hub_signed(delivery, key)


def scrub(delivery: Delivery) -> bytes:
    """A hook's own settings come with these two events, and its address may hold a password."""
    if delivery.headers.get("x-github-event") in ("ping", "meta"):
        return without(delivery.payload, "config")
    return delivery.body


def translate(delivery: Delivery, context: Context) -> list[Found]:
    kind = delivery.headers.get("x-github-event", "")
    return _READERS[kind](delivery, context) if kind in _READERS else unused(kind)


class _CheckRunPayload(hub.Payload, kw_only=True):
    check_run: CheckRun


def _check_run(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _CheckRunPayload)
    if body.action not in ("created", "completed"):
        return unused("check_run", body.action)
    run = body.check_run
    branch = run.check_suite.head_branch if run.check_suite else None
    places = _places(body.repository, run.pull_requests, branch)
    return _with_queue_news([run.as_check(where, body.actor) for where in places], body.repository, branch)


class _JobPayload(hub.Payload, kw_only=True):
    workflow_job: Job


def _workflow_job(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _JobPayload)
    job = body.workflow_job
    # Its branch may be a fork's, and nothing here says so; only the commit can place it.
    check = job.as_check(ForgeName(body.repository.name), body.actor)
    return _with_queue_news([check], body.repository, job.head_branch)


class _RunPayload(hub.Payload, kw_only=True):
    workflow_run: Run
    workflow: App | None = None


def _workflow_run(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _RunPayload)
    run = body.workflow_run
    ours = run.head_repository is not None and run.head_repository.id == body.repository.id
    run.name = run.name or (body.workflow.name if body.workflow else None)
    places = _places(body.repository, run.pull_requests, run.head_branch if ours else None)
    return [run.as_check(where, body.actor) for where in places]


class _Suite(Struct):
    head_sha: str
    app: App
    conclusion: str | None = None
    head_branch: str | None = None
    updated_at: str | None = None
    pull_requests: list[Link] | None = None


class _SuitePayload(hub.Payload, kw_only=True):
    check_suite: _Suite


def _check_suite(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _SuitePayload)
    suite = body.check_suite
    # A suite is requested of every installed app, and most of them never answer.
    if body.action != "completed":
        return unused("check_suite", body.action)
    if suite.app.slug == ACTIONS:
        return ignored("an Actions check suite only repeats its workflow run")
    result, run = hub.result_of("completed", suite.conclusion), facts.moment(suite.updated_at)
    return [
        facts.checked(where, suite.head_sha, suite.app.name, result, run=run, summary=True, actor=body.actor)
        for where in _places(body.repository, suite.pull_requests, suite.head_branch)
    ]


def _status(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, hub.StatusPayload)
    return [body.as_check(body.repository.name, body.sha, (body.sender or hub.NOBODY).login)]


class _ReviewPayload(hub.Payload, kw_only=True):
    pull_request: hub.PullRequest
    review: PullReview


def _review(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _ReviewPayload)
    if body.action != "submitted":
        return unused("pull_request_review", body.action)
    event = body.review.as_event(body.pull_request.as_pull(body.repository.name))
    return [event] if event else ignored("the review has no verdict and no text of its own")


class _InlinePayload(hub.Payload, kw_only=True):
    pull_request: hub.PullRequest
    comment: hub.Remark


def _review_comment(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _InlinePayload)
    return hub.remark(
        str(ForgeName(body.repository.name, body.pull_request.number)), body.action, body.comment
    )


def _merge_group(_delivery: Delivery, _: Context) -> list[Found]:
    return ignored(
        "a merge queue's commit is no pull request's head; its checks are judged on its own branch"
    )


def _places(repository: hub.Repository, links: list[Link] | None, branch: str | None) -> list[ForgeName]:
    """The list also holds pull requests that other repositories have opened from this one's branch."""
    numbers = [link.number for link in links or () if link.base.repo and link.base.repo.id == repository.id]
    return [ForgeName(repository.name, each) for each in numbers] or [
        ForgeName(repository.name, branch=branch)
    ]


def _with_queue_news(checks: list[Check], repository: hub.Repository, branch: str | None) -> list[Found]:
    """A failure in the merge queue is no iteration, but the pull request's agent has to hear of it."""
    check, queued = checks[0], QUEUE_BRANCH.match(branch or "")
    if not queued or check.result != "fail":
        return [*checks]
    news = f"{check.name} failed in the merge queue, on top of the base branch: {check.url or check.sha}"
    loop = str(ForgeName(repository.name, int(queued[1])))
    return [*checks, facts.commented(loop, f"queue:{check.id}", "merge queue", False, news)]


_READERS = {
    "check_run": _check_run,
    "check_suite": _check_suite,
    "issue_comment": hub.issue_comment,
    "merge_group": _merge_group,
    "pull_request": hub.pull_request,
    "pull_request_review": _review,
    "pull_request_review_comment": _review_comment,
    "push": hub.push,
    "status": _status,
    "workflow_job": _workflow_job,
    "workflow_run": _workflow_run,
}
