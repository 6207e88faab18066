import json

from tests.support.story import pytest_output


def test_the_receipt_is_in_its_own_command_in_status_and_in_the_digest(cli, project, shared_daemon):
    loop = shared_daemon.client.loop_name()
    assert json.loads(cli("receipt", "--json").out) == {"loop": loop, "seen": False, "receipt": None}
    assert "no work has been seen" in cli("receipt").out

    edit = {"type": "edit", "loop": loop, "path": "cart.py", "old": "a = 1", "new": "a = 2"}
    red = {"type": "command", "loop": loop, "command": "pytest", "exit_code": 1}
    shared_daemon.client.emit(
        [edit, red | {"output": pytest_output(["total"], 3)}, {"type": "claim", "loop": loop}]
    )
    told = cli("receipt")
    assert (told.code, told.out.startswith("loopwarden: "), "test_total" in told.out) == (0, True, True)
    assert json.loads(cli("receipt", loop, "--json").out)["receipt"] == told.out.strip()
    for command in (["status"], ["status", loop], ["digest"]):
        assert told.out.strip().removeprefix("loopwarden: ") in cli(*command).out

    green = red | {"exit_code": 0, "output": pytest_output([], 4)}
    shared_daemon.client.emit([edit | {"old": "a = 2", "new": "a = 3"}, green])
    assert "nothing to report" in cli("receipt").out


def test_a_long_list_shows_a_page_with_what_needs_a_person_first(cli, serve, monkeypatch):
    daemon = serve()
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(daemon.config))
    daemon.client.emit([{"type": "edit", "loop": "oldest", "path": "x", "digest": f"{n}"} for n in range(12)])
    daemon.client.emit([{"type": "check", "loop": "failing", "result": "fail", "failures": ["test_total"]}])
    daemon.client.emit([{"type": "edit", "loop": f"svc-{n}", "path": "x"} for n in range(129)])

    _, *rows, note = cli("status").out.splitlines()
    assert (len(rows), rows[0].split()[:2]) == (100, ["oldest", "stop"])
    assert rows[1].split()[:2] == ["failing", "ok"]
    assert note == "And 31 more (31 ok). `loopwarden status --all` lists them all."

    _, *rows = cli("status", "--all").out.splitlines()
    assert {row.split()[0] for row in rows} == set(daemon.loops())
    assert len(json.loads(cli("status", "--json").out)["loops"]) == 131


def test_a_red_pull_request_whose_job_has_no_log_says_that_a_check_fails(cli, serve, monkeypatch):
    daemon = serve()
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(daemon.config))
    about = {"loop": "forge.invalid/acme/shop#7", "sha": "a" * 40}
    failed = {"type": "check", "name": "tests", "result": "fail"}
    daemon.client.emit([{"type": "commit", "branch": "fix", **about}, failed | about])

    assert cli("status").out.splitlines()[1].endswith("a check fails")
