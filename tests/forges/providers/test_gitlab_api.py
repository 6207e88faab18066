"""Against a server that answers as GitLab's documentation says.

No test checks that server against a schema. Its answers, the requests and the fields that are read were
compared by reading with ``doc/api/openapi/openapi_v2.yaml`` at commit 00726ccc3c50 of gitlabhq/gitlabhq, and
with GitLab's API pages for notes, ``/user`` and the types on which the two disagree.
"""

import pytest

from loopwarden.evidence.diffs import files_in
from loopwarden.evidence.triage import triage
from loopwarden.forges.fetching import pushed_diff
from loopwarden.forges.providers.gitlab_api import GitLabApi
from loopwarden.forges.transport import ForgeRefused
from loopwarden.model.names import ForgeName
from tests.forges import stage
from tests.forges.stage import TOKEN, error

forge = stage.forge

SHOP = "gitlab.example/acme/team/shop"
WHERE = ForgeName(SHOP, 7)
AT = "/api/v4/projects/acme%2Fteam%2Fshop"
MR = f"{AT}/merge_requests/7"


def request(iid=7, state="opened", **fields):
    sides = {"source_branch": "fix", "target_branch": "main", "source_project_id": 1, "target_project_id": 1}
    return {"iid": iid, "state": state, "sha": "a1", "author": {"username": "ada"}, **sides, **fields}


@pytest.fixture
async def api(forge):
    made = GitLabApi(f"{forge.url}/api/v4", TOKEN)
    yield made
    await made.close()


async def test_it_lists_the_open_merge_requests_and_the_newly_closed(forge, api):
    opened = [request(1), request(2, source_project_id=9), request(3), request(5, sha=None)]
    changed = [request(3), request(4, "merged")]
    forge.answers[f"GET {AT}/merge_requests"] = lambda call: (
        changed if "updated_after" in call.query else opened
    )
    forge.answers["GET /api/v4/projects/9"] = {"web_url": "", "path_with_namespace": "stranger/shop"}
    pulls = await api.pulls(SHOP, 86400)
    assert [(each.number, each.branch, each.merged) for each in pulls] == [
        (1, "fix", False),
        (2, "stranger:fix", False),
        (3, "fix", False),
        (4, "fix", True),
    ]
    assert forge.sent(f"GET {AT}/merge_requests")[-1].query["updated_after"] == "1970-01-02T00:00:00Z"


async def test_a_merged_results_pipeline_speaks_for_the_head_that_it_merges(forge, api):
    forge.answers[f"GET {MR}"] = request(head_pipeline={"id": 3, "sha": "m1", "project_id": 1})
    forge.answers[f"GET {AT}/repository/commits/m1"] = merge = {"id": "m1", "parent_ids": ["base", "a1"]}
    forge.answers[f"GET {AT}/repository/commits/a1/statuses"] = []
    forge.answers[f"GET {AT}/repository/commits/m1/statuses"] = [
        {"id": 1, "name": "test", "status": "failed", "target_url": f"https://{SHOP}/builds/1"},
        {"id": 2, "name": "style", "status": "failed", "allow_failure": True},
        {"id": 3, "name": "jenkins", "status": "success", "target_url": "https://ci.example/3"},
    ]
    found = [(each.sha, each.result, each.job) for each in await api.checks(WHERE, "a1")]
    assert found == [("a1", "fail", "1"), ("a1", "cancelled", "2"), ("a1", "pass", None)]
    merge["parent_ids"] = ["base", "a0"]
    assert await api.checks(WHERE, "a1") == []


async def test_a_forks_job_is_read_and_retried_in_the_fork(forge, api):
    forge.answers[f"GET {MR}"] = request(head_pipeline={"id": 3, "sha": "a1", "project_id": 9})
    forge.answers["GET /api/v4/projects/9/repository/commits/a1/statuses"] = [
        {"id": 4, "name": "test", "status": "failed"}
    ]
    forge.answers["GET /api/v4/projects/9/jobs/4/trace"] = "the log"
    forge.answers["POST /api/v4/projects/9/jobs/4/retry"] = error(403, "403 Forbidden")
    job = await api.job_of(WHERE, "a1", "test")
    assert await api.log(SHOP, job) == b"the log"
    with pytest.raises(ForgeRefused, match="403 Forbidden"):
        await api.rerun(SHOP, job)


async def test_a_test_report_gives_the_jobs_own_failures(forge, api):
    def suite(name, case):
        failed = {
            "status": "failed",
            "name": case,
            "classname": "cart",
            "system_output": 'want "42" <\x1b[0m\nat 3',
        }
        return {"name": name, "test_cases": [failed, {"status": "success", "name": "fine"}]}

    forge.answers[f"GET {AT}/jobs/4"] = {"name": "rspec 1/2", "pipeline": {"id": 3}}
    forge.answers[f"GET {AT}/pipelines/3/test_report"] = {
        "test_suites": [suite("rspec", "total"), suite("jest", "tax")]
    }
    (failure,) = triage(await api.test_report(SHOP, "4")).failures
    assert "total" in failure.id
    assert 'want "42"' in failure.message


