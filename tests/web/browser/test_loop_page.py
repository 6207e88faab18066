"""A loop's page shows the figures that the daemon went by."""

import pytest

from tests.support.driving import agent
from tests.support.repos import make_repo
from tests.web.browser import night
from tests.web.browser.night import BROKEN_BUILD, Shift, bare_edits, many_failing
from tests.web.browser.steps import names, open_loop, region

pytestmark = pytest.mark.browser


@pytest.fixture
def daemon(serve):
    return serve("[rules]\nstop_any_edits = 20")


@pytest.fixture
def show(daemon, visit):
    """`show(shift)` sends a loop's events, and opens its page."""

    def open_(shift, **options):
        assert "rejected" not in {outcome["status"] for outcome in daemon.client.emit(shift.events)}
        page = visit(daemon, **options)
        open_loop(page, shift.loop)
        return page

    return open_


def refining(loop, scores):
    shift = Shift(loop, 1).add("open", goal="It is better", kind="refine", max=9)
    for step, score in enumerate(scores):
        shift.edit("model.py", f"rate = {step}", f"rate = {step + 1}").add(
            "check", result="partial", score=score
        )
    return shift


def depths(page):
    """How far down each point of the plot lies."""
    return page.locator(".plot circle").evaluate_all("all => all.map(each => each.cy.baseVal.value)")


def test_the_meter_has_the_count_and_limit_of_the_verdict(show, expect):
    shift = Shift("shop", 1)
    for number in range(20):
        shift.edit("cart.py", f"a{number} = 1", f"b{number} = 2")
    page = show(shift)
    expect(page.locator(".standing")).to_contain_text("cart.py was edited 20 times")
    expect(region(page, "Edits by file").locator("li")).to_have_text("cart.py20 of 20")
    expect(region(page, "Edits by file")).to_contain_text("edits of any kind")


def test_the_meter_has_each_paths_limits_from_the_repository(daemon, visit, expect, tmp_path):
    rules = '[[paths]]\nmatch = ["*.css"]\nwarn_edits = 10\nstop_edits = 30\n'
    rules += '[[paths]]\nmatch = ["*.txt"]\noff = ["edits"]\n'
    repo = make_repo(tmp_path / "shop", {".loopwarden.toml": rules})
    loop = daemon.client.get("/v1/name", folder=str(repo))["loop"]
    daemon.client.emit(bare_edits(loop, 0.5, *["theme.css"] * 9, *["a.txt"] * 9, "cart.py").events)
    page = visit(daemon)
    open_loop(page, loop)
    expect(region(page, "Edits by file").locator("li")).to_have_text(
        [
            "theme.css9 of 30warn at 10, stop at 30",
            "cart.py1 of 8warn at 5, stop at 8",
            "a.txt9no limit applies",
        ]
    )


def test_a_driven_run_shows_its_true_scores_and_is_found_by_its_files(daemon, visit, expect, tmp_path):
    repo = make_repo(tmp_path / "bench", {"ms": "1000"})
    turns = agent(tmp_path, {"ms": "900", "FINDINGS.md": "It is the cache."}, {"ms": "700"})
    score = ["--score", r"took (\d+)", "--threshold", "750", "--lower-is-better", "--max", "3"]
    done = daemon.run(
        "run", "--goal", "Fast", "--check", "echo took $(cat ms)", *score, "--", turns, cwd=repo
    )
    assert done.returncode == 0, done.stdout + done.stderr
    daemon.client.emit(bare_edits("other", 1, "a.py").events)
    page = visit(daemon)
    page.get_by_label("Search loops").fill("findings.md")
    expect(names(page)).to_have_count(1)
    page.locator("a.row").click()
    expect(page.locator(".plot .value")).to_have_text(["1,000", "900", "700"])
    expect(region(page, "Score by iteration")).to_contain_text("lower is better")


def test_different_scores_have_different_labels_and_heights(daemon, visit, expect):
    cases = {
        (0.9911, 0.9941): "0.9911, 0.9941",
        (0.123451, 0.123452): "0.123451, 0.123452",
        (1234567.25, 1234568): "1,234,567, 1,234,568",
        (1e-9, 2.5e-9): "1E-9, 2.5E-9",
        (-1.7e308, 1.7e308): "-1.7E308, 1.7E308",
        (-3, -0.5, 0): "-3, -0.5, 0",
        (5, 5): "5, 5",
    }
    page = visit(daemon)
    for scores, labels in cases.items():
        daemon.client.emit(refining(labels, scores).events)
        open_loop(page, labels)
        expect(page.get_by_role("img", name=f"Score by iteration: {labels}", exact=True)).to_be_visible()
        found = depths(page)
        assert found == sorted(found, reverse=True), labels
        assert len(set(found)) == len(set(scores)), labels


