import pytest

from tests.support.story import Story

HOOK = {"source": "hook:codex"}
WATCHER = {"source": "watcher", "actor": "watcher"}
TRACK = {"source": "track", "actor": "track"}


def test_eight_saves_that_rework_a_line_give_one_warning_and_one_stop():
    story = Story()
    verdicts = [story.rework(**WATCHER).verdict for _ in range(8)]
    assert verdicts == ["ok"] * 4 + ["warn"] * 3 + ["stop"]
    assert [notice.kind for notice in story.notices] == ["warn", "stop"]
    assert "loopwarden rollback shop/cart.py" in story.notices[-1].next


def test_several_hunks_between_two_runs_count_once():
    story = Story()
    story.test("total")
    for _ in range(6):
        story.rework()
    assert story.loop.episode.edits == {"shop/cart.py": 1}


@pytest.mark.parametrize(
    ("limits", "first"), [({}, None), ({"stop_any_edits": 20}, 20), ({"count_every_edit": True}, 8)]
)
def test_edits_of_any_kind_stop_only_at_a_backstop_that_the_user_set(limits, first):
    story = Story(**limits)
    verdicts = [story.tell("edit", path="a.py", old=f"x{n}", new=f"y{n}").verdict for n in range(40)]
    assert next((n for n, verdict in enumerate(verdicts, 1) if verdict == "stop"), None) == first
    assert [notice.kind for notice in story.notices] == (["warn", "stop"] if first else [])


def test_a_formatter_is_no_loop():
    story = Story()
    for n in range(25):
        story.tell("edit", path="a.py", old=f"f('a',{n})", new=f'f("a", {n})')
        story.run("ruff format a.py", f"{n} files", writes=["a.py"])
    assert story.standing == ("ok", None)


def test_a_log_that_a_run_is_sent_to_is_no_edit():
    story = Story()
    story.run("make test > out.log 2>&1", exit_code=2, writes=["out.log"])
    assert story.loop.episode.edits == {}


def test_every_track_counts_even_with_the_same_content():
    story = Story()
    verdicts = [story.tell("edit", path="a.py", digest="d", stop_edits=3, **TRACK).verdict for _ in range(3)]
    assert verdicts == ["ok", "ok", "stop"]


@pytest.mark.parametrize("sources", [(TRACK, WATCHER), (WATCHER, TRACK)])
def test_one_save_seen_by_track_and_the_watcher_counts_once(sources):
    story = Story()
    for n in range(4):
        seen = [story.tell("edit", path="a.py", digest=f"d{n}", **source).status for source in sources]
        assert seen == ["counted", "duplicate"]
    assert story.loop.episode.edits == {"a.py": 4}


def test_the_second_sight_of_a_save_adds_its_text():
    story = Story()
    for n in range(12):
        story.tell("intent", path="a.py", **HOOK)
        story.tell("edit", path="a.py", digest=f"d{n}", **WATCHER)
        second = story.tell("edit", path="a.py", digest=f"d{n}", old=f"x{n}", new=f"y{n}", **HOOK)
        assert second.status == "duplicate"
    assert story.loop.episode.edits == {"a.py": 1}


def test_a_watcher_that_lags_two_saves_behind_counts_nothing_twice():
    story = Story()
    story.rework(digest="one", **HOOK)
    story.rework(digest="two", **HOOK)
    late = [story.tell("edit", path="shop/cart.py", digest=d, **WATCHER).status for d in ("one", "two")]
    assert late == ["duplicate", "duplicate"]


def test_a_save_outside_the_agents_calls_is_a_persons():
    story = Story()
    story.tell("intent", command="ls", **HOOK)
    assert {story.rework(**WATCHER).status for _ in range(10)} == {"ignored"}
    assert not story.tell("intent", path="shop/cart.py", **HOOK).deny


def test_a_save_during_a_call_is_the_agents_until_the_call_is_given_up():
    story = Story()
    story.tell("intent", command="python patch.py", **HOOK)
    assert story.rework(after=60, **WATCHER).status == "counted"
    assert story.rework(after=600, **WATCHER).status == "ignored"
    assert story.rework(after=3600, **WATCHER).status == "counted"


def test_a_stop_lapses_by_its_deadline_and_an_escalation_never():
    story = Story(stop_edits=1)
    story.rework()
    assert story.loop.deadline == pytest.approx(story.now.timestamp() + 4 * 3600, abs=1)
    assert story.tell("tick", after=4 * 3600 + 1).verdict == "ok"
    assert story.loop.deadline is None
    story.rework()
    for _ in range(3):
        story.tell("intent", path="shop/cart.py")
    assert story.tell("tick", after=48 * 3600).verdict == "escalate"


def test_a_tick_creates_no_loop():
    story = Story()
    assert story.tell("tick").status == "ignored"
    assert not any(story.documents.values())


def test_adding_debugging_output_is_no_retry():
    story = Story()
    for n in range(10):
        story.test("total", value=n)
        story.tell("edit", path="a.py", old=f"x{n}\n", new=f'x{n}\nprint("DEBUG", x{n})\n')
    assert story.loop.episode.edits == {}


def test_trying_many_inputs_on_a_program_is_no_edit():
    story = Story()
    for n in range(25):
        story.run(f"echo {n} > input.dat; ./program", f"result {n}", writes=["input.dat"])
    assert story.standing == ("ok", None)


def test_a_rollback_leaves_the_other_files_of_the_episode_to_roll_back():
    story = Story(stop_edits=1)
    story.rework()
    started = story.loop.episode.started
    assert story.tell("reset", how="rollback", path="shop/cart.py").verdict == "ok"
    assert story.loop.episode.started == started
