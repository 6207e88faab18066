from tests.support.driving import starts
from tests.support.repos import git


async def test_it_ends_after_quiet_rounds_and_its_findings_are_another_cards_list(desk):
    turns = [
        "echo FINDING: a",
        "echo none",
        "echo '- **FINDING:** b'",
        "echo 'FINDING: A.'",
        "echo FINDING: no",
    ]
    check = {"check": '[ "$LOOPWARDEN_ITEM" != no ]'}
    desk.write("discovery", turns, exit={"quiet_rounds": 2}, iteration=check, stop={"max": 5})
    assert ((await desk.run()).verdict, starts(desk.folder)) == ("done", 5)
    assert [(each.text, each.confirmed) for each in desk.state.findings] == [
        ("a", True),
        ("b", True),
        ("no", False),
    ]
    assert "```text\na\nb\n```" in desk.prompt(4)
    assert git(desk.repo, "branch", "--list", "loopwarden/*") == ""

    desk.path = desk.repo / "mend.toml"
    does, lists = 'echo >"$LOOPWARDEN_ITEM"', {"findings_of": "card.toml"}
    desk.write("burn-down", does, exit={"check": "true"}, state=lists)
    assert (await desk.run()).verdict == "done"
    assert desk.files() == {"a", "b"}


async def test_an_agent_that_fails_has_not_found_nothing(desk):
    desk.write("discovery", "exit 1", exit={"quiet_rounds": 1})
    assert ((await desk.run()).rule, starts(desk.folder)) == ("stuck", 3)


async def test_a_rate_limit_is_charged_no_round(desk):
    desk.write(
        "discovery", ["echo rate limit exceeded; exit 1", "true"], exit={"quiet_rounds": 1}, stop={"max": 1}
    )
    assert (await desk.run()).verdict == "done"
