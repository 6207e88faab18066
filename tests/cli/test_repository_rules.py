"""A repository's .loopwarden.toml, as a person meets it."""

import pytest


@pytest.fixture
def rules(project):
    return project / ".loopwarden.toml"


def track(cli, name, times):
    return [cli("track", name).code for _ in range(times)]


def test_limits_apply_by_path_and_change_without_a_restart(cli, project, rules):
    assert track(cli, "cart.py", 1) == [0]
    rules.write_text(
        '[rules]\nwarn_edits = 2\nstop_edits = 9\n[[paths]]\nmatch = ["*.md"]\noff = ["edits"]\n'
    )
    (project / "notes.md").touch()
    assert track(cli, "notes.md", 10) == [0] * 10
    assert track(cli, "cart.py", 1) == [1]
    rules.write_text("[rules]\nwarn_edits = 2\nstop_edits = 3\n")
    assert track(cli, "cart.py", 1) == [2]


def test_a_broken_file_is_reported_and_leaves_the_defaults_until_it_is_mended(cli, rules):
    rules.write_text("[rules]\nwarn_edits = 1\nstop_edit = 2\n")
    assert track(cli, "cart.py", 5) == [0, 0, 0, 0, 1]
    checked = cli("config", "check")
    assert checked.code == 78
    for said in (checked.err, cli("status").out, cli("doctor").out):
        assert said.count("the nearest is `stop_edits`") == 1
    rules.write_text("[rules]\nstop_edits = 6\n")
    assert "nearest" not in cli("status").out
    assert "this repository's rules are good" in cli("config", "check").out
