import pytest

from tests.support.story import Story


def stopped_by_edits(**settings):
    story = Story(**settings)
    for _ in range(8):
        story.rework()
    return story


def stopped_by_repeats():
    story = Story()
    for _ in range(8):
        story.run("./sync --all", "error: bad flag", 2)
    assert story.standing == ("stop", "repeat")
    return story


@pytest.mark.parametrize(
    ("command", "denied"),
    [
        ("sed -i s/a/b/ shop/cart.py", True),
        ("cd shop && cat > cart.py <<'EOF'\nx = 1\nEOF", True),
        ("python gen.py > /home/dev/repo/shop/cart.py", True),
        ("python -c \"open('shop/cart.py', 'w').write('')\"", True),
        ("sed -i s/a/b/ shop/tax.py", False),
        ("cat shop/cart.py", False),
        ("git restore shop/cart.py", False),
        ("loopwarden rollback shop/cart.py", False),
    ],
)
def test_a_stop_for_edits_denies_that_file_through_the_shell_too(command, denied):
    assert stopped_by_edits().denies(command) is denied


@pytest.mark.parametrize(
    ("intent", "denied"),
    [
        ({"command": "./sync --all"}, True),
        ({"path": "shop/tax.py"}, True),
        ({"command": "echo x >> shop/tax.py"}, True),
        ({"path": "docs/PLAN.md"}, False),
        ({"command": "pytest -q"}, False),
        ({"command": "grep -r sync ."}, False),
        ({"command": "git checkout -- ."}, False),
        ({"command": "loopwarden reset --reason 'read the manual'"}, False),
    ],
)
def test_another_stop_denies_edits_and_the_repeated_call(intent, denied):
    assert stopped_by_repeats().tell("intent", **intent).deny is denied


def test_an_escalation_denies_everything_but_reading():
    story = stopped_by_edits(recoveries=0)
    assert story.standing == ("escalate", "edits")
    assert [story.denies(line) for line in ("git diff", "loopwarden report", "pytest")] == [
        False,
        False,
        True,
    ]


def test_what_was_not_really_denied_is_no_defiance():
    story = stopped_by_edits(enforce=False)
    outcomes = [story.tell("intent", path="shop/cart.py") for _ in range(5)]
    assert {(outcome.verdict, outcome.deny) for outcome in outcomes} == {("stop", False)}


def test_a_persons_command_is_denied_to_an_agent_at_any_verdict():
    story = Story()
    assert story.denies("loopwarden resume")
    assert story.tell("resume", source="hook:codex").status == "rejected"
    assert story.standing == ("ok", None)


def test_only_a_rollback_of_the_stopped_file_recovers():
    story = stopped_by_edits()
    assert story.run("git restore shop/tax.py").verdict == "stop"
    assert story.run("git restore shop/cart.py", "error: pathspec", 1).verdict == "stop"
    assert story.tell("reset", how="rollback", path="shop/cart.py").verdict == "ok"


def test_only_a_prompt_not_seen_before_is_help():
    story = Story(stop_edits=1)
    story.tell("prompt", text="Make it pass.")
    story.rework()
    assert story.tell("prompt", text="make it  pass.").verdict == "stop"
    assert story.tell("prompt", text="Look at the fixture.").verdict == "ok"


def test_progress_forgets_earlier_recoveries():
    story = Story(stop_edits=1)
    for n in range(2):
        story.rework()
        story.tell("reset", reason=f"plan {n}")
    story.test()
    assert story.tell("edit", path="a.py").verdict == "stop"


@pytest.mark.parametrize(("kind", "fields"), [("resume", {}), ("prompt", {"text": "go", "attended": True})])
def test_a_person_lifts_an_escalation_and_every_counter(kind, fields):
    story = stopped_by_edits(recoveries=0)
    assert story.tell("prompt", text="from a script").verdict == "escalate"
    assert story.tell(kind, **fields).verdict == "ok"
    assert story.loop.episode.edits == {}


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("git -C /home/dev/repo restore shop", "ok"),
        ("cd /home/dev/repo && git checkout -- shop", "ok"),
        ("git restore /home/dev/repo/shop/", "ok"),
        ("git -C /home/dev/repo restore .", "ok"),
        ("git -C /home/dev/repo restore workshop", "stop"),
        ("git -C /home/dev/repo restore shop/docs", "stop"),
    ],
)
def test_rolling_back_the_files_folder_lifts_the_stop_from_wherever_it_is_spelt(command, verdict):
    assert stopped_by_edits().run(command, "", 0).verdict == verdict
