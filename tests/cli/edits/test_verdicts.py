import json
from pathlib import Path

import pytest

from loopwarden.cli import loop_detector


def track(cli, times):
    return [cli("track", "cart.py").code for _ in range(times)]


def test_track_warns_at_five_and_stops_at_eight_with_the_reports_path_alone(cli, project):
    assert track(cli, 7) == [0, 0, 0, 0, 1, 1, 1]
    for result in (cli("track", "cart.py"), cli("check")):
        assert result.code == 2
        assert "cart.py was edited 8 times" in result.err
        assert "cart.py" in Path(result.out.removesuffix("\n")).read_text()


def test_a_folder_with_no_loop_is_ok(cli, project):
    assert cli("check").code == 0


def test_a_reset_needs_a_new_reason(cli, project):
    track(cli, 8)
    assert cli("reset").code == 65
    assert cli("reset", "--reason", "Use integers").code == 0
    assert cli("check").code == 0
    track(cli, 8)
    assert cli("reset", "--reason", "Use integers").code == 65
    assert cli("check").code == 2
    assert cli("resume").code == cli("check").code == 0


def test_the_callers_thresholds_apply_to_a_daemon_that_was_started_without(cli, project, monkeypatch):
    assert track(cli, 3) == [0, 0, 0]
    monkeypatch.setenv("LOOP_WARN_THRESHOLD", "2")
    assert cli("check").code == 1
    monkeypatch.setenv("LOOP_HARD_THRESHOLD", "3")
    checked = cli("check")
    assert (checked.code, Path(checked.out.strip()).is_file()) == (2, True)
    assert track(cli, 1) == [2]
    monkeypatch.setenv("LOOP_HARD_THRESHOLD", "many")
    assert cli("check").code == 78


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("LOOPWARDEN_RULES__WARN_EDITS", "2"),
        ("LOOPWARDEN_RULES", '{"warn_edits": 2}'),
        ("LOOP_WARN_THRESHOLD", "2.0"),
    ],
)
def test_the_callers_thresholds_can_be_spelt_as_the_settings_allow(
    cli, project, monkeypatch, variable, value
):
    assert track(cli, 3) == [0, 0, 0]
    monkeypatch.setenv(variable, value)
    assert cli("check").code == 1


def test_loop_detector_keeps_the_habits_of_the_script(cli, project):
    def detector(*args):
        return cli(*args, program=loop_detector.program).code

    for _ in range(4):
        assert [detector("--track", "cart.py") for _ in range(8)] == [0, 0, 0, 0, 1, 1, 1, 2]
        assert [detector(), detector("--reset"), detector()] == [2, 0, 0]
    assert detector("--trak") == 64


def test_status_gives_the_counters_under_the_short_name(cli, project):
    track(cli, 5)
    (loop,) = json.loads(cli("status", project.name, "--json").out)["loops"]
    assert (loop["verdict"], loop["rule"], loop["edits"]) == ("warn", "edits", {"cart.py": 5})
    assert any(line.split()[:2] == [project.name, "warn"] for line in cli("status").out.splitlines())
    assert "5  cart.py" in cli("status", project.name).out
    assert cli("status", "nothing-of-the-kind").code == 65


def test_known_failures_are_added_listed_and_removed(cli, project):
    assert cli("known", "add", "a", "b").code == cli("known", "add", "c").code == 0
    assert cli("known", "remove", "b").code == 0
    assert cli("known", "remove", "b").code == 65
    assert cli("known", "list").out == "a\nc\n"


def test_a_contract_is_opened_once_and_extended_on_record(cli, project):
    contract = ("open", "--goal", "Green", "--check", "make test", "--max", "2", "--tokens", "900")
    assert [cli(*contract).code, cli(*contract).code] == [0, 65]
    assert [cli("extend", "--max", "4").code, cli("extend", "--max", "4", "--reason", "Close").code] == [
        65,
        0,
    ]
    contract = json.loads(cli("check", "--json").out)["contract"]
    assert (contract["max"], contract["budget"]) == (4, {"tokens": 900})


def test_three_failed_attempts_escalate(cli, project):
    for approach in ("Round each line", "Use decimals everywhere", "Reorder the discounts"):
        assert cli("attempt", "--approach", approach, "--result", "fail").code == 0
    assert json.loads(cli("check", "--json").out)["verdict"] == "escalate"


def test_a_mistyped_loop_is_not_reported_as_recovered(cli, project):
    typo = f"{project.name}-typo"
    for command in (["reset"], ["resume"], ["extend", "--max", "9"]):
        result = cli(*command, typo, "--reason", "Go on")
        assert (result.code, "no loop is named" in result.err) == (65, True)
    assert "no event has been seen" in cli("check", typo).out


def test_a_loop_can_be_named_by_its_folder(cli, project, monkeypatch):
    track(cli, 5)
    assert "5  cart.py" in cli("status", ".").out
    monkeypatch.chdir(project.parent)
    assert cli("check", project).code == cli("check", f"./{project.name}").code == 1
    assert len(cli("outcomes", project).out.splitlines()) == 5


def test_the_receipt_says_how_the_checks_stand_before_the_agent_finishes(cli, project, shared_daemon):
    assert "no work has been seen" in cli("receipt").out
    run = {"type": "command", "loop": shared_daemon.client.loop_name(None), "command": "pytest"}

    shared_daemon.client.emit([run | {"output": "FAILED test_cart.py::test_total\n1 failed in 1s"}])
    assert cli("receipt") == (0, "loopwarden: pytest fails (test_total).\n", "")

    shared_daemon.client.emit([run | {"output": "1 passed in 1s"}])
    assert "nothing to report" in cli("receipt").out
