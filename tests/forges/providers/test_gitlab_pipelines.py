"""GitLab's pipelines that have no job of their own to show for their result."""

import json

import pytest

from loopwarden.forges.delivery import Delivery
from loopwarden.forges.polling import LastPoll, LoopPoller
from loopwarden.forges.providers import open_api
from loopwarden.forges.transport import ForgeRefused
from loopwarden.model.forge_state import head_state
from loopwarden.model.names import ForgeName
from tests.forges import stage, test_jobs
from tests.forges.deliveries import SECRET
from tests.forges.providers.test_gitlab_api import AT, MR, SHOP, WHERE, request
from tests.forges.stage import LOG, deliver, notice, source

forge, start = stage.forge, test_jobs.start

LOOP = str(WHERE)
BAD_YAML = "jobs:test config contains unknown keys: scrip"


class Project:
    """Merge request 7, whose head pipeline is number 1."""

    def __init__(self, forge, runtime):
        self.answers, self.runtime = forge.answers, runtime
        self.api = open_api(runtime.settings.webhooks["work"])
        self.answers |= {f"GET {MR}/notes": [], f"POST {AT}/statuses/a1": {}}

    def pipeline(self, status, *jobs, **fields):
        # A list of pipelines leaves out details such as `yaml_errors` and `user`.
        listed = {"id": 1, "sha": "a1", "project_id": 1, "status": status}
        pipeline = {**listed, **fields}
        self.answers[f"GET {MR}"] = request(head_pipeline=pipeline)
        self.answers[f"GET {AT}/repository/commits/a1/statuses"] = list(jobs)
        self.answers |= {f"GET {AT}/pipelines": [listed], f"GET {AT}/pipelines/1": pipeline}

    def child(self, parent, number, status, *jobs, route="bridges", **fields):
        """Gives the trigger job as the parent's statuses list it."""
        trigger = job(number * 10, f"trigger-{number}", status, **fields)
        downstream = {"id": number, "sha": "a1", "status": "failed"}
        self.answers[f"GET {AT}/pipelines/{parent}/{route}"] = [
            {**trigger, "downstream_pipeline": downstream}
        ]
        self.answers[f"GET {AT}/pipelines/{number}/jobs"] = list(jobs)
        return trigger

    async def polled(self):
        await LoopPoller(self.runtime, "work", self.api).pull(await self.api.pull(WHERE), LastPoll(), 0)
        return head_state(await self.runtime.reader.loop(LOOP))


def job(number, name, status, **fields):
    return {"id": number, "name": name, "status": status, **fields}


def hook(kind, **fields):
    project = {"web_url": f"https://{SHOP}", "path_with_namespace": "acme/team/shop"}
    body = {"object_kind": kind, "project": project, **fields}
    return Delivery({"x-gitlab-token": SECRET}, json.dumps(body).encode())


@pytest.fixture
async def project(forge, start):
    made = Project(forge, start(source(forge, provider="gitlab")))
    yield made
    await made.api.close()


async def test_an_invalid_configuration_is_red_when_polled(project):
    project.pipeline("failed", yaml_errors=BAD_YAML)
    assert await project.polled() == "red"
    assert BAD_YAML in (await notice(project.runtime, "failure", LOOP)).evidence[0]


async def test_an_invalid_configuration_is_named_after_a_delivery(project):
    project.pipeline("failed", yaml_errors=BAD_YAML)
    opened = hook("merge_request", object_attributes=request(action="open", last_commit={"id": "a1"}))
    pipeline = {"id": 1, "sha": "a1", "status": "failed", "ref": "fix"}
    await deliver(project.runtime, opened, hook("pipeline", object_attributes=pipeline, builds=[]))
    assert BAD_YAML in " ".join((await notice(project.runtime, "failure", LOOP)).evidence)


async def test_an_invalid_configuration_is_red_on_a_branch(project):
    project.pipeline("failed", yaml_errors=BAD_YAML)
    (check,) = await project.api.checks(ForgeName(SHOP, branch="main"), "a1")
    assert (check.result, check.output) == ("fail", BAD_YAML)


