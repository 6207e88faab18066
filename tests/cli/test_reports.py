import json
import subprocess
from pathlib import Path

from tests.support.driving import REPLAY, agent, printed
from tests.support.repos import make_repo
from tests.support.waiting import wait_for

ASKING = """
[escalation]
ask_on = ["stop"]
collaborators.second.command = "echo Round once"
"""


def test_a_stop_can_be_read_explained_and_solved(serve, tmp_path):
    daemon = serve()
    edit = {"type": "edit", "loop": "it's $(shop)", "path": "cart.py"}
    daemon.client.emit([edit | {"id": str(number)} for number in (*range(8), 7)])
    loop = edit["loop"]

    assert daemon.run("report", loop).stdout.startswith(f"# Stopped: `{loop}`")
    assert daemon.run("report", loop, "--prompt").stdout.startswith("Work on a codebase is stuck")
    timeline = daemon.run("explain", loop).stdout
    assert timeline.index("=> WARN (edits)") < timeline.index("=> STOP (edits)") < timeline.index("duplicate")
    assert "Events: 8 counted, 1 duplicate" in timeline
    assert "In the inbox" in daemon.run("solve", loop, "--solution", "Round", "--follow-up", "Test it").stdout
    assert "1 stopped, 1 in the inbox, 1 solved" in daemon.run("digest", "--since", "1h").stdout

    variables = daemon.run("check", loop, "--env")
    echo = 'echo "$LOOP_NAME|$ATTEMPT_COUNT|$ISSUE_TYPE|$SOLUTION_FOUND|$COLLABORATION_PACKAGE_PATH"'
    said = subprocess.run(["sh", "-uc", variables.stdout + echo], capture_output=True, text=True).stdout
    *values, path = said.strip().split("|")
    assert (variables.returncode, values) == (2, [loop, "8", "implementation", "true"])
    assert Path(path).read_text().startswith("# Stopped")
    unborn = daemon.client.get("/v1/variables", loop="new")
    assert unborn.keys() == daemon.client.get("/v1/variables", loop=loop).keys()
    assert (unborn["ATTEMPT_COUNT"], unborn["ESCALATION_TRIGGERED"], unborn["ISSUE_TYPE"]) == (
        "0",
        "false",
        "",
    )


def test_a_run_that_goes_on_is_told_the_collaborators_answer(serve, tmp_path):
    daemon = serve(ASKING)
    repository = make_repo(tmp_path / "shop", printed("total"))
    script = agent(tmp_path, {"cart.py": "rate = 1\n"}, {"cart.py": "rate = 2\n"}, printed())
    run = ("run", "--json", "--goal", "It passes", "--check", REPLAY, "--max", "3", "--", script)
    assert daemon.run(*run, cwd=repository).returncode == 2
    (loop,) = daemon.loops()
    wait_for(lambda: [each for each in daemon.notices() if each["kind"] == "feedback"])
    package = json.loads(daemon.run("report", loop, "--json").stdout)["package"]
    assert [(each["files"], each["failing"]) for each in package["attempts"]] == [(["cart.py"], 1)] * 2

    daemon.client.emit([{"type": "resume", "loop": loop}])
    assert daemon.run(*run, cwd=repository).returncode == 0
    assert "second advised: Round once" in (tmp_path / "prompt-3").read_text()
    assert daemon.client.get("/v1/variables", loop=loop)["SOLUTION_FOUND"] == "true"
