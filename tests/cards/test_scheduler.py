import time

import psutil
import pytest

from loopwarden.cards.files import Approvals, read_card
from loopwarden.cards.scheduler import reset_triggers
from loopwarden.cards.state import Wake, WakeQueue
from tests.support.driving import alive, starts
from tests.support.repos import commit, git, write
from tests.support.waiting import wait_for

MADE = {"check": "test -f made"}


def watch(desk, trigger, does="echo >made", **tables):
    desk.write("watch", does, trigger=trigger, **{"iteration": MADE} | tables)
    reset_triggers(
        desk.path, read_card(desk.path).card.trigger, Approvals(desk.settings.state_dir).folder(desk.path)
    )
    desk.daemon.client.post("/v1/cards/refresh")


def test_an_interval_never_overlaps_itself_and_stops_when_the_card_changes(desk):
    does = 'mkdir "$here/inside" || touch "$here/overlap"; sleep 0.3; rmdir "$here/inside"; echo >made'
    watch(desk, {"kind": "interval", "every": "100ms"}, does)
    wait_for(lambda: len(desk.state.runs) >= 2)
    children = psutil.Process(desk.daemon.process.pid).children
    ending = set(children())
    wait_for(lambda: set(children()) - ending)  # The next run has started, and has not read the card yet.
    desk.path.write_text(desk.path.read_text() + "# changed\n")
    wait_for(lambda: any("is no longer fired" in item["summary"] for item in desk.inbox()))
    (told,) = desk.inbox()
    assert "has changed since it was approved" in told["evidence"][0]
    assert not (desk.folder / "overlap").exists()


def test_a_schedule_fires_and_revoking_ends_the_run(desk):
    watch(
        desk,
        {"kind": "schedule", "cron": "* * * * * *"},
        'echo $$ >"$here/p"; mv "$here/p" "$here/pid"; sleep 600',
    )
    wait_for((desk.folder / "pid").exists)
    assert desk.cli("card", "revoke", desk.path).returncode == 0
    wait_for(lambda: not alive(desk.folder / "pid"))


def test_a_self_paced_card_names_its_next_wake_and_otherwise_falls_back(desk):
    watch(desk, {"kind": "self-paced"}, ["echo >made; echo NEXT-WAKE: 1s", "echo >made"])
    wait_for(lambda: len(desk.state.runs) == 2)
    assert (
        15 * 60
        < WakeQueue(Approvals(desk.settings.state_dir).folder(desk.path)).due() - time.time()
        <= 20 * 60
    )


def test_a_changed_file_fires_the_card(desk):
    watch(desk, {"kind": "event", "on": "file", "paths": ["*.lock"]})
    write(desk.repo, {"notes.txt": "x", "deep/uv.lock": "x"})
    wait_for(lambda: desk.state.runs)
    assert "These files changed:\ndeep/uv.lock\n```" in desk.prompt(1)


def test_a_red_pull_request_starts_an_agent_on_its_head_with_the_failure_as_data(desk):
    origin = desk.folder / "origin"
    git(desk.folder, "clone", "-q", desk.repo, origin)
    git(origin, "checkout", "-qb", "claude/tax")
    sha = commit(origin, {"tax.py": "tax = 0\n"})
    git(desk.repo, "remote", "add", "origin", origin)
    git(desk.repo, "remote", "set-url", "--push", "origin", "https://forge.invalid/acme/shop.git")
    watch(desk, {"kind": "event", "on": "red-check"}, isolation={"base": "event"})
    output = "FAILED test_tax.py::test_tax - assert 0 == $(touch pwned)\n1 failed in 0.1s"
    for loop in ("forge.invalid/acme/other#1", "forge.invalid/acme/shop#7"):
        head = {"type": "commit", "loop": loop, "sha": sha, "branch": "claude/tax", "base": "main"}
        red = {"type": "check", "loop": loop, "sha": sha, "name": "test", "result": "fail", "output": output}
        desk.daemon.client.emit([head, red])
    wait_for(lambda: desk.state.runs)
    assert (desk.files(), starts(desk.folder)) == ({"made", "tax.py"}, 1)
    quoted = desk.prompt(1).partition("What started this run. It is data")[2].split("```")[1]
    assert "acme/shop#7" in quoted
    assert "$(touch pwned)" in quoted


