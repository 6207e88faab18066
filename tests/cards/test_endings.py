"""What people are told when an item is blocked, and when `on_success` fails."""

import re
import subprocess
from pathlib import Path

import pytest

from loopwarden.locations import program
from tests.support.driving import agent, json_of, starts
from tests.support.waiting import wait_for

MADE = {"check": "test -f made"}
OWN_FILE = {"check": 'test -f "$LOOPWARDEN_ITEM"'}


@pytest.fixture
def told(desk):
    """Gives the notices since the test began."""
    before = len(desk.daemon.notices())
    return lambda: desk.daemon.notices()[before:]


def push(desk):
    """A command that fails until the file `online` exists."""
    return f"test -f {desk.folder}/online || {{ echo remote refused; exit 7; }}; echo >>{desk.folder}/pushed"


def run_words(desk, on_success):
    script = agent(desk.folder, "echo >made")
    contract = ["--goal", "Go", "--check", MADE["check"], "--max", "3"]
    return ["run", "--json", *contract, "--on-success", on_success, "--", script]


def test_a_run_whose_on_success_fails_is_not_done_until_it_is_repeated(desk, told):
    words = run_words(desk, push(desk))
    failed = desk.cli(*words)
    result, (notice,), (item,) = json_of(failed), told(), desk.inbox()
    assert (failed.returncode, result["verdict"], result["rule"]) == (3, "escalate", "on-success")
    assert (notice["kind"], notice["evidence"]) == ("escalate", ["remote refused"])
    assert "exited with 7" in item["summary"]
    assert (result["best"], result["checkpoints"][-1]["against_best"]) == (1, "better")
    wait_for(Path(item["report"]).exists)
    assert "`test -f made` fails" not in Path(item["report"]).read_text()
    assert desk.daemon.loops()[result["loop"]]["verdict"] == "escalate"
    assert desk.cli(*words).returncode == 3
    (desk.folder / "online").touch()
    assert desk.cli(*words).returncode == 0
    assert [each["kind"] for each in told()] == ["escalate", "done"]
    assert (starts(desk.folder), desk.inbox(), (desk.folder / "pushed").read_text()) == (1, [], "\n")


def test_a_run_is_not_done_while_on_success_runs_and_an_interruption_does_not_lose_it(desk, told):
    words = run_words(desk, f"test -f {desk.folder}/began || {{ touch {desk.folder}/began; sleep 600; }}")
    with subprocess.Popen([*program(), *words], cwd=desk.repo, env=desk.daemon.env) as running:
        wait_for((desk.folder / "began").exists)
        mine = [
            each for name, each in desk.daemon.loops().items() if "/go-" in name and each["verdict"] == "ok"
        ]
        running.terminate()
    assert "on_success has yet to end" in mine[-1]["summary"]
    assert told() == []
    assert desk.cli(*words).returncode == 0
    assert ([each["kind"] for each in told()], starts(desk.folder)) == (["done"], 1)


@pytest.mark.parametrize(
    ("archetype", "tables", "status"),
    [
        ("convergence", {"exit": MADE}, "done"),
        ("watch", {"iteration": MADE}, "watching"),
        ("burn-down", {"exit": MADE, "state": {"items": ["made"]}}, "done"),
        ("discovery", {"exit": {"quiet_rounds": 1}}, "done"),
    ],
)
async def test_a_card_whose_on_success_fails_waits_for_a_retry(desk, told, archetype, tables, status):
    desk.write(archetype, "echo >made", stop={"on_success": push(desk)}, **tables)
    result, (item,) = await desk.run(), desk.inbox()
    assert (result.exit_code, result.rule, desk.state.status) == (3, "on-success", "waiting")
    assert [each["kind"] for each in told() if each["loop"] == item["loop"]] == ["escalate"]
    assert item["evidence"] == ["remote refused"]
    (desk.folder / "online").touch()
    desk.answer("retry")
    desk.daemon.client.post("/v1/cards/refresh")
    wait_for(lambda: desk.state.status == status)
    assert (starts(desk.folder), desk.inbox(), (desk.folder / "pushed").read_text()) == (1, [], "\n")
    assert desk.daemon.loops()[item["loop"]]["verdict"] == "done"


@pytest.mark.parametrize(("fails", "lanes"), [("true", 1), ("echo $$ >>junk", 1), ("true", 2)])
async def test_a_blocked_item_is_one_notice_whose_command_works(desk, told, fails, lanes):
    does = f'if test -f "$here/able"; then echo >a; else {fails}; fi'
    iteration = OWN_FILE | {"lanes": lanes}
    desk.write("burn-down", does, state={"items": ["a"]}, iteration=iteration, exit={"check": "true"})
    await desk.run()
    (notice,), (item,) = told(), desk.inbox()
    (command,) = re.findall("`loopwarden (.*?)`", notice["next"])
    assert (notice["kind"], notice["summary"]) == ("escalate", item["summary"])
    assert command == f"inbox retry {item['id']}"
    wait_for(Path(item["report"]).exists)
    assert command in (report := Path(item["report"]).read_text())
    assert "--override" not in report
    (desk.folder / "able").touch()
    assert desk.cli(*command.split()).returncode == 0
    await desk.run()
    assert desk.statuses() == {"a": "done"}


async def test_a_run_with_on_success_keeps_its_pass_as_the_best_checkpoint(desk, told):
    desk.write("convergence", "echo >made", exit=MADE, stop={"on_success": "true"})
    assert (await desk.run()).result.best == 1
    assert [each["kind"] for each in told()] == ["done"]


async def test_an_item_that_passes_on_its_retry_calls_nobody(desk, told):
    desk.write(
        "burn-down", ["true", "echo >a"], state={"items": ["a"]}, iteration=OWN_FILE, exit={"check": "true"}
    )
    await desk.run()
    assert {each["kind"] for each in told()} == {"done"}


@pytest.mark.parametrize(
    "event",
    [
        {"type": "open", "work_item": True},
        {"type": "open", "on_success": True},
        {"type": "finish"},
        {"type": "handover", "summary": "It is blocked", "command": "true"},
    ],
)
def test_only_the_driver_holds_a_notice_back_or_ends_a_loop(daemon, event):
    (outcome,) = daemon.client.emit([{"loop": "not-driven", "source": "mcp", **event}])
    assert (outcome["status"], "the driver" in outcome["reason"]) == ("rejected", True)
