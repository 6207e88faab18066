"""Whose a loop is, and who hears of it."""

import json
import tomllib

import pytest

from loopwarden.locations import user_and_machine
from loopwarden.model.upgrade import read_loop
from tests.support.repos import make_repo
from tests.support.waiting import wait_for

PULL = "github.example/acme/shop#7"


def worktree(name):
    user, machine = user_and_machine()
    return f"{user}@{machine}:main:/src/{name}"


def escalate(daemon, loop):
    attempts = ("round", "decimals", "order")
    outcomes = daemon.client.emit(
        {"type": "attempt", "loop": loop, "approach": each, "result": "fail"} for each in attempts
    )
    assert outcomes[-1]["verdict"] == "escalate"


def heard(file):
    return [json.loads(line)["loop"] for line in file.read_text().splitlines()] if file.exists() else []


@pytest.fixture
def team(serve, redis_url, tmp_path):
    """`team(name)` starts that person's guest, and `team(None)` the team's daemon. Each writes to a file."""

    def start(name, sink=True):
        settings = f'owner = "{name}"\n' if name else ""
        settings += f'[redis]\nurl = "{redis_url}"\nguest = {str(bool(name)).lower()}\n'
        if sink:
            settings += f'[sinks.out]\nkind = "file"\npath = "{tmp_path / (name or "team")}"\n'
            settings += f'owners = ["{name}"]\n' if name else ""
        return serve(settings)

    return start


def test_each_person_gets_their_own_loops_and_the_team_gets_the_rest(team, tmp_path):
    shared, ana, bo = team(None), team("ana"), team("bo")
    escalate(shared, "nobodys")
    shared.client.emit(
        [{"type": "commit", "loop": PULL, "sha": "a1", "author": "x[bot]", "assignees": ["Ana"]}]
    )
    escalate(shared, PULL)
    escalate(bo, worktree("blog"))
    escalate(ana, worktree("shop"))
    escalate(bo, worktree("wiki"))
    wait_for(lambda: [len(heard(tmp_path / name)) for name in ("team", "ana", "bo")] == [5, 2, 2])
    assert heard(tmp_path / "ana") == [PULL, worktree("shop")]
    assert heard(tmp_path / "bo") == [worktree("blog"), worktree("wiki")]

    mine = {PULL, worktree("shop")}
    assert {
        each["loop"] for each in json.loads(ana.run("status", "--mine", "--json").stdout)["loops"]
    } == mine
    assert {each["loop"] for each in json.loads(ana.run("inbox", "--mine", "--json").stdout)["items"]} == mine
    assert "**Owner:** `bo`" in shared.client.report(worktree("blog"))["markdown"]

    assert "ana resumed" in ana.run("resume", worktree("blog")).stdout
    (item,) = bo.client.inbox(mine=True)
    assert bo.client.answer_inbox(item["id"], "resume")["answer"]["by"] == "bo"
    assert shared.loops()[worktree("blog")]["owner"] == "bo"
    assert shared.client.digest()["digest"]["overridden_by"] == {"attempts": {"ana": 1, "bo": 1}}
    assert "Overrides: attempts 2" in bo.run("digest", "--mine").stdout
    assert "Overrides" not in ana.run("digest", "--mine").stdout


def test_a_notice_with_no_owner_reaches_the_people_if_the_team_has_no_sink(team, tmp_path):
    shared = team(None, sink=False)
    team("ana")
    escalate(shared, "carla@laptop:main:/src/shop")
    escalate(shared, "nobodys")
    assert wait_for(lambda: heard(tmp_path / "ana")) == ["nobodys"]


def test_the_team_sees_what_the_guests_spent(team):
    shared, ana, bo = team(None, sink=False), team("ana"), team("bo")
    ana.client.emit([{"type": "turn", "loop": worktree("shop"), "tokens": 1000, "cost": 1.5}])
    bo.client.emit([{"type": "turn", "loop": worktree("blog"), "tokens": 500}])
    assert (
        "Spent: 1,500 tokens, cost at least 1.50\n  ana  1,000 tokens, cost 1.50\n"
        in shared.run("digest").stdout
    )
    assert "500 tokens, cost unknown" in bo.run("status", "--mine").stdout
    metrics = shared.client.metrics()
    assert 'spent_tokens{owner="bo"} 500.0' in metrics
    assert 'spent_cost{owner="ana"} 1.5' in metrics
    assert 'spent_cost{owner="bo"}' not in metrics

    shared.client.emit({"type": "turn", "loop": f"job{n}", "owner": f"p{n}", "tokens": 1} for n in range(200))
    lines = [
        line for line in shared.client.metrics().splitlines() if line.startswith("loopwarden_spent_tokens")
    ]
    assert (len(lines), sum(float(line.split()[-1]) for line in lines)) == (51, 1700)


def test_init_keeps_a_new_sink_to_the_persons_loops(serve, tmp_path):
    daemon = serve('[http]\nlisten = "127.0.0.1:0"')
    folder = make_repo(tmp_path / "shop", {"cart.py": ""})
    done = daemon.run(
        "init", folder, "--yes", "--check", "", "--owner", "@ana", "--sink", f"{daemon.url}/healthz"
    )
    assert done.returncode == 0, done.stderr
    written = tomllib.loads(daemon.config.read_text())
    assert (written["owner"], written["sinks"]["me"]["owners"]) == ("ana", ["ana"])


@pytest.mark.parametrize(
    ("stored", "owner"),
    [
        ({"name": "ana@laptop:main:/src/shop"}, "ana"),
        ({"name": PULL, "forge": {"author": "bo"}}, "bo"),
        ({"name": PULL, "forge": {"author": "Copilot", "agent": True}}, None),
        ({"name": "schedule:nightly"}, None),
    ],
)
def test_a_loop_of_the_first_release_gets_its_owner(stored, owner):
    assert read_loop(json.dumps(stored).encode()).owner == owner
