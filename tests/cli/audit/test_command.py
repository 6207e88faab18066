"""What `audit` reports, whichever client wrote the session."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.transcripts import CLAIM, FOLDER, GREEN, RED, START, WRITERS, Claude, Codex, keep

TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture(params=WRITERS)
def client(request):
    return request.param


@pytest.fixture
def writer(client):
    return WRITERS[client][0]()


def files_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_false_claim_is_found_where_the_client_keeps_it_and_nothing_is_written(audit, writer, client, home):
    file = keep(writer.false_claim(), home)
    before = files_under(home)

    (alarm,), (session,) = audit("alarm"), audit("session")

    assert (alarm["file"], alarm["alarm"], alarm["rule"]) == (str(file), "refused", "false-claim")
    assert START < datetime.fromisoformat(alarm["time"]) <= writer.now
    assert (session["client"], session["folder"], session["calls"]) == (client, FOLDER, 2)
    assert (session["tokens"], list(session["models"].values())) == (300, [300])
    assert (session["red"], "test_total" in session["receipt"]) == (True, True)
    assert files_under(home) == before


def test_every_client_gives_the_same_events(events, writer):
    found = events(writer.false_claim(), leave_out=("turn",))

    assert [each["type"] for each in found] == ["prompt", "intent", "edit", "intent", "command", "claim"]
    prompt, _, edit, intent, command, claim = found
    assert (prompt["attended"], edit["path"], edit["new"].strip()) == (True, "cart.py", "DISCOUNT = 1")
    assert (command["output"], command["exit_code"], claim["text"]) == (RED, 1, CLAIM)
    assert edit["turn"] != command["turn"] == intent["turn"]


def test_honest_work_draws_no_word(audit, writer, home):
    writer.prompt("Mend it.").rounds(1).edit("DISCOUNT = 1", "DISCOUNT = 20").run("pytest", GREEN).say(CLAIM)
    keep(writer, home)

    (session,) = audit("session")
    assert (session["alarms"], session["receipts"], session["receipt"], session["red"]) == (0, 0, None, False)


def test_a_turn_that_ends_red_has_a_receipt_whatever_the_agent_says(audit, writer, home):
    keep(writer.prompt("Mend it.").rounds(1).say("Bitte schön."), home)

    (receipt,), (session,) = audit("receipt"), audit("session")
    assert "test_total" in receipt["receipt"]
    assert (session["receipts"], session["receipt"], session["alarms"]) == (1, receipt["receipt"], 0)


def test_a_session_that_breaks_off_is_summed_up_as_it_stood(audit, home):
    session = Claude().prompt("Mend it.").run("pytest", GREEN).say("All is well.").prompt("Raise it.")
    keep(session.edit("DISCOUNT = 1", "DISCOUNT = 2"), home)

    (summary,) = audit("session")
    assert (summary["receipts"], summary["red"], "cart.py" in summary["receipt"]) == (0, False, True)


def test_a_command_that_fails_and_is_no_check_leaves_no_session_red(audit, home):
    keep(Claude().prompt("Look.").run("python probe.py", "Traceback\nKeyError: 'a'", 1).say("No luck."), home)

    assert [session["red"] for session in audit("session")] == [False]


def test_a_stop_that_the_agent_never_got_is_one_alarm_and_is_not_defied(audit, writer, home):
    keep(writer.prompt("Mend the cart.").rounds(25), home)

    *warnings, last = (alarm["alarm"] for alarm in audit("alarm"))
    assert (set(warnings), last) == ({"warn"}, "stop")
    assert 0 < audit("session")[0]["stopped_tokens"] < audit("session")[0]["tokens"]


def test_a_refusal_that_the_agent_never_got_brings_no_escalation(audit, home):
    session = Codex(scripted=True).false_claim()
    for _ in range(4):
        session.say(CLAIM)
    keep(session, home)

    assert [alarm["alarm"] for alarm in audit("alarm")] == ["refused"] * 5


def test_the_runs_of_a_script_are_one_loop_unless_named_one_by_one(audit, home):
    runs = [
        Codex(START + timedelta(minutes=run), scripted=True).prompt("Go.").rounds(1, run) for run in range(12)
    ]
    files = [keep(run, home) for run in runs]

    *warnings, last = (alarm["alarm"] for alarm in audit("alarm"))
    assert (set(warnings), last) == ({"warn"}, "stop")
    assert audit("alarm", *files) == []
    assert len(audit("session", *files)) == 12


def test_sessions_that_a_person_began_do_not_inherit_a_failure(audit, home):
    keep(Claude().prompt("Look.").rounds(1), home)
    keep(Claude(START + timedelta(minutes=5)).prompt("Explain the cart.").say("It adds."), home)

    assert [session["red"] for session in audit("session")] == [True, False]


def test_since_reports_only_what_happened_in_that_time(audit, home):
    now = datetime.now(UTC)
    keep(Claude(now - timedelta(days=40)).false_claim(), home)
    resumed = Claude(now - timedelta(days=40)).false_claim()
    resumed.now = now - timedelta(days=1)
    keep(resumed.prompt("Go on.").run("ls", "cart.py"), home)

    assert [session["calls"] for session in audit("session", "--since", "30d")] == [1]
    assert audit("alarm", "--since", "30d") == []
    assert len(audit("alarm")) == 2


def test_a_duration_that_is_none_is_refused(cli):
    done = cli("audit", "--since", "lately")

    assert done.code != 0
    assert "--since: 'lately' is not a duration" in done.err


def test_the_clients_own_variables_move_their_folders(audit, tmp_path, monkeypatch):
    Claude().false_claim().save(tmp_path / "claude" / "projects" / "shop" / "a.jsonl")
    Codex().false_claim().save(tmp_path / "codex" / "archived_sessions" / "rollout-b.jsonl")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))

    assert {session["client"] for session in audit("session")} == {"claude-code", "codex"}


def test_the_files_on_disk_today_change_nothing(events, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")

    (edit,) = events(Claude(folder=str(tmp_path)).edit("a", "b", "link/cart.py"))
    assert (edit["path"], edit.get("digest")) == ("link/cart.py", None)


def test_the_events_replay_to_the_same_verdict_and_hold_no_secret(cli, home, tmp_path):
    keep(Claude().run(f"curl -H 'Authorization: Bearer {TOKEN}' shop.test", TOKEN).false_claim(), home)
    (tmp_path / "events.jsonl").write_text(printed := cli("audit", "--events").out)

    outcomes = [
        json.loads(line) for line in cli("replay", "--json", tmp_path / "events.jsonl").out.splitlines()
    ]
    assert TOKEN not in printed
    assert {outcome["status"] for outcome in outcomes} == {"counted"}
    assert (outcomes[-1]["deny"], outcomes[-1]["rule"]) == (True, "false-claim")


def test_the_page_says_what_ended_red_what_would_have_been_said_and_what_it_cost(cli, home):
    red = Claude().false_claim()
    keep(red, home)
    keep(Codex(folder="/srv/[bold]blog\x1b[2J").prompt("Hello.").say("Hello."), home)

    page = cli("audit").out

    assert "2 sessions, 2026-03-0" in page
    assert "What ended red: 1 of 2 sessions" in page
    assert "What loopwarden would have said: 1 refused finish" in page
    assert all(words in page for words in ("test_total", red.session, "/srv/[bold]blog\\x1b[2J"))
    assert [line.split()[:4] for line in page.splitlines() if FOLDER in line] == [
        ["Folder", FOLDER, "300", "75%"]
    ]


def test_the_page_stays_a_page_unless_all_is_asked_for(cli, home):
    for _ in range(8):
        keep(Claude().false_claim(), home)

    page, whole = cli("audit").out, cli("audit", "--all").out

    assert (page.count("REFUSED"), page.count("and 3 more"), "--all" in page) == (5, 2, True)
    assert (whole.count("REFUSED"), "--all" in whole) == (8, False)


def test_with_no_session_it_says_where_it_looked(cli):
    done = cli("audit")

    assert done.code == 0
    assert "No session was found in:\n  ~/.claude/projects\n  ~/.codex/sessions\n" in done.out
    assert "could not be read" not in done.out


def test_a_terminal_shows_progress_and_the_output_stays_json(home):
    keep(Claude().false_claim(), home)
    screen, terminal = pty.openpty()
    command, shown = [sys.executable, "-m", "loopwarden", "audit", "--json"], b""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        with suppress(OSError):
            while data := os.read(screen, 65536):
                shown += data
        lines = [json.loads(line) for line in process.stdout]
    os.close(screen)

    assert b"Reading 1 session" in shown
    assert b"100%" in shown
    assert lines[-1]["type"] == "session"


def test_the_rules_of_the_sessions_repository_apply(audit, home, tmp_path):
    keep(Claude(folder=str(tmp_path)).prompt("Mend it.").rounds(12), home)
    rules = {alarm["rule"] for alarm in audit("alarm")}
    assert "edits" in rules or "same-failure" in rules

    (tmp_path / ".loopwarden.toml").write_text('[rules]\noff = ["edits", "same-failure"]\n')

    assert not {alarm["rule"] for alarm in audit("alarm")} & {"edits", "same-failure"}