@pytest.mark.parametrize(
    ("output", "texts"),
    [
        ({"type": "AssertionError", "message": "want 42"}, ["want 42"]),
        ({"type": "Timeout"}, ["Timeout"]),
        (["want 42", {"message": "want 7"}], ["want 42", "want 7"]),
    ],
)
async def test_a_test_report_is_read_when_an_output_is_not_a_string(forge, api, output, texts):
    cases = [
        {"status": "skipped", "name": "tax", "system_output": {"message": "not today"}},
        {"status": "failed", "name": "total", "system_output": output},
    ]
    forge.answers[f"GET {AT}/jobs/4"] = {"name": "unit", "pipeline": {"id": 3}}
    forge.answers[f"GET {AT}/pipelines/3/test_report"] = {
        "test_suites": [{"name": "unit", "test_cases": cases}]
    }
    report = await api.test_report(SHOP, "4")
    (failure,) = triage(report).failures
    assert "total" in failure.id
    assert texts[0] in failure.message
    assert all(text in report for text in texts)


async def test_a_diff_leaves_out_what_a_merge_brings_in(forge, api):
    def change(path):
        return {"old_path": path, "new_path": path, "diff": "@@ -1 +1 @@\n-a\n+b\n"}

    history = {"a4": ["a3"], "a3": ["a2"], "a2": ["a1", "base"], "a1": ["root"]}
    # The list gives no commit its parents.
    forge.answers[f"GET {MR}/commits"] = [{"id": sha, "parent_ids": []} for sha in history]
    for sha, parents in history.items():
        forge.answers[f"GET {AT}/repository/commits/{sha}"] = {"id": sha, "parent_ids": parents}
        forge.answers[f"GET {AT}/repository/commits/{sha}/diff"] = [change(f"{sha}.py")]
    forge.answers[f"GET {AT}/repository/compare"] = lambda call: {
        "diffs": [change(call.query["from"] + call.query["to"])]
    }
    assert list(files_in(await pushed_diff(api, WHERE, "a4", "a1"))) == ["a2a4"]
    assert list(files_in(await pushed_diff(api, WHERE, "a4", "a2"))) == ["a2a4"]
    assert list(files_in(await pushed_diff(api, WHERE, "a4", "rebased-away"))) == ["a4.py"]
    assert await pushed_diff(api, WHERE, "a2", "rebased-away") == ""


async def test_notes_give_comments_and_reviews(forge, api):
    forge.answers[f"GET {MR}"] = request()
    forge.answers[f"GET {MR}/notes"] = [
        {"id": 1, "body": "added 1 commit", "system": True},
        {"id": 2, "body": "Why?", "position": {"new_path": "cart.py", "new_line": 3}},
        {"id": 3, "body": "approved this merge request", "system": True},
    ]
    comment, review = (each.event for each in await api.remarks(await api.pull(WHERE)))
    assert (comment.body, review.result) == ("cart.py:3: Why?", "approved")


@pytest.mark.parametrize(("login", "allowed"), [("ada", True), ("ad", False), ("adam", False)])
async def test_only_a_developer_of_that_very_name_may_write(forge, api, login, allowed):
    levels = {"adam": 20, "adaline": 50, "ada": 30}
    forge.answers[f"GET {AT}/members/all"] = [
        {"username": name, "access_level": each} for name, each in levels.items()
    ]
    assert await api.may_write(SHOP, login) is allowed


async def test_a_status_joins_the_heads_pipeline_and_never_starts_one(forge, api):
    forge.answers[f"GET {MR}"] = request()
    assert not await api.set_status(WHERE, "a1", "success", "fine")
    forge.answers[f"GET {MR}"] = request(head_pipeline={"id": 3, "sha": "a1", "project_id": 1})
    forge.answers[f"POST {AT}/statuses/a1"] = error(400, "Cannot transition status via :drop from :failed")
    assert await api.set_status(WHERE, "a1", "failure", "stopped")
    (call,) = forge.sent(f"POST {AT}/statuses/a1")
    assert call.body == {"name": "loopwarden", "state": "failed", "description": "stopped", "pipeline_id": 3}


async def test_it_writes_a_note_and_a_label(forge, api):
    forge.answers |= {f"POST {MR}/notes": {"id": 5}, f"PUT {MR}/notes/5": {}, f"PUT {MR}": {}}
    await api.edit_comment(WHERE, await api.post_comment(WHERE, "one"), "two")
    await api.set_label(WHERE, "stopped", present=False)
    assert [call.body for call in forge.calls] == [
        {"body": "one"},
        {"body": "two"},
        {"remove_labels": "stopped"},
    ]
