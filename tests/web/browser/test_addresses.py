import pytest

from tests.web.browser import night
from tests.web.browser.steps import edits, go, headline, names, open_loop, region

pytestmark = pytest.mark.browser

NARROW = {"viewport": {"width": 600, "height": 700}}


def pressed(page):
    return page.locator("[aria-pressed=true]")


def test_the_address_holds_the_filters_through_links_reload_and_back(morning, visit, expect):
    page = visit(morning)
    page.get_by_label("Search loops").press_sequentially("billing")
    page.get_by_label("Kind of loop").select_option("Pull request")
    page.get_by_role("button", name="Done: 1").click()
    page.get_by_role("button", name="7 days").click()
    assert page.url.endswith("#/overview?search=billing&verdict=done&kind=pull-request&period=7d")

    page.locator("a.row").click()
    page.reload()
    expect(headline(page)).to_have_text("acme/billing#131")
    expect(names(page)).to_have_text(["acme/billing#131"])
    expect(page.get_by_label("Kind of loop")).to_have_value("pull-request")
    page.go_back()
    expect(pressed(page)).to_have_text(["1", "7 days"])
    for _ in ("period", "verdict", "kind"):
        page.go_back()
    expect(page.get_by_label("Kind of loop")).to_have_value("")
    expect(page.get_by_label("Search loops")).to_have_value("billing")
    page.go_back()
    expect(page.get_by_label("Search loops")).to_have_value("")

    go(page, "overview?verdict=constructor&kind=%&period=soon")
    expect(pressed(page)).to_have_text(["All", "12 hours"])


def test_back_returns_to_the_same_row_of_a_long_list(serve, visit, expect):
    daemon = serve()
    daemon.client.emit(edits(*(f"loop-{number}" for number in range(150))))
    page = visit(daemon, **NARROW)
    go(page, "loops")
    page.get_by_role("button", name="Show more").click()
    row = page.locator("a.row").nth(120)
    row.click()
    expect(headline(page)).to_be_in_viewport()
    page.go_back()
    expect(row).to_be_in_viewport()


@pytest.mark.parametrize("way", ["link in this tab", "link in a new tab", "token"])
def test_signing_in_keeps_the_place(morning, new_page, expect, way):
    link, page = morning.client.post("/v1/dashboard/link")["url"], new_page()
    page.goto(f"{morning.url}/#/loop?name={night.MIGRATION}&search=invoices")
    expect(headline(page)).to_have_text("Sign in to loopwarden")
    tabs = [page]
    if way == "token":
        page.get_by_label("token").fill((morning.state_dir / "token").read_text())
        page.keyboard.press("Enter")
    else:
        tabs += [page.context.new_page()] if way == "link in a new tab" else []
        tabs[-1].goto(link)
    for tab in tabs:
        expect(headline(tab)).to_have_text(night.MIGRATION)
        expect(tab.get_by_label("Search loops")).to_have_value("invoices")

    page.get_by_role("link", name="Inbox").click()
    page.goto(link)
    expect(page).to_have_url(f"{morning.url}/#/inbox?search=invoices")


def test_a_short_name_opens_its_loop_and_a_shared_or_unknown_one_says_so(morning, visit, expect):
    morning.client.emit(edits("dev@studio:main:/work/till", "dev@studio:main:/play/till"))
    page = visit(morning)
    for short, shown in [("shop@fix-coupons",) * 2, ("acme/shop#482",) * 2, ("smoke", "schedule:smoke")]:
        open_loop(page, short)
        expect(headline(page)).to_have_text(shown)
        expect(region(page, "Timeline").locator(".reason").first).to_be_visible()
    open_loop(page, "till@main")
    expect(page.locator("main")).to_contain_text("Several loops have this name")
    page.locator("main").get_by_role("link", name="till@main (play)").click()
    expect(headline(page)).to_have_text("till@main (play)")

    open_loop(page, "later")
    expect(page.locator("main")).to_contain_text("No such loop")
    morning.client.emit(edits("later"))
    expect(headline(page)).to_have_text("later")


@pytest.mark.parametrize("window", [{}, NARROW], ids=["wide", "narrow"])
def test_the_keys_reach_every_row_in_any_window(serve, visit, expect, window):
    daemon = serve()
    daemon.client.emit(edits(*(f"loop-{number:03}" for number in range(103))))
    page = visit(daemon, **window)
    last_drawn = names(page).nth(99).text_content()
    rest = set(daemon.loops()) - set(names(page).all_text_contents())
    open_loop(page, last_drawn)
    expect(headline(page)).to_have_text(last_drawn)
    for _ in range(3):
        page.keyboard.press("j")
        rest.remove(headline(page).text_content())
    page.reload()
    expect(headline(page)).to_be_visible()
    for _ in range(3):
        page.keyboard.press("k")
    expect(headline(page)).to_have_text(last_drawn)

    page.keyboard.type("/loop-042\n")
    expect(headline(page)).to_have_text("loop-042")
    page.keyboard.press("i")
    expect(headline(page)).to_have_text("Inbox")


@pytest.mark.parametrize("route", ["history", "report", "name"])
def test_a_request_that_failed_is_tried_again(morning, visit, expect, route):
    page, failed = visit(morning), []
    page.route(f"**/v1/{route}?*", lambda request: (failed.append(route), request.abort()), times=2)
    open_loop(page, "shop@fix-coupons")
    expect(region(page, "Timeline").locator(".reason").first).to_be_visible()
    expect(page.get_by_role("button", name="Copy prompt")).to_be_visible()
    assert len(failed) == 2


def test_an_open_tab_survives_restarts_with_no_settings(serve, visit, expect):
    daemon = serve()
    daemon.client.emit(edits("before"))
    page = visit(daemon)
    for end, loop in ((daemon.stop, "stopped"), (daemon.kill, "killed")):
        open_loop(page, "before")
        page.reload()
        expect(page.locator(".connection")).to_have_text("Live")
        end()
        expect(page.locator(".connection")).to_have_text("Offline")
        daemon.start().client.emit(edits(loop))
        expect(names(page).first).to_have_text(loop)
        expect(headline(page)).to_have_text("before")


def test_the_key_that_outlasts_a_restart_is_neither_stored_nor_sent(serve, visit, expect):
    daemon, sent = serve(), []
    page = visit(daemon)
    with page.expect_response("**/v1/dashboard/key") as answer:
        page.reload()
    key = answer.value.json()["key"]
    page.on("request", lambda request: sent.append((request.url, request.headers)))
    daemon.kill()
    daemon.start().client.emit(edits("after"))
    expect(names(page)).to_have_text(["after"])
    assert "Bearer" in str(sent)
    assert key not in str([sent, page.context.storage_state(), page.evaluate("({...sessionStorage})")])
