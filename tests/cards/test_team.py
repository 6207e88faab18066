"""Two people, each with a daemon, a checkout and an approval of one card, on one Redis."""

import time
from types import SimpleNamespace

import pytest

from loopwarden.cards.files import Approvals, read_card
from loopwarden.cards.scheduler import WakeClaim
from loopwarden.cards.state import Wake
from tests.support.driving import alive, starts
from tests.support.repos import commit, git
from tests.support.waiting import wait_for

REVIEW = {"kind": "event", "on": "review", "loops": "acme/shop#*"}


@pytest.fixture
def team(desk, serve, redis_url):
    def start(trigger, does="echo >made"):
        desk.write("watch", does, approve=False, iteration={"check": "test -f made"}, trigger=trigger)
        commit(desk.repo, {})
        people = []
        for name in ("ada", "bob"):
            git(desk.folder, "clone", "-q", desk.repo, name)
            daemon, card = serve(f'[redis]\nurl = "{redis_url}"'), desk.folder / name / "card.toml"
            assert daemon.run("card", "approve", card).returncode == 0
            people.append(
                SimpleNamespace(daemon=daemon, card=card, folder=Approvals(daemon.state_dir).folder(card))
            )
        return people

    return start


def state_of(person):
    return read_card(person.card).load_state()


def has_settled(person, record):
    """True once the person's daemon has seen the trigger, and holds no wake for it."""
    return record() and not [*person.folder.glob("wakes/*.json"), *person.folder.glob("wake.json")]


def has_read_the_notice(person):
    return has_settled(person, (person.folder / "notices.json").exists)


def review(person):
    about = {"loop": "forge.invalid/acme/shop#7", "sha": "a" * 40}
    changes = {"type": "review", "result": "changes_requested", "findings": ["Name the constant"]}
    person.daemon.client.emit([{"type": "commit", "branch": "claude/tax", **about}, changes | about])


def test_a_notice_starts_one_run(desk, team):
    people = team(REVIEW)
    review(people[0])
    wait_for(lambda: all(map(has_read_the_notice, people)))
    assert (starts(desk.folder), sum(len(state_of(each).runs) for each in people)) == (1, 1)
    assert [each["kind"] for each in people[0].daemon.notices()].count("done") == 1


def test_a_commit_that_both_pull_starts_one_run(desk, team):
    people = team({"kind": "event", "on": "file", "paths": ["*.lock"]})
    for person, files in zip(people, ({"uv.lock": "1"}, {"notes.txt": "later"}), strict=True):
        commit(desk.repo, files)
        git(person.card.parent, "pull", "-q")
        wait_for(lambda p=person: has_settled(p, lambda: "uv.lock" in (p.folder / "files.json").read_text()))
    assert starts(desk.folder) == 1


def test_a_self_paced_card_keeps_one_pace(desk, team):
    people = team({"kind": "self-paced"})
    wait_for(lambda: all(has_settled(each, (each.folder / "pace.json").exists) for each in people))
    assert starts(desk.folder) == 1


def test_a_schedule_stays_with_one_daemon(team):
    ada, bob = team({"kind": "interval", "every": "2s"})
    wait_for(lambda: len(state_of(ada).runs) + len(state_of(bob).runs) >= 3)
    assert not (state_of(ada).runs and state_of(bob).runs)


def test_a_trigger_outlives_its_claimant_which_does_not_repeat_it(desk, team):
    people = team(REVIEW, ['echo $$ >"$here/p"; mv "$here/p" "$here/pid"; sleep 600', "echo >made"])
    review(people[0])
    wait_for((desk.folder / "pid").exists)
    other, claimant = sorted(people, key=lambda each: state_of(each).attempts)
    claimant.daemon.kill()
    wait_for(lambda: not alive(desk.folder / "pid"))
    wait_for(lambda: state_of(other).runs)
    claimant.daemon.start()
    wait_for(lambda: has_read_the_notice(claimant))
    assert (starts(desk.folder), state_of(claimant).attempt) == (2, None)


async def test_who_may_claim_a_wake(make_runtime):
    store, long_ago = make_runtime().store, time.time() - 100

    def claim(holder, names=("shop",), seconds=0, loop="#7"):
        return WakeClaim(store, holder, names, Wake(cause="review", time=long_ago + seconds, loop=loop))

    first = claim("ada", ("ada's fork", "shop"), seconds=2)
    assert await first.take()
    assert await claim("bob", loop="#8").take()
    assert await claim("bob", ("another repository",)).take()
    waiting = claim("bob", seconds=2)
    assert (await waiting.take(), waiting.served_elsewhere) == (False, None)
    await first.end(served=True)
    older = claim("bob", seconds=1)  # The run for a later wake has covered this one.
    assert (await older.take(), older.served_elsewhere) == (False, long_ago + 2)
