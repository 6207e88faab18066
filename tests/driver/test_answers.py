"""Answers to a run that has no card: the daemon never starts it, so it says how to, and the run waits."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial, reduce
from pathlib import Path

import pytest

from loopwarden.client import Client
from loopwarden.errors import BadInput
from loopwarden.locations import program
from loopwarden.model.driven import joined_notes
from tests.support.driving import MAY_PUSH, agent, json_of, starts
from tests.support.repos import make_repo
from tests.support.waiting import wait_for

MAKES_IT = "echo >made"
HANGS = 'echo $$ >"$here/p"; mv "$here/p" "$here/pid"; exec sleep 600'


class Person:
    """Types commands in a repository, against a daemon of their own."""

    def __init__(self, folder, daemon):
        self.folder, self.daemon, self.repo = folder, daemon, make_repo(folder / "the shop")
        self.cli = partial(daemon.run, cwd=self.repo)

    def words(self, *turns, options=()):
        contract = ["--goal", "It's made", "--check", "test -f made", *map(str, options)]
        return ["run", *contract, "--", agent(self.folder, *turns)]

    def run(self, *turns, options=()):
        return self.cli(*self.words(*turns, options=options))

    def interrupt(self, number, *turns, options=("--max", 3)):
        command = [*program(), *self.words(HANGS, *turns, options=options)]
        with subprocess.Popen(command, cwd=self.repo, env=self.daemon.env) as running:
            wait_for((self.folder / "pid").exists)
            assert (self.loop["run"]["state"], self.daemon.client.inbox()) == ("running", [])
            running.send_signal(number)
        if number == signal.SIGKILL:
            os.kill(int((self.folder / "pid").read_text()), signal.SIGKILL)

    def shell(self, line):
        path = {"PATH": f"{Path(program()[0]).parent}{os.pathsep}{os.environ['PATH']}"}
        return subprocess.run(line, shell=True, env=self.daemon.env | path, capture_output=True, check=False)

    @property
    def item(self):
        (item,) = self.daemon.client.inbox()
        return item

    @property
    def loop(self):
        return max(self.daemon.loops().values(), key=lambda loop: loop["started"])

    def prompt(self, number):
        return (self.folder / f"prompt-{number}").read_text()


@pytest.fixture
def person(tmp_path, serve):
    return Person(tmp_path, serve("autostart = false"))


@pytest.mark.parametrize("way", ["inbox", "loop"])
def test_an_extended_run_still_waits_with_a_command_that_makes_it_go_on(person, way):
    assert person.run("echo >other", MAKES_IT, options=["--max", 1, "--fresh"]).returncode == 3
    item = person.item
    assert item["actions"] == ["extend", "dismiss"]
    words = ["inbox", "extend", item["id"]] if way == "inbox" else ["extend"]

    said = person.cli(*words, "--max", 2, "--reason", "Name it `made`").stdout

    assert (person.item["id"], person.item["kind"], person.item["actions"]) == (
        item["id"],
        "stopped",
        ["dismiss"],
    )
    assert "Nothing runs until you repeat its command" in said
    assert person.item["command"] in said
    assert person.item["command"] in person.cli("inbox").stdout
    assert (person.loop["verdict"], person.loop["run"]["state"]) == ("ok", "halted")
    assert f"{person.loop['short']}  ended " in person.cli("status").stdout
    assert person.shell(person.item["command"]).returncode == 0
    assert "# A person says\n\nName it `made`" in person.prompt(2)
    assert (len(person.daemon.loops()), person.loop["run"]["state"]) == (1, "done")
    assert person.daemon.client.inbox() == []


def test_resume_is_refused_where_no_iteration_is_left(person):
    person.run("echo >other", options=["--max", 1])
    item = person.item
    for words in (["resume", item["loop"]], ["inbox", "resume", item["id"]]):
        refused = person.cli(*words)
        assert (refused.returncode, "no iteration left. Extend it" in refused.stderr) == (65, True)
    assert person.item == item


def test_a_stopped_run_waits_in_the_inbox_and_once_in_the_digest(person):
    assert person.run("true", MAKES_IT, options=["--max", 5]).returncode == 2
    assert (person.item["kind"], person.item["actions"]) == ("stopped", ["resume", "dismiss"])
    assert "1 stopped (" in person.cli("digest").stdout
    reply = json_of(person.cli("resume", person.item["loop"], "--json"))
    assert (reply["status"], reply["verdict"], reply["waits"]) == ("counted", "ok", True)
    assert "1 in the inbox (" in person.cli("digest").stdout
    assert person.shell(reply["command"]).returncode == 0


@pytest.mark.parametrize(("number", "state"), [(signal.SIGKILL, "killed"), (signal.SIGTERM, "interrupted")])
def test_a_run_whose_process_has_gone_says_so_and_waits(person, number, state):
    person.interrupt(number, MAKES_IT)
    wait_for(lambda: person.loop["run"]["state"] == state)
    assert f"its run was {state}" in person.item["summary"]
    assert f"its run was {state}" in person.cli("status").stdout
    assert person.shell(person.item["command"]).returncode == 0
    assert person.daemon.client.inbox() == []


def test_a_run_that_dies_while_no_daemon_runs_waits_after_the_restart(person):
    words = person.words(HANGS, options=["--max", 3])
    with subprocess.Popen([*program(), *words], cwd=person.repo, env=person.daemon.env) as running:
        wait_for((person.folder / "pid").exists)
        person.daemon.kill()
        running.terminate()
    person.daemon.start()
    assert "its run was interrupted" in person.item["summary"]


def test_a_run_that_cannot_start_again_says_why(person):
    options = ["--max", 5, "--entry", f"test ! -e {person.folder}/closed"]
    person.run("true", options=options)
    person.cli("resume", person.item["loop"])
    (person.folder / "closed").touch()
    assert person.shell(person.item["command"]).returncode == 65
    assert "ended with an error: the entry criterion" in person.item["summary"]


def test_a_command_that_holds_a_secret_is_not_offered_for_copying(person):
    person.run("true", options=["--max", 1, "--prompt", f"Use ghp_{'a1B2' * 9}"])
    assert (person.item["command"], "repeat its command" in person.item["held"]) == (None, True)
    assert "ghp_" not in json.dumps(person.daemon.client.history(person.item["loop"]))


def test_the_minutes_of_a_run_do_not_pass_while_it_waits(person):
    person.interrupt(signal.SIGTERM, options=["--max", 3, "--minutes", 10])
    name, later = person.item["loop"], datetime.now(UTC) + timedelta(hours=1)
    sent = [{"type": "tick"}, {"type": "run", "state": "running", "source": "driver"}, {"type": "tick"}]
    outcomes = person.daemon.client.emit([each | {"loop": name, "time": later.isoformat()} for each in sent])
    assert [each["verdict"] for each in outcomes] == ["ok"] * 3
    at_last = {"type": "tick", "loop": name, "time": (later + timedelta(minutes=10)).isoformat()}
    assert person.daemon.client.emit([at_last])[0]["rule"] == "budget"


def test_an_approved_gate_is_open_and_the_prompt_no_longer_forbids_it(person):
    person.run(*[f"{MAY_PUSH} && {MAKES_IT}"] * 2, options=["--max", 4])
    assert (person.item["evidence"], person.item["gate"]) == (["git push"], "push")
    reply = json_of(person.cli("approve", person.item["loop"], "--json"))
    assert person.shell(reply["command"]).returncode == 0
    assert ["Do not push" in person.prompt(number) for number in (1, 2)] == [True, False]


def test_a_dismissed_run_waits_again_once_its_halt_is_lifted(person):
    person.run("true", options=["--max", 5])
    item = person.item
    assert "the loop stays halted" in person.cli("inbox", "dismiss", item["id"]).stdout
    assert person.daemon.client.inbox() == []
    offered = person.daemon.client.offers(item["loop"])["offers"]
    assert [each["label"] for each in offered] == ["Resume", "Extend", "This was wrong"]
    assert "It still waits in the inbox" in person.cli("wrong", item["loop"]).stdout
    assert person.item["command"] == item["command"]


def test_a_run_that_its_command_no_longer_finds_is_closed(person):
    person.run("true", "true", options=["--max", 5])
    first = person.item
    person.shell(first["command"])
    assert (starts(person.folder), person.item["loop"] != first["loop"]) == (2, True)
    refused = person.cli("resume", first["loop"])
    assert (refused.returncode, "has taken its place" in refused.stderr) == (65, True)
    person.cli("clean", "--all")
    assert person.daemon.client.inbox() == []


@pytest.mark.parametrize("second", ["approve", "dismiss"])
def test_of_two_answers_at_once_one_is_taken_and_the_other_is_told_so(person, second):
    client = person.daemon.client
    client.emit([{"type": "open", "loop": "job"}, {"type": "intent", "loop": "job", "command": "git push"}])
    identifier = person.item["id"]

    def give(action):
        try:
            return client.answer_inbox(identifier, action)["answer"]["action"]
        except BadInput as refusal:
            return str(refusal)

    with ThreadPoolExecutor() as threads:
        taken, refusal = sorted(threads.map(give, ["resume", second]), key=len)
    assert f"has already answered it with `{taken}`" in refusal
    loop = client.loop("job")
    assert (loop["verdict"] == "ok", loop["contract"].get("allow") == ["push"]) == (
        taken != "dismiss",
        taken == "approve",
    )


@pytest.mark.parametrize("words", [["inbox", "approve", "ID"], ["resume", "job"]], ids=["item", "loop"])
def test_an_answer_that_gets_no_reply_is_unknown(person, typed, monkeypatch, words):
    daemon = person.daemon
    daemon.client.emit(
        [{"type": "open", "loop": "job"}, {"type": "intent", "loop": "job", "command": "git push"}]
    )
    words = [person.item["id"] if word == "ID" else word for word in words]
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(daemon.config))
    monkeypatch.setattr(Client.__init__, "__defaults__", (None, True, 0.5))
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        given = typed(*words, cwd=person.repo)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert (given.returncode, "it is unknown whether this was done" in given.stderr) == (69, True)


def test_an_answer_that_no_daemon_was_there_for_is_not_called_unknown(person):
    person.daemon.stop()
    given = person.cli("resume", "job")
    assert ("no daemon is running" in given.stderr, "unknown" in given.stderr) == (True, False)


def test_a_long_command_at_a_gate_is_shown_whole_and_without_colour_codes(person):
    command = f"git push origin main --push-option={'x ' * 700}\x1b[31mend\x1b[0m"
    person.daemon.client.emit(
        [{"type": "open", "loop": "job"}, {"type": "intent", "loop": "job", "command": command}]
    )
    shown = json.loads(person.cli("inbox", "show", person.item["id"], "--json").stdout)
    assert shown["evidence"] == [f"git push origin main --push-option={'x ' * 700}end"]


def test_every_note_that_is_given_before_the_run_goes_on_reaches_its_agent(person):
    person.run("true", MAKES_IT, options=["--max", 3])
    loop, command = person.item["loop"], person.item["command"]
    person.cli("reset", loop, "--reason", "Start from the name", check=True)
    person.cli("resume", "--reason", "Name it made", check=True)
    person.cli("extend", "--max", 5, "--reason", "Leave it empty", check=True)
    person.cli("resume", "--reason", "Leave it empty", check=True)
    assert person.shell(command).returncode == 0
    assert "says\n\nStart from the name\n\nName it made\n\nLeave it empty\n\n# " in person.prompt(2)


def test_the_oldest_notes_give_way_to_new_ones():
    notes = reduce(joined_notes, [letter * 1500 for letter in "abc"], "")
    assert notes == f"{'b' * 1500}\n\n{'c' * 1500}"


def test_an_answer_that_is_given_twice_is_told_that_the_halt_has_gone(person):
    person.run(f"{MAY_PUSH} && {MAKES_IT}", options=["--max", 3])
    words = ["inbox", "approve", person.item["id"]]
    person.cli(*words, check=True)
    assert "No halt is left to lift. Nothing runs until" in person.cli(*words).stderr


def test_a_run_whose_on_success_failed_is_not_said_to_have_missed_its_goal(person):
    person.run(MAKES_IT, options=["--max", 1, "--on-success", f"test -f {person.folder}/mended"])
    assert person.item["held"].startswith("Only `on_success` is left to do.")
    assert person.item["summary"] not in person.item["evidence"]
    person.cli("resume", check=True)
    assert person.item["summary"] == "its run has ended; the check passes, but `on_success` has not succeeded"
    (person.folder / "mended").touch()
    assert (person.shell(person.item["command"]).returncode, starts(person.folder)) == (0, 1)
