"""The buttons do what they say, on the Inbox page and on a loop's own."""

import signal
import subprocess

import pytest

from loopwarden.locations import program
from tests.cards.conftest import Desk
from tests.cards.test_answers import MADE, MAKES_IT, PUSHES, finishes, start, start_list
from tests.driver.test_answers import Person
from tests.support.driving import MAY_PUSH
from tests.support.waiting import wait_for
from tests.web.browser.steps import PHONE, go, open_loop

pytestmark = pytest.mark.browser


@pytest.fixture
def desk(tmp_path, serve):
    made = Desk(tmp_path, serve(), None)
    made.others = set()
    return made


@pytest.fixture
def inbox(visit):
    """`inbox(daemon)` is a page that shows the inbox."""

    def open_(daemon, **options):
        go(page := visit(daemon, **options), "inbox")
        return page

    return open_


def at_a_gate(daemon, command="git push", loop="job", **fields):
    sent = [{"type": "open"}, {"type": "intent", "command": command}]
    daemon.client.emit([each | {"loop": loop, **fields} for each in sent])
    return daemon


def press(page, label, reason=""):
    page.get_by_role("main").get_by_role("button", name=label, exact=True).click()
    page.get_by_label("Reason").fill(reason)
    page.get_by_role("dialog").get_by_role("button", name=label, exact=True).click()


def buttons(page):
    return page.locator(".item .actions").get_by_role("button")


def test_an_extended_run_stays_in_the_inbox_with_its_command_and_is_not_on_track(
    tmp_path, serve, inbox, expect
):
    person = Person(tmp_path, serve())
    person.run("echo >other", "echo >made", options=["--max", 1])
    page = inbox(person.daemon, permissions=["clipboard-read", "clipboard-write"])
    expect(buttons(page)).to_have_text(["Extend", "Dismiss"])

    press(page, "Extend", "Name it made")

    expect(page.locator("#toast")).to_contain_text("Nothing runs until you repeat its command")
    expect(buttons(page)).to_have_text(["Dismiss"])
    open_loop(page, person.item["loop"])
    expect(page.locator(".standing header")).to_contain_text("Run ended")
    page.get_by_role("button", name="Copy command").click()
    expect(page.locator("#toast")).to_have_text("The command is copied.")
    assert person.shell(page.evaluate("navigator.clipboard.readText()")).returncode == 0
    assert "Name it made" in person.prompt(2)
    expect(page.locator(".held")).to_have_count(0)


def test_a_dismissed_escalation_is_lifted_from_the_loops_page_and_the_card_goes_on(desk, inbox, expect):
    item = start(desk, "convergence", ["true", MAKES_IT], exit=MADE, stop={"on_stall": "escalate"})
    page = inbox(desk.daemon)
    press(page, "Dismiss")
    expect(page.get_by_text("The inbox is empty")).to_be_visible()
    open_loop(page, item["loop"])
    expect(page.get_by_role("button", name="This was wrong")).to_be_visible()
    press(page, "Resume", "Just make it")
    expect(page.locator("#toast")).to_contain_text("The card goes on")
    assert (finishes(desk), "Just make it" in desk.prompt(2)) == (True, True)


def test_a_revoked_card_refuses_an_open_dialog_and_then_offers_nothing_to_approve(desk, inbox, expect):
    start_list(desk, ["a"], PUSHES)
    page = inbox(desk.daemon)
    expect(buttons(page)).to_have_text(["Approve", "Retry without it", "Dismiss"])
    buttons(page).first.click()
    desk.cli("card", "revoke", desk.path, check=True)
    page.get_by_role("dialog").get_by_role("button", name="Approve").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Not done")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("no longer approved")
    expect(buttons(page)).to_have_text(["Dismiss"])
    expect(page.locator(".held")).to_contain_text("no longer approved")


def test_a_work_items_gate_shows_its_command_wherever_it_can_be_approved(desk, visit, expect):
    item = start_list(desk, ["a"], MAY_PUSH.replace("git push", command := "git push --force origin main"))
    page = visit(desk.daemon)
    expect(page.locator(".item .quoted")).to_have_text(command)
    open_loop(page, item["loop"])
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("dialog").locator(".quoted")).to_have_text(command)


def test_the_buttons_of_a_pilot_and_of_a_change_are_named_for_what_they_do(desk, inbox, expect):
    start_list(desk, list("abcde"), MAKES_IT, state={"pilot_over": 3})
    page = inbox(desk.daemon)
    expect(buttons(page)).to_have_text(["Approve", "Stop the card"])
    press(page, "Stop the card")
    wait_for(lambda: desk.state.status == "stopped")

    desk.path = desk.repo / "other.toml"
    desk.write("convergence", MAKES_IT, approve=False, exit=MADE, verification={"person": True})
    desk.cli("card", "approve", desk.path, check=True)
    with subprocess.Popen([*program(), "run", desk.path], cwd=desk.repo, env=desk.daemon.env) as running:
        try:
            expect(buttons(page)).to_have_text(["Approve", "Ask for changes", "Refuse the change"])
            press(page, "Approve")
            assert running.wait(60) == 0
        finally:
            running.terminate()


def test_an_answer_to_a_frozen_daemon_is_unknown_and_may_be_given_again(serve, inbox, expect):
    daemon = at_a_gate(serve())
    page = inbox(daemon)
    expect(buttons(page)).to_have_count(3)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        press(page, "Approve")
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(
            "It is unknown whether this was done"
        )
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    page.get_by_role("dialog").get_by_role("button", name="Approve").click()
    expect(page.get_by_text("The inbox is empty")).to_be_attached()
    assert daemon.client.loop("job")["contract"]["allow"] == ["push"]


def test_a_lost_reply_is_unknown_and_a_second_try_learns_that_it_was_done(serve, inbox, expect):
    page = inbox(at_a_gate(serve()))
    page.route("**/approve", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Approve")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(
        "It is unknown whether this was done"
    )
    page.get_by_role("dialog").get_by_role("button", name="Approve").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(
        "has already answered it with `approve`"
    )
    expect(page.get_by_role("dialog").get_by_role("alert")).not_to_contain_text("Not done")


def test_an_inbox_that_cannot_be_read_is_not_called_empty(serve, inbox, expect):
    page = inbox(daemon := serve())
    expect(page.get_by_text("The inbox is empty")).to_be_visible()
    daemon.kill()
    expect(page.get_by_role("main")).to_contain_text("The inbox could not be read")
    expect(page.get_by_text("The inbox is empty")).to_have_count(0)


def test_a_long_command_can_be_read_whole_on_a_phone_without_colour_codes(serve, inbox, expect):
    command = f"git push origin {'x' * 1200}"
    page = inbox(at_a_gate(serve(), f"{command} \x1b[31mend\x1b[0m"), **PHONE)
    expect(page.locator(".item .quoted")).to_have_text(f"{command} end")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]


def test_mine_keeps_only_my_items(serve, visit, expect):
    daemon = at_a_gate(at_a_gate(serve('owner = "ana"'), loop="hers", owner="ana"), loop="his", owner="bo")
    go(page := visit(daemon), "inbox")
    expect(page.locator(".item .name")).to_have_text(["hers", "his"])
    page.get_by_text("Mine", exact=True).click()
    expect(page.locator(".item .name")).to_have_text(["hers"])
    press(page, "Approve")
    expect(page.get_by_text("Nothing of yours is in the inbox")).to_be_visible()
