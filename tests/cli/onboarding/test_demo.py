import json


def test_the_demo_prints_what_its_daemon_published_and_leaves_nothing(cli, home, monkeypatch):
    monkeypatch.setenv("LOOPWARDEN_MODE", "not even valid")
    result = cli("demo", "--json")
    assert result.code == 0, result.err
    notices = [json.loads(line) for line in result.out.splitlines()]
    assert [(notice["kind"], notice["rule"]) for notice in notices if notice["kind"] != "failure"] == [
        ("warn", "tamper"),
        ("warn", "false-claim"),
        ("warn", "edits"),
        ("stop", "edits"),
        ("stop", "same-failure"),
        ("escalate", "still-red"),
    ]
    assert "The agent is sent back" in result.err
    assert "test_cart.py" in result.err.partition("The person reads: loopwarden: ")[2].splitlines()[0]
    assert list(home.iterdir()) == []
