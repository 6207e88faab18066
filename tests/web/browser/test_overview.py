import subprocess

import pytest

from loopwarden.locations import program
from tests.support.driving import agent
from tests.support.repos import make_repo
from tests.web.browser.night import Shift, bare_edits
from tests.web.browser.steps import edits, go, headline, names, region

pytestmark = pytest.mark.browser


def failed(*tests):
    lines = [f"FAILED tests/test_cart.py::{test} - assert 1 == 2" for test in tests]
    return "\n".join([*lines, f"{len(tests)} failed in 0.1s"])


def test_nothing_needs_you_is_said_only_when_it_is_known_to_be_so(serve, visit, expect):
    daemon = serve()
    daemon.client.emit(edits("shop"))
    page = visit(daemon)
    expect(headline(page)).to_have_text("Nothing needs you")
    page.route("**/v1/inbox?*", lambda request: request.abort())
    expect(headline(page)).to_have_text("The inbox could not be read")
    page.unroute_all()
    expect(headline(page)).to_have_text("Nothing needs you")
    daemon.client.emit(edits("shop") * 8)
    expect(headline(page)).to_have_text("1 loop is halted")


def test_an_item_with_no_loop_is_not_hidden_by_the_welcome(serve, visit, expect):
    daemon = serve()
    page = visit(daemon)
    expect(headline(page)).to_have_text("Nothing to watch yet")
    daemon.client.post("/v1/inbox", {"id": "b", "kind": "blocked", "loop": "lint", "summary": "E501"})
    expect(headline(page)).to_have_text("1 thing needs you")


def test_search_finds_each_of_thirty_failing_tests_and_the_files_of_a_run(serve, visit, expect):
    tests = [f"test_case_{number:02}" for number in range(30)]
    run = Shift("cart", 1).add("open", goal="The tests pass", check="pytest").check(1)
    run.edit("shop/rounding.py", "a = 1", "a = 2").add("check", result="fail", output=failed(*tests))
    daemon = serve()
    daemon.client.emit([*run.events, *edits("other")])
    page = visit(daemon)
    expect(page.locator("a.row", has_text="cart")).to_contain_text("30 failing")
    for sought in [*tests, "shop/rounding.py"]:
        page.get_by_label("Search loops").fill(sought)
        expect(page.locator("a.row")).to_contain_text([sought])


def test_loops_of_one_name_are_told_apart(serve, visit, expect):
    told_apart = {
        "ada@desk:main:/src/work/shop": "shop@main (work)",
        "ada@desk:main:/src/play/shop": "shop@main (play)",
        "ada@desk:/src/till": "till (ada@desk)",
        "bob@desk:/src/till": "till (bob@desk)",
        "ada@desk:/src/docs": "docs (src)",
        "ada@desk:/src/old/docs": "docs (src/old)",
        "ada@desk:/src/alone": "alone",
    }
    daemon = serve()
    daemon.client.emit(edits(*told_apart))
    page = visit(daemon)
    for full, shown in told_apart.items():
        expect(page.get_by_title(full, exact=True).locator(".name")).to_have_text(shown)


def test_a_long_summary_is_whole_in_the_open_row(serve, visit, expect):
    path = "/".join(["very-long-folder"] * 9) + "/end.py"
    daemon = serve()
    daemon.client.emit([{"type": "edit", "loop": "shop", "path": path}] * 8)
    page = visit(daemon)
    gist = page.locator(".gist")
    assert gist.evaluate("node => node.scrollHeight > node.clientHeight")
    gist.click()
    expect(headline(page)).to_have_text("shop")
    expect(gist).to_have_text(daemon.loops()["shop"]["summary"].replace("`", ""))
    assert gist.evaluate("node => node.scrollHeight == node.clientHeight")


def test_mine_narrows_the_list_the_inbox_and_the_notices_as_the_commands_do(serve, visit, expect):
    daemon = serve('owner = "ada"')
    for owner in ("ada", "bob"):
        daemon.client.emit([{"type": "edit", "loop": f"of-{owner}", "path": "a.py", "owner": owner}] * 5)
    item = {"id": "b", "kind": "blocked", "loop": "of-bob", "summary": "E501", "loop_owner": "bob"}
    daemon.client.post("/v1/inbox", item)
    page = visit(daemon)
    expect(headline(page)).to_have_text("1 thing needs you")
    page.get_by_role("button", name="Mine").click()
    page.reload()
    expect(headline(page)).to_have_text("Nothing of yours needs you")
    assert [loop["loop"] for loop in daemon.client.get("/v1/loops", mine=1)["loops"]] == ["of-ada"]
    expect(names(page)).to_have_text(["of-ada"])
    expect(region(page, "What happened").get_by_role("link")).to_have_text(["of-ada"])

    daemon.configure('owner = "bob"')
    daemon.client.post("/v1/reload")
    expect(names(page)).to_have_text(["of-bob"])
    expect(headline(page)).to_have_text("1 thing needs you")


