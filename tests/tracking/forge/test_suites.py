"""Jobs of one name in several workflow runs, told in each forge's own deliveries where they differ."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from loopwarden.forges.delivery import Delivery
from loopwarden.model.events import Check
from loopwarden.model.forge_state import head_state
from loopwarden.model.jobs import FetchLog
from tests.forges.deliveries import REPOSITORY, ended, job, signed, translated
from tests.support.forge_story import Story, failing, sha

API, WEB = {"suite": 1, "workflow": "API"}, {"suite": 2, "workflow": "Web"}


def github(run, workflow, passed):
    page = f"https://github.example/acme/shop/actions/runs/{run}/job/{run}0"
    fields = {"conclusion": "success" if passed else "failure", "html_url": page}
    return [
        signed("check_run", {"action": "completed", "check_run": job(sha(1), run * 10, **fields)}),
        ended(sha(1), run * 10, workflow_name=workflow, **fields),
    ]


def gitea(run, workflow, passed):
    page, state = (
        f"https://tea.example/acme/shop/actions/runs/{run}/jobs/0",
        "success" if passed else "failure",
    )
    status = {
        "id": run,
        "sha": sha(1),
        "context": f"{workflow} / test (push)",
        "state": state,
        "target_url": page,
    }
    deliveries = [signed("status", status), ended(sha(1), run, state, html_url=page)]
    return [Delivery({"x-gitea-event": each.headers["x-github-event"]}, each.body) for each in deliveries]


def gitlab(run, workflow, passed):
    state, project = "success" if passed else "failed", {"web_url": REPOSITORY["html_url"]}
    build = {"build_id": run, "build_name": "test", "build_status": state, "pipeline_id": run, "sha": sha(1)}
    source = "push" if workflow == "API" else "parent_pipeline"
    pipeline = {
        "object_attributes": {"id": run, "sha": sha(1), "status": state, "source": source},
        "builds": [{"id": run, "name": "test", "status": state}],
    }
    bodies = [{"object_kind": "build", **build}, {"object_kind": "pipeline", **pipeline}]
    return [signed("", {"project": project, **body}) for body in bodies]


@pytest.mark.parametrize("forge", [github, gitea, gitlab])
@pytest.mark.parametrize(("later", "colour"), [("Web", "red"), ("API", "green")])
def test_a_green_job_hides_a_red_namesake_only_in_a_later_run_of_its_own_workflow(forge, later, colour):
    for order in permutations([*forge(1, "API", passed=False), *forge(2, later, passed=True)]):
        story = Story()
        story.push()
        for event in (each for delivery in order for each in translated(forge.__name__, delivery)):
            if isinstance(event, Check):
                story.take(replace(event, loop=story.loop().name, source="webhook:work"))
        assert (head_state(story.loop()), story.loop().iterations) == (colour, 1)


def test_a_green_namesake_does_not_make_a_failure_flaky(story):
    for _ in range(2):
        story.push()
        story.check("fail", failing("total"), **API)
        story.check("pass", **WEB)
    assert story.stands == "stop same-failure"


def test_a_stop_is_not_lifted_until_every_namesake_has_reported(story):
    for _ in range(2):
        story.push()
        story.check("fail", failing("total"), **API)
        story.check("pass", **WEB)
    story.push(actor="grace")
    assert story.check("pass", **WEB).verdict == "stop"
    assert story.check("pass", **API).verdict == "ok"


def test_each_namesake_gets_its_own_log():
    story = Story("webhook:hub")
    story.push()
    for suite in (API, WEB):
        story.check("fail", **suite)
    for task in story.asked(FetchLog):
        story.send("log", name="tests", sha=sha(1), suite=task.suite, output=failing(task.suite))
    (notice,) = story.notices
    assert notice.summary.startswith("tests failed")
    assert [line.split()[0][-7:] for line in notice.evidence[:2]] == ["test_1:", "test_2:"]


def test_a_namesake_that_is_always_skipped_keeps_no_head_from_green(stopped):
    stopped.push(actor="grace")
    stopped.check("pass", **API)
    stopped.check("cancelled", **WEB)
    assert stopped.stands == "ok"


def test_nor_does_a_workflow_that_was_skipped(stopped):
    stopped.push(actor="grace")
    stopped.check("cancelled", name="Web", summary=True, **WEB)
    assert stopped.check("pass").verdict == "ok"


def test_a_job_that_its_workflow_allows_to_fail_is_no_red_head(story):
    for _ in range(6):
        story.push()
        story.check("pending", name="API", summary=True, **API)
        story.check("pass", **API)
        story.check("fail", failing("total"), name="nightly", **API)
        story.check("pass", name="API", summary=True, **API)
    assert {each.verdict for each in story.outcomes} == {"ok"}
    assert (head_state(story.loop()), story.loop().iterations) == ("green", 0)