def test_a_broken_build_and_a_failure_with_no_count_are_the_worst_points(show, expect):
    shift = Shift("shop", 1).add("open", check="pytest", max=9, on_stall="rollback").check(5)
    shift.edit("cart.py", "a", "b").add("check", name="tests", result="fail", output=BROKEN_BUILD)
    shift.add("reset", reason="undo it").edit("cart.py", "b", "c").add("check", name="tests", result="fail")
    page = show(shift.edit("cart.py", "c", "d").check(2))
    expect(page.locator(".plot .value")).to_have_text(["5", "broken", "fail", "2"])
    five, broken, silent, two = depths(page)
    assert broken == silent < five < two
    expect(region(page, "Attempts")).to_contain_text("1 build error")


@pytest.mark.parametrize(
    ("outputs", "score", "labels"),
    [
        ([night.mypy_run(9), night.mypy_run(7), night.SYNTAX_ERROR], [], ["9", "7", "broken"]),
        (
            [
                night.pytest_run(3) + "TOTAL 60%",
                night.pytest_run(2) + "TOTAL 70%",
                BROKEN_BUILD + "TOTAL 99%",
            ],
            ["--score", r"TOTAL (\d+)"],
            ["60", "70", "broken"],
        ),
    ],
    ids=["errors", "score"],
)
def test_a_broken_build_with_a_good_figure_is_not_a_runs_best(
    daemon, visit, expect, tmp_path, outputs, score, labels
):
    first, *turns = ({"out": output} for output in outputs)
    options = ["--goal", "Mend it", "--check", "cat out; exit 1", "--max", "2", *score]
    daemon.run("run", *options, "--", agent(tmp_path, *turns), cwd=make_repo(tmp_path / "shop", first))
    (loop,) = daemon.loops()
    assert daemon.client.get("/v1/report", loop=loop)["package"]["pattern"]["best"] == 1
    page = visit(daemon)
    open_loop(page, loop)
    expect(page.locator(".plot .value")).to_have_text(labels)


def test_a_result_with_no_score_is_the_worst_point(show, expect):
    page = show(refining("model", [60, 70]).edit("model.py", "x", "y").add("check", result="fail"))
    expect(page.locator(".plot .value")).to_have_text(["60", "70", "fail"])
    assert depths(page)[2] > depths(page)[0]


@pytest.mark.parametrize(
    ("count", "heading"),
    [(30, "30 failing"), (300, "300 failing"), (1200, "1,200 failing, 1,000 of them named")],
)
def test_every_failure_is_counted_and_can_be_found(daemon, show, expect, count, heading):
    daemon.client.emit(bare_edits("other", 1, "a.py").events)
    page = show(Shift("shop", 1).add("command", command="pytest", exit_code=1, output=many_failing(count)))
    last = f"test_row_{min(count, 1000) - 1:03}"
    expect(page.locator(".failing h2")).to_have_text(heading)
    expect(page.locator(".failing")).to_contain_text(last)
    expect(page.locator(".failing")).not_to_contain_text("#")
    page.get_by_label("Search loops").fill(last)
    expect(names(page)).to_have_text(["shop"])


@pytest.mark.parametrize("output", ["", "\x1b[32mbuilt\x1b[0m"], ids=["silent", "coloured"])
def test_a_long_command_can_be_read_in_full_and_without_colour_codes(show, expect, output):
    command = "./build " + " ".join(f"--with-feature-{number}" for number in range(60))
    page = show(Shift("shop", 1).add("command", command=command, exit_code=0, output=output))
    subject = region(page, "Timeline").locator(".subject")
    subject.click()
    expect(subject).to_have_text(command)
    assert subject.evaluate("e => e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth")
    assert region(page, "Timeline").locator("pre").all_text_contents() == ["built"] * bool(output)


def test_two_folders_of_one_name_are_told_apart(daemon, visit, expect):
    loops = [f"dev@studio:main:/work/{parent}/shop" for parent in ("new", "old")]
    daemon.client.emit([event for loop in loops for event in bare_edits(loop, 1, "a.py").events])
    page = visit(daemon)
    for loop, parent in zip(loops, ("new", "old"), strict=True):
        open_loop(page, loop)
        expect(page.get_by_role("heading", level=1)).to_contain_text(parent)
        expect(page.locator(".headline .facts")).to_contain_text(f"/work/{parent}/shop")
        assert parent in page.title()


