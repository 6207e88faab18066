"""What the recordings lack. These deliveries are derived from the providers' documentation."""

import json

import pytest
from msgspec.structs import replace

from loopwarden.errors import BadInput
from loopwarden.forges.delivery import Delivery
from loopwarden.forges.translation import Lookup, repository_name
from loopwarden.model.events import Check
from loopwarden.model.forge_state import head_state
from tests.forges.deliveries import (
    REPOSITORY,
    SHOP,
    comment,
    ended,
    job,
    pull,
    pushed,
    recorded,
    signed,
    translated,
    user,
)
from tests.support.forge_story import Story

PROJECT = {"web_url": "https://gitlab.example/acme/team/shop", "path_with_namespace": "acme/team/shop"}
REQUEST = {"iid": 7, "source_branch": "fix", "target_branch": "main", "last_commit": {"id": "a1"}}


def gitlab(kind, attributes, context=None, **fields):
    body = {"object_kind": kind, "project": PROJECT, "object_attributes": attributes, **fields}
    return translated("gitlab", Delivery({}, json.dumps(body).encode()), **context or {})


@pytest.mark.parametrize(
    ("conclusion", "result"),
    [
        ("timed_out", "fail"),
        ("startup_failure", "fail"),
        ("neutral", "cancelled"),
        ("stale", "cancelled"),
        (None, "pending"),
    ],
)
def test_a_conclusion_is_red_only_if_the_job_failed(conclusion, result):
    assert translated("github", ended("a1", 1, conclusion))[0].result == result


def test_a_job_and_its_check_run_are_one_fact():
    (as_job,) = translated("github", ended("a1", 5))
    (as_run,) = translated("github", signed("check_run", {"action": "completed", "check_run": job("a1", 5)}))
    assert as_job == as_run


def test_another_apps_check_run_brings_its_report_and_has_no_log():
    run = job("a1", 5, app={"slug": "lint-cloud"}, output={"title": "2 errors", "text": "cart.py:1: E501"})
    (check,) = translated("github", signed("check_run", {"action": "completed", "check_run": run}))
    assert (check.job, check.output) == (None, "2 errors\ncart.py:1: E501")


def test_a_forks_main_is_not_the_repositorys():
    fork = {"id": 2, "full_name": "stranger/shop"}
    opened = pull("a1", head={"ref": "main", "sha": "a1", "repo": fork})
    assert translated("github", pushed("a1", pull_request=opened))[0].branch == "stranger:main"
    run = job("a1", 9, head_branch="main", head_repository=fork, pull_requests=[])
    assert translated("github", signed("workflow_run", {"workflow_run": run}))[0].loop == f"{SHOP}@*"


def test_a_failure_in_the_merge_queue_is_feedback_and_no_red_head():
    check, news = translated("github", ended("q1", 5, head_branch="gh-readonly-queue/main/pr-7-0a1b"))
    assert (check.loop, news.loop, news.type) == (f"{SHOP}@*", f"{SHOP}#7", "comment")


def test_a_review_is_about_the_commit_that_was_reviewed():
    review = {"id": 3, "state": "changes_requested", "body": "No.", "commit_id": "a0", "user": user("ada")}
    body = {"action": "submitted", "pull_request": pull("a1"), "review": review}
    (event,) = translated("github", signed("pull_request_review", body))
    assert (event.result, event.sha, event.findings) == ("changes_requested", "a0", "No.")


@pytest.mark.parametrize(("label", "kind"), [("stopped", "Dismissal"), ("urgent", "Commit")])
def test_only_loopwardens_own_label_is_an_echo(label, kind):
    (found,) = translated("github", pushed("a1", "labeled", label={"name": label}), own_labels=["stopped"])
    assert type(found).__name__ == kind


def test_broken_unicode_in_a_comment_does_not_lose_it():
    delivery = comment("ada", "half a pair \ud83d, and a stray BYTE")
    (event,) = translated("github", delivery._replace(body=delivery.body.replace(b"BYTE", b"\xff")))
    assert event.body.startswith("half a pair")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b"[]", "Expected `object`"),
        ({"workflow_job": job("a1", "x")}, r"workflow_job\.id"),
        (b'{"a":' * 9000, "not JSON"),
    ],
    ids=["empty", "array", "field", "deep"],
)
def test_a_malformed_body_is_refused_by_its_cause(body, cause):
    with pytest.raises(BadInput, match=cause):
        translated("github", signed("workflow_job", body))


def test_a_repository_is_named_as_its_clones_name_it():
    assert repository_name("https://Git.Example:443/acme/shop", "acme/shop") == "git.example/acme/shop"
    assert repository_name("http://box:3000/gitea/acme/shop", "acme/shop") == "box:3000/gitea/acme/shop"
    with pytest.raises(BadInput):
        repository_name("nowhere", "acme/shop#1")


