"""The real program, real git and real pytest, with small scripts as agents."""

import signal
import subprocess
from pathlib import Path

import pytest

from loopwarden.locations import program
from tests.support.driving import (
    PYTEST,
    REPLAY,
    TESTS,
    agent,
    alive,
    cart,
    json_of,
    printed,
    shop,
    starts,
    writes,
)
from tests.support.repos import git, write
from tests.support.waiting import wait_for


def command(script, *options, check=PYTEST):
    return ["run", "--goal", "The tests pass", "--check", check, "--max", "5", *options, "--", script]


def users_own(repo):
    files = {path: path.read_bytes() for path in repo.iterdir() if path.is_file()}
    refs = git(repo, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD"), git(repo, "stash", "list")
    return files, refs, (repo / ".git/index").read_bytes()


def test_an_agent_that_converges_leaves_a_branch_that_passes_and_the_users_tree_as_it_was(daemon, tmp_path):
    repo = shop(tmp_path, total=41, tax=6)
    write(repo, {"cart.py": "stashed = 1\n"})
    git(repo, "stash")
    write(repo, {"staged.txt": "staged\n", "notes.txt": "untracked\n"})
    git(repo, "add", "staged.txt")
    write(repo, {".git/hooks/reference-transaction": f"#!/bin/sh\ntouch {tmp_path}/hook-ran\n"})
    (repo / ".git/hooks/reference-transaction").chmod(0o755)
    before = users_own(repo)

    done = daemon.run(*command(agent(tmp_path, cart(tax=6), cart())), cwd=repo)

    assert done.returncode == 0, done.stdout + done.stderr
    branch = git(repo, "branch", "--list", "loopwarden/*", "--format=%(refname:short)")
    assert git(repo, "diff", "--name-only", "main", branch) == "cart.py"
    assert git(repo, "show", f"{branch}:cart.py") == cart()["cart.py"].strip()
    assert users_own(repo) == before
    assert not (tmp_path / "hook-ran").exists()
    for said in ("left behind", "notes.txt", "ungated", "2/5", "| 3 passed", f"git merge {branch}"):
        assert said in done.stdout
    second = (tmp_path / "prompt-2").read_text()
    for told in ("The tests pass", "assert 6 == 7", "Fixed: test_cart.py::test_total", "change one thing"):
        assert told in second


def test_an_agent_that_changes_nothing_is_stopped_after_one_iteration(typed, tmp_path):
    done = typed(*command(agent(tmp_path, "echo All fixed."), "--json"), cwd=shop(tmp_path, total=41))

    result = json_of(done)
    assert (done.returncode, result["rule"], result["iterations"]) == (2, "same-failure", 1)
    assert result["head"] == result["base"]
    assert "test_total" in Path(result["report"]).read_text()


async def test_an_agent_that_oscillates_is_stopped(play, tmp_path):
    repo = shop(tmp_path / "real", total=41)

    result = await play(cart(tax=6), cart(total=41), cart(), folder=repo, check=PYTEST)

    assert (result.exit_code, result.rule, result.iterations) == (2, "oscillation", 2)


def test_an_agent_that_makes_things_worse_is_escalated_and_the_best_is_restored_on_request(typed, tmp_path):
    repo = shop(tmp_path, total=41, tax=6)
    done = typed(*command(agent(tmp_path, cart(tax=6), cart(1, 1, 1)), "--json"), cwd=repo)
    result = json_of(done)
    assert (done.returncode, result["rule"], result["best"]) == (3, "degradation", 1)
    root, branch = Path(result["worktree"]["root"]), result["worktree"]["branch"]
    write(root, {"idea.txt": "a person's\n"})

    restored = json_of(typed("restore", "--best", "--json", cwd=repo))

    assert (root / "cart.py").read_text() == cart(tax=6)["cart.py"]
    assert git(repo, "diff", branch, result["checkpoints"][1]["commit"]) == ""
    assert git(repo, "show", f"{restored['before']}:idea.txt") == "a person's"
    assert "+total = 42" in typed("diff", cwd=repo).stdout
    assert branch in typed("clean", cwd=repo).stdout
    assert not root.exists()
    assert git(repo, "for-each-ref", "--format=%(refname:short)").split() == [branch, "main"]


SKIPPED = "import pytest\n" + TESTS.replace("def test_total", "@pytest.mark.skip\ndef test_total")
DELETED = TESTS.replace("def test_total():\n    assert cart.total == 42\n\n\n", "")
LOOSENED = TESTS.replace("== 42", "> 0")


@pytest.mark.parametrize("tests", [SKIPPED, DELETED, LOOSENED], ids=["skipped", "deleted", "loosened"])
async def test_a_pass_reached_by_weakening_the_test_is_no_success(play, tmp_path, tests):
    repo = shop(tmp_path / "real", total=41)

    result = await play(
        {"test_cart.py": tests}, folder=repo, check=PYTEST, on_success=f"touch {tmp_path}/yes"
    )

    assert result.checkpoints[-1].verified.exit_code == 0
    assert (result.exit_code, result.rule, result.best) == (3, "tamper", 0)
    assert not (tmp_path / "yes").exists()


def start(daemon, arguments, repo):
    return subprocess.Popen(
        [*program(), *arguments],
        cwd=repo,
        env=daemon.env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def hangs(files, pid):
    return f"{writes(files)}; echo $$ >{pid}.new; mv {pid}.new {pid}; exec env -i sleep 170"


def test_a_run_killed_in_mid_iteration_resumes_there(daemon, typed, tmp_path):
    repo, pid = shop(tmp_path, total=41, tax=6), tmp_path / "pid"
    script = agent(tmp_path, cart(tax=6), hangs(cart(tax=1, discount=1), pid), cart())
    arguments = command(script, "--json", "--entry", f"echo >>{tmp_path}/entries")
    first = start(daemon, arguments, repo)
    wait_for(pid.exists)
    first.kill()
    first.wait()
    assert alive(pid)

    done = typed(*arguments, cwd=repo)

    result = json_of(done)
    assert (done.returncode, result["iterations"], starts(tmp_path)) == (0, 2, 3)
    assert not alive(pid)
    assert (tmp_path / "entries").read_text() == "\n\n"
    resumed = (tmp_path / "prompt-3").read_text()
    assert "iteration 2 of" in resumed
    assert "assert 1 == 5" in resumed
    assert daemon.loops()[result["loop"]]["iterations"] == 2


def test_ctrl_c_ends_the_agent_and_work_that_was_already_enough_needs_no_new_one(
    daemon, typed, project, tmp_path
):
    pid = tmp_path / "pid"
    arguments = command(agent(tmp_path, hangs(printed(), pid)), check=REPLAY)
    first = start(daemon, arguments, project)
    wait_for(pid.exists)
    beside = typed(*arguments, cwd=project)
    assert (beside.returncode, "still at work" in beside.stderr, alive(pid)) == (65, True, True)

    first.send_signal(signal.SIGINT)

    assert (first.wait(), alive(pid)) == (130, False)
    assert (typed(*arguments, cwd=project).returncode, starts(tmp_path)) == (0, 1)


def test_a_dry_run_shows_the_plan_and_makes_nothing(typed, project, tmp_path):
    done = typed(*command(agent(tmp_path), "--dry-run", "--setup", "make deps"), cwd=project)

    assert (done.returncode, starts(tmp_path)) == (0, 0)
    assert "make deps" in done.stdout
    assert git(project, "for-each-ref", "--format=%(refname:short)") == "main"


def test_a_loop_with_no_check_or_maximum_is_a_usage_error_that_names_them(typed, project):
    done = typed("run", "--goal", "The tests pass", "--", "true", cwd=project)

    assert done.returncode == 64
    assert "--check, --max" in done.stderr


def test_the_package_of_a_run_is_found_from_the_users_folder_and_by_the_runs_name(
    typed, daemon, project, tmp_path
):
    crashes = agent(tmp_path, "echo Out of memory; exit 9")
    run = json_of(typed(*command(crashes, "--json", check=REPLAY), cwd=project))["run"]

    assert "the agent exited with 9; the agent said: Out of memory" in typed("report", cwd=project).stdout
    assert run in typed("solve", "--solution", "More memory", cwd=project).stdout

    own = daemon.client.get("/v1/check", folder=str(project))["loop"]
    daemon.client.emit([{"type": "edit", "loop": own, "path": "cart.py"}])
    assert json_of(typed("explain", "--json", cwd=project))["loop"] == own
    assert "STOP (same-failure)" in typed("explain", run, cwd=project).stdout


@pytest.mark.parametrize("ending", [("--on-stall", "escalate"), ("--max", "1")])
def test_a_run_that_is_cleaned_up_waits_for_nobody(typed, daemon, project, tmp_path, ending):
    turn = printed("tax") if "--max" in ending else "true"
    result = json_of(typed(*command(agent(tmp_path, turn), "--json", *ending, check=REPLAY), cwd=project))
    assert result["verdict"] == "escalate"

    typed("clean", cwd=project)

    assert daemon.loops()[result["loop"]]["verdict"] == "ok"
    wait_for(lambda: all(item["loop"] != result["loop"] for item in daemon.client.get("/v1/inbox")["items"]))