def test_the_overview_shows_what_ended_red_and_the_other_receipts(serve, visit, expect):
    red = {"command": "pytest", "exit_code": 1, "output": failed("test_total")}
    green = {"command": "pytest", "exit_code": 0, "output": "1 passed in 0.1s"}
    shifts = [
        Shift("red", 1).edit("cart.py", "a = 1", "a = 2").add("command", **red),
        Shift("old", 30).edit("cart.py", "a = 1", "a = 2").add("command", **red),
        Shift("unchecked", 1).add("command", **green).edit("cart.py", "a = 1", "a = 2"),
        Shift("green", 1).edit("cart.py", "a = 1", "a = 2").add("command", **green),
    ]
    daemon = serve()
    page = visit(daemon)
    daemon.client.emit([event for shift in shifts for event in shift.add("claim").events])
    expect(region(page, "Ended red").get_by_role("link")).to_have_text(["red"])
    expect(region(page, "Ended red")).to_contain_text("pytest fails (test_total)")
    expect(region(page, "Receipts").get_by_role("link")).to_have_text(["unchecked"])
    go(page, "overview?period=7d")
    expect(region(page, "Ended red").get_by_role("link")).to_have_text(["red", "old"])

    daemon.client.emit([{"type": "command", "loop": "red", **green}])
    expect(region(page, "Ended red").get_by_role("link")).to_have_text(["old"])


def test_a_red_schedule_and_a_turn_that_ended_red_are_not_on_track(serve, visit, expect):
    red = {"command": "pytest", "exit_code": 1, "output": failed("test_total")}
    ended, working = (
        Shift(name, 1).edit("a.py", "a", "b").add("command", **red) for name in ("ended", "working")
    )
    nightly = Shift("schedule:nightly", 2, "").add("check", result="fail")
    daemon = serve()
    daemon.client.emit([*nightly.events, *ended.add("claim").events, *working.events])
    page = visit(daemon)
    expect(page.locator(".headline p")).to_have_text("3 loops: 2 failing, 1 on track.")
    page.get_by_role("button", name="Failing: 2").click()
    expect(names(page)).to_have_text(["ended", "schedule:nightly"])


@pytest.mark.parametrize("width", [360, 920, 1130])
def test_the_tabs_and_the_tools_fit_side_by_side(morning, visit, expect, width):
    page = visit(morning, viewport={"width": width, "height": 700})
    expect(page.locator("nav .count")).to_have_count(2)
    assert page.locator(".bar nav").evaluate("nav => nav.scrollWidth <= nav.clientWidth")


def test_a_run_that_has_stopped_or_was_killed_needs_you_and_is_not_on_track(serve, visit, expect, tmp_path):
    daemon, repo = serve(), make_repo(tmp_path / "shop", {"a.py": "0"})
    page = visit(daemon)
    pid = tmp_path / "pid"
    turns = agent(tmp_path, {"a.py": "1"}, "true", f"kill -9 $(cat {pid})")
    for count, most in enumerate((1, 3, 3), 1):
        run = [*program(), "run", "--goal", f"Goal {count}", "--check", "false", f"--max={most}", "--", turns]
        subprocess.run(["sh", "-c", f'echo $$ >{pid}; exec "$@"', "sh", *run], cwd=repo, env=daemon.env)
        expect(region(page, "Waiting for you").get_by_role("article")).to_have_count(count)
    expect(headline(page)).to_have_text("3 things need you")
    expect(page.locator(".rows h2")).to_have_text(["Needs you 1", "Stopped 1", "Run ended 1"])


def test_search_finds_each_of_a_hundred_files_whether_edited_or_committed(serve, visit, expect):
    files = [
        f"services/billing/src/main/java/com/example/invoices/export/Part{n:03}Writer.java"
        for n in range(100)
    ]
    diff = "".join(f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-a\n+b\n" for path in files)
    driven = Shift("driven", 1).add("open", goal="It builds", check="make").add("commit", sha="a1", diff=diff)
    daemon = serve()
    daemon.client.emit(driven.events + bare_edits("observed", 2, *files).events)
    assert [loop["files"] for loop in daemon.client.loops()] == [files, files]
    page = visit(daemon)
    for sought in (files[0], files[50], files[-1]):
        page.get_by_label("Search loops").fill(sought)
        expect(page.locator("a.row .found")).to_have_text([sought, sought])


def test_a_red_pull_request_with_no_log_says_that_a_check_fails(serve, visit, expect):
    pull = Shift("git.example.com/acme/shop#7", 1).add("commit", sha="a1", branch="topic", base="main")
    daemon = serve()
    daemon.client.emit(pull.add("check", name="build", result="fail", sha="a1").events)
    page = visit(daemon)
    expect(page.locator("a.row")).to_contain_text("a check fails")
    page.locator("a.row").click()
    expect(page.locator(".standing")).to_contain_text("A check fails")
