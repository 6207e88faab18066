"""Lists that are longer than one of Gitea's pages."""

import subprocess

import pytest

from loopwarden.evidence.diffs import files_in
from loopwarden.forges.fetching import pushed_diff
from loopwarden.forges.providers.gitea import GiteaApi
from loopwarden.model.names import ForgeName
from tests.gitea.server import Repository
from tests.support.waiting import wait_for

pytestmark = pytest.mark.gitea


@pytest.fixture
async def api(gitea):
    made = GiteaApi(f"{gitea.url}/api/v1", gitea.tokens["warden"])
    yield made
    await made.close()


async def test_every_status_is_read(gitea, api):
    repository = Repository(gitea, "many-statuses")
    sha = repository.api("GET", "/branches/main")["commit"]["id"]
    for number in range(62):
        state = "failure" if number in (0, 61) else "success"
        repository.api("POST", f"/statuses/{sha}", {"context": f"job {number}", "state": state})
    checks = await api.checks(ForgeName(f"{gitea.host}/{repository.path}", branch="main"), sha)
    assert len(checks) == 62
    assert {check.name for check in checks if check.result == "fail"} == {"job 0", "job 61"}


async def test_a_long_push_is_read_whole_and_names_its_pusher(gitea, api, tmp_path, monkeypatch):
    def git(*args):
        return subprocess.check_output(["git", *args], cwd=tmp_path, text=True)

    monkeypatch.setenv("GIT_COMMITTER_EMAIL", "colleague@example.com")
    repository = Repository(gitea, "many-commits")
    git("clone", "-q", repository.remote("colleague"), ".")
    for number in range(55):
        (tmp_path / f"{number}.py").write_text("x\n")
        git("add", ".")
        git("commit", "-qm", "Add a file")
    git("push", "-q", "origin", "HEAD:refs/heads/fix")
    shas = git("rev-list", "--reverse", "origin/main..HEAD").split()
    wait_for(lambda: len(repository.api("GET", "/branches")) == 2)
    number = repository.api("POST", "/pulls", {"head": "fix", "base": "main", "title": "Fix"})["number"]
    where = ForgeName(f"{gitea.host}/{repository.path}", number)
    assert files_in(await pushed_diff(api, where, shas[-1], shas[0])) == [
        f"{each}.py" for each in range(1, 55)
    ]
    assert await api.pusher(where, shas[-1]) == "colleague"
