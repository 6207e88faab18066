import json
import subprocess

import pytest

from loopwarden.locations import program
from loopwarden.model.parsing import events_in, parse_event


def edits(loop, count, path="café.py"):
    return [json.dumps({"type": "edit", "loop": loop, "path": path}, ensure_ascii=False)] * count


def column(result, field):
    return [json.loads(line)[field] for line in result.out.splitlines()]


@pytest.mark.parametrize("command", ["emit", "replay"])
@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n\r\n"), ("utf-16", "\r\n")]
)
def test_each_line_gets_its_outcome_however_the_file_was_saved(cli, project, command, encoding, end):
    lines = [*edits(str(project), 4), "{oops", *edits(str(project), 1)]
    (project / "events").write_bytes(end.join(lines).encode(encoding))
    result = cli(command, "--json", "events")
    assert result.code == 0
    assert column(result, "status") == ["counted"] * 4 + ["rejected", "counted"]
    assert "café.py was edited 5 times" in column(result, "reason")[-1]


EDIT = {"type": "edit", "loop": "shop", "path": "café.py"}
LAYOUTS = {
    "an array": json.dumps([EDIT] * 3),
    "an indented array": json.dumps([EDIT] * 3, indent=2),
    "as jq prints": f"{json.dumps(EDIT, indent=2)}\n" * 3,
    "wrapped by hand": f"{json.dumps(EDIT)}\n".replace(", ", ",\n") * 3,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_may_hold_whatever_the_route_takes(cli, tmp_path, layout, encoding):
    content = LAYOUTS[layout].encode(encoding)
    (tmp_path / "events").write_bytes(content)
    assert column(cli("replay", "--json", tmp_path / "events"), "status") == ["counted"] * 3
    assert [parse_event(text).path for text in events_in(content)] == ["café.py"] * 3


def test_emit_sends_an_array_longer_than_one_request_and_rejects_only_its_bad_event(cli, project):
    events = [{"type": "turn", "loop": "shop", "cost": float("nan")}, *[EDIT] * 600]
    (project / "events").write_text(json.dumps(events, indent=1))
    assert column(cli("emit", "--json", "events"), "status") == ["rejected"] + ["counted"] * 600


@pytest.mark.parametrize("layout", ["an array", "an indented array"])
def test_a_document_that_is_cut_short_is_refused_whole(cli, tmp_path, layout):
    (tmp_path / "events").write_text(LAYOUTS[layout][:-12])
    result = cli("replay", tmp_path / "events")
    assert (result.code, result.out) == (65, "")
    assert "not valid JSON" in result.err


@pytest.mark.parametrize("first", ["{", '{"type": "edit",', "[1, 2]", "[INFO] starting"])
def test_a_bad_first_line_costs_no_other_line(cli, tmp_path, first):
    (tmp_path / "events").write_text("\n".join([first, *edits("shop", 2)]))
    assert column(cli("replay", "--json", tmp_path / "events"), "status") == [
        "rejected",
        "counted",
        "counted",
    ]


def test_files_that_were_joined_may_each_begin_with_a_byte_order_mark(cli, tmp_path):
    (tmp_path / "events").write_bytes(f"{json.dumps(EDIT)}\r\n".encode("utf-8-sig") * 2)
    assert column(cli("replay", "--json", tmp_path / "events"), "status") == ["counted"] * 2


def test_a_replay_leaves_nothing_behind(cli, tmp_path, home):
    (tmp_path / "events").write_text("\n".join(edits("shop", 8)))
    assert "STOP  shop  café.py" in cli("replay", tmp_path / "events").out
    assert list(home.iterdir()) == []


def test_what_is_retained_is_listed_by_loop_with_no_terminal_escapes(cli, project):
    (project / "events").write_text("\n".join(edits(project.name, 8, "\x1b[2Jcart.py") + edits("other", 1)))
    cli("emit", "events")
    assert column(cli("outcomes", project.name, "--json"), "loop") == [project.name] * 8
    assert column(cli("notices", project.name, "--json"), "kind") == ["warn", "stop"]
    shown = cli("notices", project.name).out
    assert ("[2Jcart.py" in shown, "\x1b" in shown) == (True, False)


def test_a_pause_denies_nothing_and_keeps_the_verdict(cli, serve, monkeypatch):
    daemon = serve()
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(daemon.config))
    edit = {"type": "edit", "loop": "shop", "path": "cart.py"}

    def intent():
        (outcome,) = daemon.client.emit([edit | {"type": "intent"}])
        return outcome["verdict"], outcome["deny"]

    daemon.client.emit([edit] * 8)
    assert cli("pause", "--for", "soon").code == 64
    assert cli("pause", "--for", "2h").code == 0
    daemon.kill()
    daemon.start()
    assert [intent() for _ in range(4)] == [("stop", False)] * 4
    cli("unpause")
    assert intent() == ("stop", True)


def test_a_closed_pipe_ends_the_command_quietly(tmp_path):
    (tmp_path / "events").write_text("\n".join(edits("shop", 3000)))
    command = [*program(), "replay", "--json", tmp_path / "events"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as replay:
        replay.stdout.close()
        assert (replay.stderr.read(), replay.wait()) == (b"", 141)