def test_a_loop_whose_run_has_ended_is_not_on_track(daemon, show, expect):
    shift = Shift("shop", 0).add("open", 0, check="pytest", source="driver")
    page = show(shift.add("run", 0, state="running", source="driver"))
    expect(page.locator(".standing header")).to_contain_text("On track")
    daemon.client.emit([{"type": "run", "loop": "shop", "state": "interrupted", "source": "driver"}])
    expect(page.locator(".standing header")).to_contain_text("Run ended")
    expect(page.locator(".standing")).to_contain_text("interrupted")
    expect(page.get_by_role("heading", name="On track")).to_have_count(0)


def test_this_was_wrong_is_offered_for_a_warning_and_not_for_a_contracts_limit(morning, visit, expect):
    page, warned = visit(morning), "dev@studio:dark-mode:/src/storefront"
    standing = page.locator(".standing")
    open_loop(page, night.MIGRATION)
    expect(standing.get_by_role("button", name="Extend")).to_be_visible()
    expect(standing.get_by_role("button", name="This was wrong")).to_have_count(0)

    open_loop(page, warned)
    standing.get_by_role("button", name="This was wrong").click()
    page.get_by_role("dialog").get_by_role("button", name="This was wrong").click()
    expect(standing).to_contain_text("On track")
    assert morning.loops()[warned]["wrong"] == {"edits": 1}


def test_the_page_says_that_nobody_heard_a_stop_until_somebody_has(daemon, show, expect):
    page = show(night.coupons())
    standing, notice = page.locator(".standing .hearers"), daemon.loops()[night.COUPONS]["notice"]
    expect(standing).to_contain_text("Nobody is known to have heard this")
    acks = [{"actor": "codex:1", "source": "hook:codex"}, {"actor": "dev", "source": "cli"}]
    daemon.client.emit([{"type": "ack", "notice": notice} | each for each in acks])
    expect(standing).to_have_text("Given to codex:1 just now. Acknowledged by dev just now.")
    expect(region(page, "Notices").locator(".hearers").last).to_contain_text("Nobody")


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_the_page_says_which_sinks_delivered_a_notice_and_which_failed(
    serve, visit, expect, request, tmp_path, store
):
    def sink(name, command, retry_for="1h"):
        return f'[sinks.{name}]\nkind = "command"\ncommand = "{command}"\nretry_for = "{retry_for}"\n'

    redis = f'redis.url = "{request.getfixturevalue("redis_url")}"\n' if store == "redis" else ""
    works = f"test -e {tmp_path}/mended"
    daemon = serve(f'{redis}notify.longest_retry = "1s"\n{sink("chat", works)}{sink("pager", works, "1ms")}')
    daemon.client.emit([{"type": "edit", "loop": "shop", "path": "a.py"}] * 5)
    page = visit(daemon)
    open_loop(page, "shop")
    standing = page.locator(".standing .hearers")
    for words in (
        "Nobody is known",
        "after a failure at the sink chat",
        "Given up by the sink pager",
    ):
        expect(standing).to_contain_text(words)

    (tmp_path / "mended").touch()
    daemon.client.retry_dead_letters("pager")
    for name in ("chat", "pager"):
        expect(standing).to_contain_text(f"Delivered by the sink {name}")
    expect(standing).not_to_contain_text("Nobody")


def test_an_attempt_says_that_it_changed_nothing_or_how_many_files(show, expect):
    diff = "".join(f"--- a/m{n}.py\n+++ b/m{n}.py\n@@ -1 +1 @@\n-a\n+b\n" for n in range(30))
    run = night.Shift("job", 1).add("open", goal="It builds", check="make", max=5).add("check", result="fail")
    for sha, change in (("a1", diff), ("b2", "")):
        run.add("commit", sha=sha, diff=change, source="driver").add("check", result="fail", sha=sha)
    page = show(run)
    attempts = page.locator(".attempts > li")
    expect(attempts.first).to_contain_text("This attempt changed nothing.")
    expect(attempts.last.locator(".subject")).to_have_text("30 files")
    expect(attempts.last).to_contain_text("m29.py")
    expect(page.get_by_text("the baseline fails", exact=True)).to_be_attached()
