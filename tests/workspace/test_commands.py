import asyncio
import subprocess
import time

import pytest

from loopwarden.workspace import commands
from loopwarden.workspace.commands import KEPT_BYTES, run_command
from tests.support.waiting import eventually


def is_gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid.strip()], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


async def test_both_outputs_the_input_and_the_exit_code_come_through(tmp_path):
    script = 'cat; echo "$WORD" >&2; exit 3'
    finished = await run_command(script, cwd=tmp_path, timeout=60, env={"WORD": "two"}, stdin=b"one\xff\n")
    assert (finished.exit_code, finished.output, finished.timed_out) == (3, "one\ufffd\ntwo\n", False)


@pytest.mark.parametrize(
    ("command", "folder", "named"),
    [(["no-such-program"], ".", "no-such-program"), ("true", "gone", "gone"), ([], ".", "empty")],
)
async def test_a_command_that_cannot_start_is_a_result(tmp_path, command, folder, named):
    finished = await run_command(command, cwd=tmp_path / folder, timeout=60)
    assert finished.exit_code == 127
    assert named in finished.output


async def test_long_output_keeps_its_head_and_its_tail(tmp_path):
    finished = await run_command("echo first; yes | head -c 5000000; echo last", cwd=tmp_path, timeout=60)
    assert finished.output.startswith("first\n")
    assert finished.output.endswith("last\n")
    assert f"{5_000_011 - 2 * KEPT_BYTES} bytes left out" in finished.output


async def test_a_flood_is_ended(tmp_path):
    finished = await run_command(["yes"], cwd=tmp_path, timeout=60, most_bytes=100_000)
    assert (finished.flooded, finished.timed_out, finished.exit_code) == (True, False, 124)


async def test_a_time_out_is_a_result(tmp_path):
    finished = await run_command("sleep 600", cwd=tmp_path, timeout=0.05)
    assert (finished.timed_out, finished.exit_code) == (True, 124)


async def test_a_child_left_behind_neither_holds_the_result_back_nor_survives(tmp_path):
    finished = await run_command("sleep 600 & echo $!", cwd=tmp_path, timeout=60)
    assert (finished.exit_code, finished.timed_out) == (0, False)
    await eventually(lambda: is_gone(finished.output))


@pytest.mark.parametrize("loop_is_busy", [False, True], ids=["running", "starting"])
async def test_cancelling_ends_even_children_that_ignore_the_request(tmp_path, monkeypatch, loop_is_busy):
    monkeypatch.setattr(commands, "_GRACE_SECONDS", 0.1)
    script = "trap '' TERM; sleep 600 & echo $! > draft; mv draft pid; wait"
    running = asyncio.create_task(run_command(script, cwd=tmp_path, timeout=600))
    while loop_is_busy and not (tmp_path / "pid").exists():
        await asyncio.sleep(0)
        time.sleep(0.05)  # the command gets ahead of the event loop, as on a loaded machine
    await eventually((tmp_path / "pid").exists)
    running.cancel()
    await asyncio.wait([running])
    await eventually(lambda: is_gone((tmp_path / "pid").read_text()))


async def test_the_daemons_secrets_are_not_passed_on(tmp_path, monkeypatch):
    names = ["LOOPWARDEN_REDIS__URL", "LOOPWARDEN_WEBHOOKS__A__SECRET", "LOOPWARDEN_SINKS", "NOTIFY_SOCKET"]
    for name in names:
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("LOOPWARDEN_STATE_DIR", "passed-on")
    output = (await run_command(["env"], cwd=tmp_path, timeout=60)).output
    assert "hush" not in output
    assert "passed-on" in output
