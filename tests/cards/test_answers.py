"""Answers to a card: the daemon's own scheduler goes on with it, or the answer is refused with the reason."""

import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from loopwarden.cards.files import read_card
from loopwarden.errors import BadInput
from loopwarden.locations import program
from tests.cards.conftest import Desk
from tests.support.driving import MAY_PUSH, REPLAY, printed, starts
from tests.support.repos import commit
from tests.support.waiting import wait_for

MADE = {"check": "test -f made"}
MAKES_IT = 'echo >"${LOOPWARDEN_ITEM:-made}"'
PUSHES = f"{MAY_PUSH} && {MAKES_IT}"
HANGS = 'echo $$ >"$here/p"; mv "$here/p" "$here/pid"; exec sleep 600'


def start(desk, archetype, does, **tables):
    """Approves the card and runs it, as a person does. Gives the item that it then waits with."""
    desk.write(archetype, does, approve=False, **tables)
    desk.cli("card", "approve", desk.path, check=True)
    desk.cli("run", desk.path)
    return desk.inbox()[-1]


def start_list(desk, items, does, **tables):
    own_file = {"check": 'test -f "$LOOPWARDEN_ITEM"'}
    state = {"items": items} | tables.pop("state", {})
    return start(desk, "burn-down", does, exit={"check": "true"}, iteration=own_file, state=state, **tables)


def answer(desk, item, action, **grounds):
    return desk.daemon.client.answer_inbox(item["id"], action, **grounds)


def labels(item):
    return {offer["action"]: offer["label"] for offer in item["offers"]}


def finishes(desk):
    wait_for(lambda: desk.state.status == "done" and not read_card(desk.path).is_running())
    return desk.inbox() == []


def start_tampering(desk):
    """The agent skips the test in its only iteration, and would put it back in a second one."""
    test = "def test_total():\n    assert total() == 42\n"
    commit(desk.repo, {**printed("total"), "test_cart.py": test})
    skips = printed() | {"test_cart.py": f"import pytest\n\n\n@pytest.mark.skip\n{test}"}
    turns = [skips, {"test_cart.py": test}]
    return start(desk, "convergence", turns, exit={"check": REPLAY}, stop={"max": 1})


def test_a_card_that_tampered_in_its_only_iteration_offers_extend_and_goes_on(desk):
    item = start_tampering(desk)
    assert (desk.daemon.client.loop(item["loop"])["rule"], item["actions"]) == (
        "tamper",
        ["extend", "dismiss"],
    )
    with pytest.raises(BadInput, match="only a higher maximum lets it go on"):
        answer(desk, item, "resume")
    assert "The card goes on" in answer(desk, item, "extend", max=2, reason="Do not skip it")["result"]
    wait_for(lambda: (desk.folder / "prompt-2").exists() and "Do not skip it" in desk.prompt(2))


def test_the_extend_command_accepts_no_tampering(desk):
    item = start_tampering(desk)
    said = desk.cli("extend", item["loop"], "--max", 2, "--reason", "One more", check=True).stdout
    assert "The maximum is raised, and the halt stays." in said
    (item,) = desk.inbox()
    assert (desk.daemon.client.loop(item["loop"])["rule"], starts(desk.folder)) == ("tamper", 1)
    assert "This accepts the changes to the tests" in answer(desk, item, "resume")["result"]
    wait_for(lambda: (desk.folder / "prompt-2").exists() and "One more" in desk.prompt(2))


def test_a_card_whose_budget_cut_its_only_iteration_short_offers_extend_and_goes_on(desk):
    spends = """printf '{"type": "turn", "cost": 9, "loop": "%s"}' "$LOOPWARDEN_LOOP" | """
    turns = [
        f"{spends}{' '.join(program())} emit; sleep 600",
        f"{spends.replace('9', '1')}{' '.join(program())} emit; {MAKES_IT}",
    ]
    item = start(desk, "convergence", turns, exit=MADE, stop={"max": 1}, budget={"cost": 5})
    assert ("the budget is spent" in item["summary"], item["actions"]) == (True, ["extend", "dismiss"])
    assert "The same budget is given again" in item["offers"][0]["effect"]
    answer(desk, item, "extend", max=2, reason="It is worth it")
    assert finishes(desk)


@pytest.mark.parametrize(
    ("turns", "action"), [(["true", "true"], "retry"), ([PUSHES], "approve")], ids=["blocked", "gate"]
)
def test_an_abandoned_try_is_closed_and_its_budget_never_runs_out(desk, turns, action):
    item = start_list(
        desk, ["a"], [*turns, PUSHES if action == "approve" else MAKES_IT], budget={"minutes": 5}
    )
    answer(desk, item, action)
    assert finishes(desk)
    later = (datetime.now(UTC) + timedelta(minutes=6)).isoformat()
    (outcome,) = desk.daemon.client.emit([{"type": "tick", "loop": item["loop"], "time": later}])
    assert (outcome["verdict"], desk.daemon.client.loop(item["loop"])["run"]["state"]) == ("ok", "closed")
    assert desk.inbox() == []