@pytest.mark.parametrize(
    ("status", "jobs", "colour"),
    [
        ("skipped", {}, "pending"),
        ("success", {"loopwarden": "success"}, "pending"),
        ("canceled", {"lint": "success", "test": "canceled"}, "pending"),
        ("failed", {"test": "success", "loopwarden": "failed"}, "green"),
        ("success", {"test": "success"}, "green"),
    ],
)
async def test_a_pipeline_is_green_only_by_its_own_jobs(project, status, jobs, colour):
    project.pipeline(status, *(job(number, *each) for number, each in enumerate(jobs.items(), 1)))
    assert await project.polled() == colour


@pytest.mark.parametrize(
    ("status", "jobs", "posted"),
    [
        ("failed", [], False),
        ("skipped", [], False),
        ("failed", [job(1, "loopwarden", "failed")], False),
        ("failed", [job(1, "test", "failed")], True),
    ],
)
async def test_a_passing_status_is_never_a_pipelines_only_job(forge, project, status, jobs, posted):
    project.pipeline(status, *jobs)
    assert await project.api.set_status(WHERE, "a1", "success", "No loop found") is posted
    assert bool(forge.sent(f"POST {AT}/statuses/a1")) is posted


@pytest.mark.parametrize("route", ["bridges", "trigger_jobs"])
@pytest.mark.parametrize("nested", [False, True])
async def test_the_failure_of_a_child_pipeline_is_its_jobs(project, nested, route):
    failed = job(5, "test", "failed")
    trigger = project.child(1, 2, "failed", *([] if nested else [failed]), route=route)
    if nested:
        project.child(2, 3, "failed", failed, route=route)
    project.pipeline("failed", job(4, "lint", "success"), trigger)
    project.answers[f"GET {AT}/jobs/5/trace"] = LOG
    assert await project.polled() == "red"
    failure = await notice(project.runtime, "failure", LOOP)
    assert failure.summary.startswith("test failed")
    assert "test_total" in failure.evidence[0]


@pytest.mark.parametrize(
    ("trigger", "result", "colour"),
    [
        ({"status": "success"}, "running", "pending"),
        ({"status": "success"}, "failed", "red"),
        ({"status": "failed", "allow_failure": True}, "failed", "green"),
    ],
)
async def test_a_child_counts_unless_it_may_fail(project, trigger, result, colour):
    listed = project.child(1, 2, trigger["status"], job(5, "test", result), allow_failure=len(trigger) > 1)
    project.pipeline("success", job(4, "lint", "success"), listed)
    assert await project.polled() == colour


async def test_a_child_that_could_not_start_says_so(project):
    trigger = project.child(1, 2, "failed", failure_reason="downstream_pipeline_creation_failed")
    project.pipeline("failed", trigger)
    assert await project.polled() == "red"
    evidence = (await notice(project.runtime, "failure", LOOP)).evidence
    assert "downstream pipeline creation failed" in " ".join(evidence)


async def test_a_null_counts_as_left_out(project):
    project.pipeline("failed", job(4, "test", "failed", allow_failure=None), user=None)
    project.answers[f"GET {MR}"] |= {"title": None, "draft": None, "labels": [None], "author": None}
    project.answers[f"GET {MR}/notes"] = [{"id": 1, "body": None, "system": None, "author": None}]
    assert await project.polled() == "red"


async def test_a_polled_push_names_who_started_its_pipeline(project):
    project.pipeline("running", user={"username": "bob"})
    assert await project.api.pusher(WHERE, "a1") == "bob"


async def test_a_diff_that_leaves_out_a_test_is_not_taken_for_whole(project):
    def left_out(path):
        return [{"old_path": path, "new_path": path, "diff": "", "too_large": True}]

    project.answers[f"GET {AT}/repository/commits/a1/diff"] = left_out("assets/map.svg")
    assert "map.svg" in await project.api.commit_diff(SHOP, "a1")
    project.answers[f"GET {AT}/repository/commits/a1/diff"] = left_out("tests/test_cart.py")
    with pytest.raises(ForgeRefused, match="too large"):
        await project.api.commit_diff(SHOP, "a1")