def test_giteas_attempts_rise_and_a_queued_job_belongs_to_the_coming_one():
    life = recorded("pull-request-life")
    runs = [translated("gitea", life[line - 1])[0].run for line in (22, 28, 34, 40, 46, 49)]
    assert runs == [4001, 4001, 4002, 4002, 4003, 4003]


def test_the_end_of_a_forgejo_run_is_a_summary_and_asks_for_its_jobs():
    run = {"repository": REPOSITORY, "commit_sha": "a1", "workflow_id": "ci.yml", "status": "failure"}
    delivery = Delivery({"x-forgejo-event": "action_run_failure"}, json.dumps({"run": run}).encode())
    summary, lookup = translated("forgejo", delivery)
    assert (summary.result, summary.summary, lookup) == ("fail", True, Lookup(f"{SHOP}@*", "checks", "a1"))


def test_a_failed_gitlab_pipeline_gives_its_jobs_and_asks_for_the_heads():
    builds = [{"id": 1, "name": "test", "status": "failed"}, {"id": 2, "name": "ship", "status": "skipped"}]
    *jobs, lookup, summary = gitlab(
        "pipeline", {"id": 3, "sha": "m1", "status": "failed"}, builds=builds, merge_request={"iid": 7}
    )
    assert [(each.name, each.result) for each in jobs] == [("test", "fail"), ("ship", "cancelled")]
    assert lookup == Lookup("gitlab.example/acme/team/shop#7", "checks", "m1")
    assert (summary.summary, summary.result) == (True, "fail")


def colour_after(found):
    story = Story("webhook:lab")
    story.push(sha="a1")
    for check in found:
        if isinstance(check, Check):
            story.take(replace(check, loop=story.loop().name))
    return head_state(story.loop())


@pytest.mark.parametrize(("has_token", "colour"), [(True, "green"), (False, "red")])
def test_loopwardens_own_status_does_not_keep_a_gitlab_head_from_green(has_token, colour):
    pipeline = {"id": 3, "sha": "a1", "status": "failed"}
    builds = [{"id": 1, "name": "test", "status": "success"}]
    assert colour_after(gitlab("pipeline", pipeline, {"has_token": has_token}, builds=builds)) == colour


def test_jobs_behind_a_manual_one_are_not_waited_for():
    builds = [{"id": 1, "name": "ship", "status": "manual"}, {"id": 2, "name": "smoke", "status": "created"}]
    *jobs, _ = gitlab("pipeline", {"id": 3, "sha": "a1", "status": "manual"}, builds=builds)
    assert [(each.name, each.result) for each in jobs] == [("ship", "cancelled"), ("smoke", "cancelled")]


def test_gitlab_names_an_author_only_when_the_author_acted():
    bot = {"id": 4, "username": "project_9_bot_1f2e"}
    (own,) = gitlab("merge_request", {**REQUEST, "action": "update", "author_id": 4}, user=bot)
    (other,) = gitlab("merge_request", {**REQUEST, "action": "update", "author_id": 5}, user=bot)
    assert [(own.author, own.agent), (other.author, other.agent)] == [(bot["username"], True), (None, None)]


def test_gitlabs_reviews_come_as_changes_of_the_merge_request():
    ada = {"username": "ada"}
    assert gitlab("merge_request", {**REQUEST, "action": "approved"}, user=ada)[0].result == "approved"
    fields = {"reviewers": [{**ada, "state": "requested_changes"}], "changes": {"reviewers": [[], []]}}
    (review,) = gitlab("merge_request", {**REQUEST, "action": "update"}, user=ada, **fields)
    assert review.result == "changes_requested"


@pytest.mark.parametrize("form", ["[{0},\n{0}]", "\ufeff{0}\r\n\r\n{0}\r\n"])
def test_a_script_sends_an_array_or_lines_and_its_delivery_id_names_them(form):
    body = form.format('{"type": "check", "loop": "nightly", "result": "fail"}').encode()
    assert [each.id for each in translated("generic", Delivery({"webhook-id": "m1"}, body))] == [
        "m1.0",
        "m1.1",
    ]


def test_a_scripts_malformed_event_spoils_no_other():
    bad, good = translated("generic", Delivery({}, b'{"type": "check"\n{"type": "tick", "loop": "a"}'))
    assert (bad.status, good.type) == ("rejected", "tick")


def test_a_checks_id_is_the_one_that_the_first_release_stored():
    """A redelivery after an upgrade must still be a duplicate."""
    page = "https://github.example/acme/shop/actions/runs/5/job/9"
    (check,) = translated("github", ended("a1", 9, html_url=page, workflow_name="CI"))
    assert check.id == "check:f38d16177a01b11f:9:fail"