def test_dismissing_a_change_is_named_a_refusal_and_says_whether_the_agent_runs_again(desk):
    desk.write("convergence", "echo $$ >made", exit=MADE, verification={"person": True}, stop={"max": 2})
    with subprocess.Popen([*program(), "run", desk.path], cwd=desk.repo, env=desk.daemon.env) as running:
        (first,) = wait_for(desk.inbox)
        assert labels(first) == {
            "approve": "Approve",
            "retry": "Ask for changes",
            "dismiss": "Refuse the change",
        }
        assert "the agent runs again" in answer(desk, first, "dismiss", reason="Too short")["result"]
        (last,) = wait_for(desk.inbox)
        assert "no agent runs" in answer(desk, last, "dismiss")["result"]
    assert (running.returncode in (2, 3), starts(desk.folder), "Too short" in desk.prompt(2)) == (
        True,
        2,
        True,
    )


def die_while_a_change_waits(desk):
    desk.write("convergence", "echo $$ >made", approve=False, exit=MADE, verification={"person": True})
    desk.cli("card", "approve", desk.path, check=True)
    with subprocess.Popen([*program(), "run", desk.path], cwd=desk.repo, env=desk.daemon.env) as running:
        wait_for(desk.inbox)
        running.kill()


@pytest.mark.parametrize("ending", ["clean", "new version"])
def test_a_change_no_longer_waits_once_its_run_is_closed(desk, ending):
    die_while_a_change_waits(desk)
    if ending == "clean":
        desk.cli("clean", check=True)
    else:
        desk.write("convergence", MAKES_IT, exit=MADE, version=2)
        desk.cli("run", desk.path, check=True)
    assert desk.inbox() == []


@pytest.mark.parametrize("action", ["approve", "dismiss"])
def test_a_card_that_dies_while_its_change_waits_has_that_one_item(desk, action):
    die_while_a_change_waits(desk)
    (item,) = desk.inbox()
    reply = answer(desk, item, action)
    assert (item["kind"], reply["waits"], reply["result"].endswith("card goes on.")) == (
        "approval",
        False,
        True,
    )
    if action == "dismiss":
        (item,) = wait_for(desk.inbox)
        assert (item["kind"], starts(desk.folder)) == ("approval", 2)
        answer(desk, item, "approve")
    assert finishes(desk)


def test_an_item_that_is_retried_by_hand_says_when_it_runs_and_its_try_is_closed(desk):
    item = start_list(desk, ["a"], ["true", "true"])
    said = desk.cli("items", "retry", desk.path, "a", check=True).stdout
    assert said.endswith(f"It is tried when the card next starts: loopwarden run {desk.path}\n")
    assert desk.daemon.client.loop(item["loop"])["run"]["state"] == "closed"


def test_dismissing_a_pilot_is_named_stopping_the_card(desk):
    pilot = start_list(desk, list("abcde"), MAKES_IT, state={"pilot_over": 3})
    assert (len(desk.inbox()), labels(pilot)) == (1, {"approve": "Approve", "dismiss": "Stop the card"})
    assert "The card stops" in answer(desk, pilot, "dismiss")["result"]
    wait_for(lambda: desk.state.status == "stopped")
    assert (desk.inbox(), desk.daemon.client.offers(pilot["loop"])["offers"]) == ([], [])


def test_a_note_on_a_pilot_reaches_the_agents_of_the_later_items(desk):
    pilot = start_list(desk, list("abcde"), MAKES_IT, state={"pilot_over": 3})
    answer(desk, pilot, "approve", reason="Keep them short")
    assert finishes(desk)
    assert ["Keep them short" in desk.prompt(number) for number in (3, 4, 5)] == [False, True, True]


@pytest.mark.parametrize(
    ("change", "says"),
    [("revoke", "no longer approved"), ("edit", "has changed since"), ("delete", "cannot read it")],
)
def test_an_answer_is_refused_while_the_card_cannot_run_and_works_once_it_can(desk, change, says):
    item, text = start_list(desk, ["a"], PUSHES), desk.path.read_text()
    if change == "revoke":
        desk.cli("card", "revoke", desk.path, check=True)
    elif change == "edit":
        desk.path.write_text(f"{text}# more\n")
    else:
        desk.path.unlink()
    (held,) = [each for each in desk.inbox() if each["id"] == item["id"]]
    assert (held["actions"], says in held["held"]) == (["dismiss"], True)
    for words in (["inbox", "approve", item["id"]], ["inbox", "retry", item["id"]], ["resume", item["loop"]]):
        refused = desk.cli(*words)
        assert (refused.returncode, says in refused.stderr) == (65, True)
    desk.path.write_text(text)
    desk.cli("card", "approve", desk.path, check=True)
    answer(desk, item, "approve")
    assert finishes(desk)


