import socket
from urllib.parse import urlencode

import pytest

from tests.web.browser import night
from tests.web.browser.night import Shift
from tests.web.browser.steps import PHONE, go, names, open_loop, region

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=window.ran=1><b>bold</b>"


def decide(page, within, action, reason=""):
    within.get_by_role("button", name=action).click()
    page.get_by_label("Reason").fill(reason)
    page.get_by_role("dialog").get_by_role("button", name=action).click()


def test_what_needs_a_person_comes_first_and_the_list_can_be_narrowed(morning, visit, expect):
    page = visit(morning)
    expect(page.get_by_role("heading", level=1)).to_have_text("3 things need you")
    expect(page).to_have_title("(3) loopwarden")
    assert names(page).all_inner_texts()[:5] == [
        *(night.RELEASE, night.MIGRATION, "acme/shop#482"),
        *("shop@fix-coupons", "storefront@dark-mode"),
    ]
    expect(region(page, "What happened")).to_contain_text("3 escalated")

    page.get_by_label("Search loops").fill("THEME.css")
    expect(names(page)).to_have_text(["storefront@dark-mode"])
    page.get_by_label("Search loops").fill("billing")
    page.get_by_role("button", name="Done: 1").click()
    expect(names(page)).to_have_text(["acme/billing#131"])
    page.get_by_label("Kind of loop").select_option("Schedule")
    expect(page.get_by_text("No loop matches")).to_be_visible()


def test_a_loop_shows_its_course_its_edits_its_attempts_and_its_reasons(morning, visit, expect):
    page = visit(morning)
    open_loop(page, night.MIGRATION)
    expect(page.get_by_role("img", name="Failing tests by iteration: 7, 5, 3, 2, 2, 2")).to_be_visible()
    expect(region(page, "Attempts").locator("li").first.locator(".added")).to_contain_text(night.TOTALS[5])
    records = morning.client.get("/v1/history", loop=night.MIGRATION)["records"]
    reasons = [record["outcome"]["reason"].replace("`", "") for record in reversed(records)]
    expect(region(page, "Timeline").locator(".reason")).to_have_text(reasons)

    open_loop(page, night.ROUNDING)
    expect(page.get_by_role("img", name="Failing tests by iteration: 7, 4, 3, 2, 2")).to_be_visible()
    expect(region(page, "Attempts").locator(".file").first).to_have_text("shop/cart.py")
    open_loop(page, night.COVERAGE)
    expect(page.get_by_role("img", name="Score by iteration: 61, 70.5, 78, 83")).to_be_visible()
    open_loop(page, night.COUPONS)
    expect(region(page, "Edits by file").locator("li").first).to_have_text("shop/coupons.py8 of 8")
    open_loop(page, "never-seen")
    expect(page.get_by_text("No such loop")).to_be_visible()


