import pytest

from loopwarden.model.events import Check, Commit, Reset
from loopwarden.web.routes.events import forward_resets
from loopwarden.workspace.places import Places
from tests.forges.stage import LOG, LOOP
from tests.support.repos import make_repo


@pytest.mark.parametrize(("branch", "verdict"), [("fix", "ok"), ("other", "stop")])
async def test_a_reset_in_a_worktree_lifts_the_stop_of_its_branchs_pull_request(
    make_runtime, tmp_path, branch, verdict
):
    runtime, places = make_runtime(), Places()
    runtime.provide(places)
    for sha in ("a1", "a2"):
        await runtime.engine.submit(
            Commit(loop=LOOP, sha=sha, branch="fix", agent=True),
            Check(loop=LOOP, sha=sha, result="fail", output=LOG),
        )
    clone = make_repo(tmp_path / "shop", branch=branch, remote="https://github.example/acme/shop.git")
    reset = Reset(loop=places.locate(clone).loop, source="mcp", reason="round each line")
    await forward_resets(runtime, [reset], await runtime.engine.submit(reset))
    assert (await runtime.reader.loop(LOOP)).standing.verdict == verdict