def test_an_answer_about_an_earlier_version_is_refused_with_the_way_to_start_the_new(desk):
    item = start(desk, "convergence", ["echo >other", MAKES_IT], exit=MADE, stop={"max": 1})
    desk.path.write_text(desk.path.read_text() + "# more\n")
    desk.cli("card", "approve", desk.path, check=True)
    with pytest.raises(BadInput, match=f"(?s)A new version.*loopwarden run {desk.path}"):
        answer(desk, item, "extend", max=2, reason="Once more")
    desk.cli("run", desk.path, check=True)
    assert desk.inbox() == []


def test_a_retry_is_refused_while_the_list_is_stuck_and_names_what_to_answer_first(desk):
    stuck = start_list(desk, list("abcd"), f'[ ! -e "$here/able" ] || {MAKES_IT}')
    blocked = desk.inbox()[0]
    with pytest.raises(BadInput, match=f"answer {stuck['id']} first"):
        answer(desk, blocked, "retry")
    (desk.folder / "able").touch()
    answer(desk, stuck, "resume", reason="The disk is mended")
    answer(desk, blocked, "retry")
    wait_for(lambda: desk.statuses() == {"a": "done", "b": "blocked", "c": "blocked", "d": "done"})
    assert "The disk is mended" in desk.prompt(7)


@pytest.mark.parametrize("kind", ["escalation", "blocked"])
def test_what_was_dismissed_goes_on_when_it_is_lifted_from_its_loop(desk, kind):
    if kind == "blocked":
        item = start_list(desk, ["a"], ["true", "true", MAKES_IT])
    else:
        item = start(desk, "convergence", ["true", MAKES_IT], exit=MADE, stop={"on_stall": "escalate"})
    answer(desk, item, "dismiss")
    wait_for(lambda: desk.state.set_aside and not read_card(desk.path).is_running())
    assert (item["kind"], desk.inbox()) == (kind, [])
    assert "The card goes on" in desk.cli("resume", item["loop"], "--reason", "Just make it").stdout
    assert finishes(desk)
    assert "Just make it" in desk.prompt(starts(desk.folder))


def test_a_list_that_was_stopped_is_not_lifted_from_its_loop(desk):
    item = start_list(desk, ["a", "b"], MAKES_IT, stop={"max": 1})
    assert labels(item) == {"extend": "Extend", "dismiss": "Stop the card"}
    answer(desk, item, "dismiss")
    wait_for(lambda: desk.state.status == "stopped")
    refused = desk.cli("extend", item["loop"], "--max", 2, "--reason", "After all")
    assert (refused.returncode, f"loopwarden run {desk.path}" in refused.stderr) == (65, True)


def test_resume_at_a_gate_answers_its_item_and_leaves_the_gate_closed(desk):
    item = start(desk, "convergence", [PUSHES, f"echo >other; {PUSHES}", PUSHES], exit=MADE)
    assert "`push` stays denied" in desk.cli("resume", item["loop"]).stdout
    with pytest.raises(BadInput, match="already answered it with `resume`"):
        answer(desk, item, "approve")
    wait_for(lambda: [each for each in desk.state.questions if each.asked.id != item["id"]])
    desk.cli("approve", item["loop"], check=True)
    assert finishes(desk)


def test_a_gate_that_an_event_has_resumed_is_still_opened_by_its_item(desk):
    item = start(desk, "convergence", PUSHES, exit=MADE)
    desk.daemon.client.emit([{"type": "resume", "loop": item["loop"]}])
    assert desk.inbox()[0]["evidence"] == ["git push"]
    answer(desk, item, "approve")
    assert (finishes(desk), starts(desk.folder)) == (True, 2)


def test_a_work_items_gate_shows_the_command_and_is_once_in_the_digest(desk):
    item = start_list(desk, ["a"], MAY_PUSH.replace("git push", "git push --force origin main"))
    assert "| git push --force origin main\n" in desk.cli("inbox", "show", item["id"]).stdout
    groups = desk.daemon.client.digest()["digest"]["groups"]
    assert [name for name, lines in groups.items() for line in lines if line["loop"] == item["loop"]] == [
        "inbox"
    ]


