"""`audit` shares its work among processes, and that changes nothing that it says."""

import os
import signal
import subprocess
from datetime import timedelta

import psutil
import pytest

from loopwarden.agents import audit as auditing
from loopwarden.locations import program
from tests.support.transcripts import START, Claude, Codex, keep
from tests.support.waiting import has_ended, wait_for


def test_the_output_is_the_same_however_the_work_is_shared(cli, home, tmp_path, monkeypatch):
    (shop := tmp_path / "shop").mkdir()
    (shop / ".loopwarden.toml").write_text("not rules")
    for number in range(6):
        start = START + timedelta(hours=number)
        keep(Claude(start, scripted=True, folder="/work/script").prompt("Go on.").rounds(2, 2 * number), home)
        keep(first := Claude(start, folder=str(shop)).rounds(9 - number).false_claim(), home)
        resumed = Claude(first.now, folder=str(shop))
        resumed.records = [record | {"sessionId": resumed.session} for record in first.records]
        keep(resumed.rounds(1), home)
        with keep(Codex(start).false_claim(), home).open("a") as file:
            file.write("no JSON\n")

    def output(cores, steps):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
        monkeypatch.setattr(auditing, "_BATCH_STEPS", steps)
        return cli("audit", "--json").out

    whole = output(cores=1, steps=10_000)
    assert output(cores=4, steps=3) == output(cores=2, steps=20) == whole
    assert (whole.count('"type":"session"'), whole.count(".loopwarden.toml: ")) == (24, 1)
    assert '"alarm":"stop"' in whole


def test_a_call_that_is_too_deep_to_hand_over_costs_only_itself(audit, home):
    file = keep(Claude().call("Fetch", {"deep": "HERE"}).false_claim(), home)
    file.write_text(file.read_text().replace('"HERE"', "[" * 600 + "]" * 600))
    assert [each["rule"] for each in audit("alarm")] == ["false-claim"]
    assert [each["reason"] for each in audit("unreadable")] == ["a call is nested too deeply to be judged"]


@pytest.fixture
def running(home):
    """An audit that cannot end, because it has more to print than its pipe holds; and its workers."""
    for number in range(200):
        keep(Claude(START + timedelta(hours=number)).false_claim(), home)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*program(), "audit", "--json"], process_group=0, **pipes) as process:
        process.stdout.readline()
        workers = psutil.Process(process.pid).children()
        assert workers
        yield process, workers
        process.kill()


def test_ctrl_c_ends_it_and_its_workers_without_a_word(running):
    process, workers = running
    os.killpg(process.pid, signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (b"", 130)
    assert all(map(has_ended, workers))


def test_no_worker_outlives_an_audit_that_is_killed(running):
    process, workers = running
    process.kill()
    wait_for(lambda: all(map(has_ended, workers)))


def test_a_dead_worker_is_an_error_that_names_the_session(running):
    process, workers = running
    workers[0].kill()
    said = process.communicate()[1].decode()
    assert (process.returncode, said.count("\n")) == (70, 1)
    assert "the audit stopped at /" in said
    assert "a worker process ended unexpectedly" in said
    assert all(map(has_ended, workers))