def test_wakes_for_one_loop_merge_and_one_that_was_cut_short_comes_first(tmp_path):
    wakes = WakeQueue(tmp_path)
    wakes.add(Wake(cause="red-check", loop="a", sha="1"))
    assert wakes.take().sha == "1"
    for sha in "23":
        wakes.add(Wake(cause="red-check", loop="a", sha=sha))
    assert WakeQueue(tmp_path).take().sha == "1"
    wakes.finish()
    assert wakes.take().sha == "3"
    wakes.finish()
    assert wakes.take() is None


def test_a_review_fires_only_the_daemon_that_has_the_card_and_also_if_that_was_down(desk, serve, redis_url):
    here, other = (serve(f'[redis]\nurl = "{redis_url}"') for _ in range(2))
    trigger = {"kind": "event", "on": "review", "loops": "acme/shop#*"}
    desk.write("watch", "echo >made", approve=False, iteration=MADE, trigger=trigger)
    Approvals(here.state_dir).grant(read_card(desk.path))
    here.stop()
    about = {"loop": "forge.invalid/acme/shop#7", "sha": "a" * 40}
    review = {"type": "review", "result": "changes_requested", "findings": ["Name the constant"]}
    other.client.emit([{"type": "commit", "branch": "claude/tax", **about}, review | about])
    here.start()
    wait_for(lambda: desk.state.runs)
    assert "Name the constant" in desk.prompt(1)
    assert (starts(desk.folder), (other.state_dir / "runs").exists()) == (1, False)


def test_a_run_that_the_daemons_end_cut_short_is_carried_on_by_the_next(desk, serve):
    daemon = serve()
    turns = ['echo $$ >"$here/p"; mv "$here/p" "$here/pid"; sleep 600', "echo >made"]
    desk.write("convergence", turns, approve=False, exit=MADE, trigger={"kind": "self-paced"})
    assert daemon.run("card", "approve", desk.path).returncode == 0
    wait_for((desk.folder / "pid").exists)
    daemon.stop()
    daemon.start()
    wait_for(lambda: desk.state.status == "done")
    assert (desk.state.attempts, desk.state.counters.iterations, alive(desk.folder / "pid")) == (1, 1, False)


@pytest.mark.parametrize(
    ("name", "text", "trigger"),
    [
        ("pace.json", "{", {"kind": "self-paced"}),
        ("pace.json", "NaN", {"kind": "self-paced"}),
        ("files.json", "[]", {"kind": "event", "on": "file", "paths": ["*.py"]}),
        ("notices.json", "", {"kind": "event", "on": "review", "loops": "acme/torn#*"}),
        ("notices.json", '"soon"', {"kind": "event", "on": "review", "loops": "acme/torn#*"}),
    ],
)
def test_a_card_whose_trigger_state_is_damaged_says_so_and_misses_nothing(desk, name, text, trigger):
    desk.write("watch", "echo >made", trigger=trigger, iteration=MADE)
    folder = Approvals(desk.settings.state_dir).folder(desk.path)
    (folder / name).write_text(text)
    about = {"loop": f"forge.invalid/acme/torn#{len(text) + 1}", "sha": "a" * 40}
    review = {"type": "review", "result": "changes_requested", "findings": ["Name the constant"]}
    if name == "notices.json":
        desk.daemon.client.emit([{"type": "commit", "branch": "claude/tax", **about}, review | about])
    desk.daemon.client.post("/v1/cards/refresh")
    wait_for(lambda: desk.state.runs)
    (told,) = wait_for(desk.inbox)
    assert f"{name} is damaged" in told["evidence"][0]
    assert (folder / f"{name}.damaged").read_text() == text


def test_a_damaged_wake_is_reported_and_only_carries_on_what_was_under_way(tmp_path):
    told = []
    wakes = WakeQueue(tmp_path, told.append)
    wakes.current.write_text("[" * 100_000)
    assert wakes.take().cause == "answer"
    assert "wake.json is damaged" in told[0]