def test_a_gate_in_the_last_iteration_is_approved_and_then_extended(desk):
    item = start(desk, "convergence", PUSHES, exit=MADE, stop={"max": 1})
    assert (item["evidence"], item["actions"]) == (["git push"], ["approve", "extend", "dismiss"])
    reply = answer(desk, item, "approve")
    assert (reply["waits"], "only a higher maximum" in reply["result"]) == (True, True)
    answer(desk, item, "extend", max=2, reason="Now it may push")
    assert finishes(desk)


def test_a_gate_in_an_items_retry_is_still_a_gate(desk):
    item = start_list(desk, ["a"], ["echo >other", PUSHES, PUSHES])
    assert (item["kind"], item["evidence"][0]) == ("gate", "git push")
    answer(desk, item, "approve")
    assert finishes(desk)


def test_a_stopped_card_waits_and_resume_takes_up_the_same_run(desk):
    item = start(desk, "convergence", ["true", MAKES_IT], exit=MADE)
    assert (item["kind"], desk.state.status) == ("stopped", "stopped")
    answer(desk, item, "resume")
    assert finishes(desk)
    assert desk.daemon.client.loop(item["loop"])["verdict"] == "done"


def test_a_cards_next_run_takes_the_place_of_the_stopped_one(desk):
    first = start(desk, "convergence", "true", exit=MADE)
    said = desk.cli("run", desk.path).stdout
    (second,) = desk.inbox()
    assert f"loopwarden inbox show {second['id']}" in said
    assert second["loop"] != first["loop"]
    assert "the card has started a new run" in desk.cli("resume", first["loop"]).stderr


def test_a_card_whose_waiting_run_was_cleaned_up_starts_again(desk):
    start(desk, "convergence", [PUSHES, MAKES_IT], exit=MADE, stop={"max": 1})
    desk.cli("clean", check=True)
    assert desk.inbox() == []
    assert (desk.cli("run", desk.path).returncode, desk.inbox()) == (0, [])


def test_a_list_that_can_do_no_more_waits_with_the_command_that_starts_it(desk):
    item = start(
        desk,
        "pipeline",
        MAKES_IT,
        exit={"check": "false"},
        state={"items": ["a"]},
        stages=[{"name": "draft", "prompt": "Go", "check": "test -f a"}],
    )
    assert ("nothing more can be done" in item["summary"], item["actions"]) == (True, ["dismiss"])
    assert item["command"] == f"loopwarden run {desk.path}"


@pytest.mark.parametrize("archetype", ["convergence", "burn-down"])
def test_a_killed_card_waits_and_resume_carries_it_on(desk, archetype):
    listed = {"state": {"items": ["made"]}} if archetype == "burn-down" else {}
    desk.write(archetype, [HANGS, MAKES_IT], approve=False, exit=MADE, **listed)
    desk.cli("card", "approve", desk.path, check=True)
    with subprocess.Popen([*program(), "run", desk.path], cwd=desk.repo, env=desk.daemon.env) as running:
        wait_for((desk.folder / "pid").exists)
        running.kill()
    os.kill(int((desk.folder / "pid").read_text()), signal.SIGKILL)
    (item,) = desk.inbox()
    assert "its run was killed" in item["summary"]
    answer(desk, item, "resume", reason="The machine is back")
    assert finishes(desk)
    assert "The machine is back" in desk.prompt(2)


def own_desk(tmp_path, daemon):
    desk = Desk(tmp_path, daemon, None)
    desk.others = set()
    return desk


def test_an_answer_after_a_restart_of_the_daemon_carries_the_card_on(tmp_path, serve):
    desk = own_desk(tmp_path, serve())
    item = start_list(desk, ["a"], ["true", "true", MAKES_IT])
    desk.daemon.kill()
    desk.daemon.start()
    answer(desk, item, "retry")
    assert finishes(desk)


def test_another_daemon_of_the_team_knows_what_holds_the_card(tmp_path, serve, redis_url):
    desk, other = own_desk(tmp_path, serve(f'redis.url = "{redis_url}"')), serve(f'redis.url = "{redis_url}"')
    item = start_list(desk, ["a"], ["true", "true", MAKES_IT])

    def held():
        return next(each["held"] for each in other.client.inbox() if each["id"] == item["id"]) or ""

    desk.path.write_text(desk.path.read_text() + "# more\n")
    wait_for(lambda: "has changed since" in held())
    desk.cli("card", "revoke", desk.path, check=True)
    assert "no longer approved" in held()
    desk.cli("card", "approve", desk.path, check=True)
    wait_for(lambda: not held())
    other.client.answer_inbox(item["id"], "retry")
    assert finishes(desk)
