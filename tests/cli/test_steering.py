import json
import re

import pytest

from tests.support.forge_story import failing, sha
from tests.support.story import pytest_output

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture
def pull(tmp_path):
    """The tests share a daemon, so each has a repository of its own."""
    return f"forge.example/acme/{tmp_path.name}#7"


@pytest.fixture
def emit(cli, project, tmp_path):
    def send(*events, loop=f"shop-{tmp_path.name}"):
        (file := tmp_path / "events.jsonl").write_text(
            "\n".join(json.dumps({"loop": loop} | each) for each in events)
        )
        return json.loads(cli("emit", str(file), "--json").out.splitlines()[-1])

    return send


def replayed(cli, file):
    last = json.loads(cli("replay", str(file), "--json").out.splitlines()[-1])
    return last["verdict"], last["rule"]


def red_head(number):
    head = {"type": "commit", "sha": sha(number), "branch": "fix", "base": "main", "agent": True}
    return head, {"type": "check", "sha": sha(number), "result": "fail", "output": failing("total")}


def iteration(number):
    """The failure lies in the middle of the output, which the stored excerpt leaves out."""
    noise = "".join(f"step {number}.{n} of the set-up\n" for n in range(200))
    output = f"{noise}token={TOKEN}\n{pytest_output(['total'])}{noise}"
    edit = {"type": "edit", "path": "cart.py", "old": f"a = {number}", "new": f"a = {number + 1}"}
    return edit, {"type": "check", "result": "fail", "output": output}


def test_it_lifts_a_pull_requests_stop_and_is_counted(cli, emit, pull, tmp_path):
    assert emit(*red_head(1), *red_head(2), loop=pull)["verdict"] == "stop"
    lifted = cli("wrong", pull.partition("/")[2], "--export", str(tmp_path / "alarm.jsonl"))
    assert (lifted.code, cli("check", pull).code) == (0, 0)
    assert "Called wrong: same-failure 1" in cli("status", pull).out
    assert re.search(r"Called wrong so far: .*same-failure \d", cli("digest").out)
    assert replayed(cli, tmp_path / "alarm.jsonl") == ("stop", "same-failure")
    again = cli("wrong", pull)
    assert (again.code, "has no warning" in again.err) == (65, True)
    assert cli("wrong", pull, "--export").out == (tmp_path / "alarm.jsonl").read_text()


@pytest.mark.parametrize(("before", "after"), [(0, 0), (510, 0), (0, 510)])
def test_an_export_replays_to_the_same_verdict_whatever_the_history_has_lost(
    cli, emit, tmp_path, before, after
):
    def idle(count):
        return [{"type": "turn", "tools": 1}] * count

    opening = {"type": "open", "goal": "The tests pass", "max": 9}
    last = emit(opening, *idle(before), *iteration(1), *iteration(2), *idle(after))
    assert (last["verdict"], last["rule"]) == ("stop", "same-failure")
    cli("wrong", last["loop"], "--export", str(file := tmp_path / "alarm.jsonl"))
    assert replayed(cli, file) == ("stop", "same-failure")
    assert TOKEN not in file.read_text()
    assert ('"type": "state"' in file.read_text()) == bool(before or after)


def test_an_export_carries_the_repositorys_rules_and_others_can_be_tried(cli, project, tmp_path):
    (project / ".loopwarden.toml").write_text("[rules]\nwarn_edits = 2\n")
    assert [cli("track", "cart.py").code for _ in range(2)] == [0, 1]
    cli("wrong", "--export", str(file := tmp_path / "alarm.jsonl"))
    (project / ".loopwarden.toml").write_text("[rules]\nwarn_edits = 3\n")
    assert replayed(cli, file) == ("warn", "edits")
    assert "WARN" not in cli("replay", str(file), "--rules", ".loopwarden.toml").out.upper()


def test_the_daemon_takes_no_facts_from_outside(cli, emit, pull, tmp_path):
    emit(*red_head(1), *red_head(2), loop=pull)
    cli("wrong", pull, "--export", str(file := tmp_path / "alarm.jsonl"))
    assert {json.loads(line)["status"] for line in cli("emit", str(file), "--json").out.splitlines()} == {
        "rejected"
    }
    forged = {"type": "check", "result": "fail", "facts": {"triage": {"result": "pass"}}}
    assert emit({"type": "open", "goal": "The tests pass"}, forged)["verdict"] == "ok"


def test_a_damaged_export_names_its_line(cli, emit, pull, tmp_path):
    emit(*red_head(1), *red_head(2), loop=pull)
    (file := tmp_path / "alarm.jsonl").write_text(cli("wrong", pull, "--export").out[:-40])
    damaged = cli("replay", str(file))
    assert (damaged.code, "line 5 of the export" in damaged.err) == (65, True)


def test_an_export_that_cannot_be_written_lifts_nothing(cli, emit, pull, tmp_path):
    emit(*red_head(1), *red_head(2), loop=pull)
    assert cli("wrong", pull, "--export", str(tmp_path / "missing/alarm.jsonl")).code == 65
    assert cli("check", pull).code == 2


def test_it_lifts_a_local_stop_and_keeps_the_rule_quiet_on_that_file_alone(cli, project):
    def track(name):
        return [cli("track", name).code for _ in range(8)][-1]

    (project / "tax.py").touch()
    assert (track("cart.py"), cli("wrong").code) == (2, 0)
    assert (track("cart.py"), track("tax.py")) == (0, 2)
    assert json.loads(cli("status", project.name, "--json").out)["loops"][0]["wrong"] == {"edits": 1}