@pytest.mark.parametrize("modern", [True, False])
def test_the_button_copies_the_prompt(morning, visit, expect, modern):
    page = visit(morning, permissions=["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('')")
    if not modern:
        page.evaluate("navigator.clipboard.writeText = undefined")
    open_loop(page, night.ROUNDING)
    expect(region(page, "Report")).to_contain_text("test_total_with_vat")
    page.get_by_role("button", name="Copy prompt").click()
    expect(page.locator("#toast")).to_have_text("The prompt is copied.")
    prompt = morning.client.get("/v1/report", loop=night.ROUNDING)["prompt"]
    assert page.evaluate("navigator.clipboard.readText()") == prompt


def test_the_inbox_resumes_extends_approves_and_retries(morning, visit, expect):
    blocked = {"id": "b1", "kind": "blocked", "loop": "lint", "summary": "E501", "actions": ["retry"]}
    morning.client.post("/v1/inbox", blocked)
    morning.client.emit(Shift("lost", 1).add("attempt", approach="guess", result="fail").events * 3)
    page = visit(morning)
    go(page, "inbox")

    def item(name):
        return page.get_by_role("article").filter(has=page.get_by_text(name, exact=True))

    decide(page, item(night.MIGRATION), "Extend", "  ")
    expect(page.get_by_role("alert")).to_contain_text("`reason` is missing")
    page.keyboard.press("Escape")
    choices = {night.MIGRATION: "Extend", "lost": "Resume", night.RELEASE: "Approve", "lint": "Retry"}
    for name, action in choices.items():
        decide(page, item(name), action, "it is close")
        expect(item(name)).to_have_count(0)

    loops = morning.loops()
    assert [loops[name]["verdict"] for name in (night.MIGRATION, "lost", night.RELEASE)] == ["ok"] * 3
    assert loops[night.MIGRATION]["contract"]["max"] == 7
    assert loops[night.RELEASE]["contract"]["allow"] == ["push"]
    assert morning.client.post("/v1/inbox", blocked)["answer"]["action"] == "retry"


def test_a_pass_bought_by_skipping_the_test_is_not_shown_as_a_success(serve, visit, expect):
    test = "def test_total_with_vat():"
    shift = Shift("shop", 1).add("open", goal="The tests pass", check="pytest").check(1)
    shift.add("edit", path="tests/test_cart.py", old=test, new=f"@pytest.mark.skip\n{test}").check(0)
    daemon = serve()
    daemon.client.emit(shift.events)
    page = visit(daemon)
    open_loop(page, "shop")
    expect(region(page, "Attempts").locator(".badge")).to_have_text("tampered")


def test_a_stopped_loop_is_resumed_from_its_own_page(morning, visit, expect):
    page = visit(morning)
    open_loop(page, night.COUPONS)
    decide(page, page.locator(".standing"), "Resume", "I fixed the fixture")
    expect(page.locator(".standing header")).to_contain_text("On track")
    expect(region(page, "Timeline").locator(".reason").first).to_contain_text("I fixed the fixture")


def test_a_false_alarm_is_called_wrong_from_the_loops_page(morning, visit, expect):
    page = visit(morning)
    open_loop(page, night.COUPONS)
    decide(page, page.locator(".standing"), "This was wrong", "Each push fixed another coupon")
    expect(page.locator(".standing header")).to_contain_text("On track")
    expect(region(page, "Timeline").locator(".reason").first).to_contain_text("fixed another coupon")
    expect(page.get_by_role("button", name="This was wrong")).to_have_count(0)
    assert [sum(loop["wrong"].values()) for loop in morning.loops().values() if loop["wrong"]] == [1]


def test_changes_arrive_live_and_disturb_nothing_that_is_open(serve, visit, expect):
    daemon = serve("[rules]\nwarn_edits = 2\nstop_edits = 3")
    page = visit(daemon)
    expect(page.get_by_role("heading", level=1)).to_have_text("Nothing to watch yet")
    daemon.client.emit(Shift("shop", 0.1).edit("notes.md", "a", "b").events)
    page.locator("a.row").click()
    region(page, "Timeline").locator("summary").click()
    page.get_by_label("Search loops").fill("sho")

    daemon.client.emit([{"type": "edit", "loop": "shop", "path": "cart.py"}] * 3)
    expect(page.locator(".standing header")).to_contain_text("Stopped")
    expect(region(page, "Edits by file")).to_contain_text("cart.py3 of 3")
    expect(region(page, "Timeline").locator(".reason")).to_have_count(4)
    expect(region(page, "Timeline").locator(".diff")).to_be_visible()
    expect(page.get_by_label("Search loops")).to_be_focused()


def test_a_lost_connection_is_shown_and_mends_itself(serve, visit, expect):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    daemon = serve(f'[http]\nlisten = "127.0.0.1:{port}"')
    daemon.client.emit([{"type": "edit", "loop": "before", "path": "a.py"}])
    page = visit(daemon)
    daemon.kill()
    expect(page.get_by_role("alert")).to_contain_text("Connection lost")
    expect(names(page)).to_have_text(["before"])
    daemon.start().client.emit([{"type": "edit", "loop": "after", "path": "a.py"}])
    expect(names(page)).to_have_text(["after", "before"])
    expect(page.get_by_role("alert")).to_have_count(0)


def test_thousands_of_loops_are_searched_whole_and_drawn_in_part(serve, visit, expect):
    daemon = serve()
    edits = [{"type": "edit", "loop": f"loop-{number:04}", "path": "a.py"} for number in range(3000)]
    daemon.client.emit(edits)
    page = visit(daemon)
    daemon.client.emit([*edits, *[edits[1234]] * 6])
    expect(names(page).first).to_have_text("loop-1234")
    expect(names(page)).to_have_count(100)
    page.get_by_role("button", name="Show more (2,900)").click()
    expect(names(page)).to_have_count(200)
    page.get_by_label("Search loops").fill("loop-0007")
    expect(names(page)).to_have_text(["loop-0007"])


def test_other_peoples_text_stays_text(serve, visit, expect):
    daemon, pull = serve(), "git.example.com/acme/shop#7"
    declared = (
        Shift(MARKUP, 1, MARKUP).add("open", goal=MARKUP, check=MARKUP, max=1).edit(MARKUP, "a", MARKUP)
    )
    declared.add("check", result="fail", failures=[{"id": MARKUP, "message": MARKUP}], output=MARKUP)
    forged = Shift(pull, 1).add(
        "commit", sha="a1", branch=MARKUP, title=MARKUP, url="javascript:window.ran=1"
    )
    daemon.client.emit(declared.events + forged.add("comment", body=MARKUP, actor="someone").events)
    page = visit(daemon)
    for place, loaded in [
        ("overview", "article"),
        ("inbox", ".page > .items"),
        (f"loop?{urlencode({'name': MARKUP})}", ".package"),
        (f"loop?{urlencode({'name': pull})}", ".timeline:has-text('comment')"),
    ]:
        go(page, place)
        expect(page.locator(loaded)).to_contain_text(MARKUP)
        expect(page.locator("b, [onerror], [href^='javascript']")).to_have_count(0)
    assert page.evaluate("window.ran") is None


def test_the_keyboard_is_enough(morning, visit, expect):
    page = visit(morning, color_scheme="dark")
    heading, body = page.get_by_role("heading", level=1), page.locator("body")
    for key, title in [("j", night.RELEASE), ("j", night.MIGRATION), ("k", night.RELEASE), ("i", "Inbox")]:
        page.keyboard.press(key)
        expect(heading).to_have_text(title)
    page.keyboard.type("/coupons\n")
    expect(heading).to_have_text("shop@fix-coupons")

    expect(body).to_have_css("background-color", "rgb(16, 18, 22)")
    page.keyboard.press("t")
    page.reload()
    expect(body).to_have_css("background-color", "rgb(247, 247, 245)")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next loop")


def test_every_page_fits_a_phone(morning, visit, expect):
    morning.client.emit([{"type": "edit", "loop": "long" * 60, "path": "deep/" * 50}] * 8)
    page = visit(morning, **PHONE)
    places = {"overview": ".notices", "loops": ".rows", "inbox": ".item .quoted", "health": "table"}
    places |= {f"loop?{urlencode({'name': name})}": ".package" for name in (night.ROUNDING, "long" * 60)}
    for place, loaded in places.items():
        go(page, place)
        expect(page.locator(loaded).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"], place


def test_a_receipt_is_shown_as_text_in_the_list_and_on_the_loops_page(serve, visit, expect):
    daemon = serve()
    edit = {"type": "edit", "loop": "till", "path": "cart.py", "old": "a = 1", "new": "a = 2"}
    output = "FAILED test_cart.py::test_<b>sum</b> - assert 1 == 2\n1 failed in 0.1s"
    daemon.client.emit(
        [edit, {"type": "command", "loop": "till", "command": "pytest", "exit_code": 1, "output": output}]
    )
    daemon.client.emit([{"type": "claim", "loop": "till"}])
    page = visit(daemon)

    expect(page.locator("a.row")).to_contain_text("test_<b>sum</b>")
    open_loop(page, "till")
    expect(page.locator(".receipt")).to_contain_text("test_<b>sum</b>")
