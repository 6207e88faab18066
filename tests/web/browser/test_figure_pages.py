"""The pages on spend and on failures."""

import pytest

from tests.web.browser import night
from tests.web.browser.steps import PHONE, go, region

pytestmark = pytest.mark.browser


@pytest.fixture
def daemon(serve):
    daemon = serve('owner = "dev"')
    events = night.spending("cart", "dev", (240, 7000, 7), (48, 2000, 2), (0, 1000, 0.004))
    events += night.spending("docs" * 40, "writer", (0, 500, 0))
    events += night.flake(f"{night.FORGE}/shop#1", 50) + night.flake(f"{night.FORGE}/shop#2", 49)
    events += night.nightly("smoke", 3, [0, 2, 2]).events
    assert "rejected" not in {outcome["status"] for outcome in daemon.client.emit(events)}
    return daemon


def test_spend_follows_the_period_and_mine_and_never_hides_an_unknown_cost(daemon, visit, expect):
    page = visit(daemon)
    page.get_by_role("link", name="Spend").click()
    totals, loops = page.locator(".totals li"), region(page, "By loop").locator("li:has(a)")
    expect(totals).to_have_text(["3,500 tokens", "at least 2.00 cost"])
    expect(region(page, "By day")).to_contain_text("leaves out 500 tokens with no price")
    expect(region(page, "By day").get_by_title("2,000 tokens, cost 2.00")).to_be_visible()
    expect(loops.last).to_contain_text("cost unknown")
    loops.first.locator(".amount").first.click()
    expect(loops.first.locator("div.line .amount")).to_have_text(
        ["2,000 tokens", "2.00", "1,000 tokens", "0.004"]
    )

    page.get_by_role("button", name="30 days").click()
    expect(totals.first).to_have_text("10,500 tokens")
    go(page, "spend?period=12h&mine=1")
    expect(totals).to_have_text(["1,000 tokens", "0.004 cost"])
    loops.get_by_role("link").click()
    expect(page.locator(".headline .facts")).to_contain_text("10,000 tokens, cost 9.00")


def test_flaky_tests_and_commonest_failures_follow_the_period(daemon, visit, expect):
    page = visit(daemon)
    page.get_by_role("link", name="Failures").click()
    flaky, causes = region(page, "Flaky tests"), region(page, "Commonest failures")
    expect(flaky.locator(".subject")).to_have_text(["tests/test_cart.py::test_total_with_vat"])
    expect(flaky).to_contain_text("flaked 2 times")
    expect(causes.locator("li")).to_have_count(2)

    page.get_by_role("button", name="12 hours").click()
    expect(flaky).to_contain_text("No test both failed and passed on one commit in the last 12 hours")
    causes.get_by_text("2 scheduled runs").click()
    expect(causes.locator("pre")).to_contain_text("test_split_payment")
    causes.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("schedule:smoke")


@pytest.mark.parametrize(
    ("place", "nothing"), [("spend", "No spend was reported"), ("failures", "No CI job or scheduled check")]
)
def test_a_page_that_could_not_be_read_does_not_pass_for_an_empty_one(serve, visit, expect, place, nothing):
    page = visit(serve())
    page.route(
        f"**/v1/{place}?*", lambda route: route.fulfill(status=503, json={"error": "the store is down"})
    )
    go(page, place)
    expect(page.locator("main")).to_contain_text("Could not be read: the store is down")
    expect(page.locator("main")).not_to_contain_text(nothing)
    page.unroute_all()
    expect(page.locator("main")).to_contain_text(nothing)


def test_both_pages_fit_a_phone(daemon, visit, expect):
    page = visit(daemon, **PHONE)
    for place, loaded in {"spend?period=30d": ".spenders", "failures": ".causes"}.items():
        go(page, place)
        expect(page.locator(loaded).last).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"], place
