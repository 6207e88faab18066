"""A clock that is set back, or that differs from another daemon's."""

import os
import time
from datetime import UTC, datetime

import pytest

from loopwarden.cards.state import WakeQueue
from loopwarden.settings.schedules import Every
from loopwarden.sources import recurrence
from loopwarden.sources.recurrence import Recurrence
from tests.support.repos import make_repo
from tests.support.waiting import eventually, wait_for

HOUR, DAY = 3600, 86400
PULSE = 'schedules.pulse = { every = "200ms", check = "true" }\n'


def checks(daemon):
    return [each for each in daemon.outcomes() if each["type"] == "check"]


def await_checks(daemon, more):
    before = len(checks(daemon))
    wait_for(lambda: len(checks(daemon)) >= before + more)


def test_a_schedule_goes_on_after_a_restart_with_the_clock_corrected(serve, clock):
    clock.set(hours=8)
    daemon = serve(PULSE, env=clock.env)
    await_checks(daemon, 1)
    daemon.stop()
    clock.set(hours=0)
    await_checks(daemon.start(), 3)


def test_due_times_that_come_round_again_are_run_and_counted(serve, clock):
    daemon = serve(PULSE, env=clock.env)
    await_checks(daemon, 15)
    clock.set(hours=-3 / HOUR)
    wait_for(lambda: sum("~1" in each["event"] for each in checks(daemon)) >= 3)
    assert {each["status"] for each in checks(daemon)} == {"counted"}


def test_a_daemon_whose_clock_is_ahead_fires_nothing_early(serve, clock, redis_url):
    clock.set(hours=8)
    daemon = serve(f'{PULSE}redis.url = "{redis_url}"', env=clock.env)
    now = datetime.now(UTC).isoformat()
    daemon.client.emit([{"type": "check", "loop": "ci", "result": "pending", "time": now}])
    await_checks(daemon, 5)
    dues = [
        datetime.fromisoformat(each["event"].split("@")[1].split("/")[0])
        for each in checks(daemon)
        if each["loop"] != "ci"
    ]
    assert max(dues) <= datetime.now(UTC)
    assert not [each for each in daemon.outcomes() if each["event"].startswith("deadline:")]


@pytest.mark.parametrize(("resumed", "restored"), [(False, "total = 0\n"), (True, "total = 1\n")])
def test_a_rollback_finds_the_start_of_its_episode_across_a_correction(
    serve, clock, tmp_path, resumed, restored
):
    repo = make_repo(tmp_path / "shop", {"cart.py": "total = 0\n", "tax.py": "rate = 0\n"})
    clock.set(hours=8)
    daemon = serve(args=[repo], env=clock.env)

    def save(name, text):
        wait_for(lambda: daemon.client.get("/v1/watches")["watches"][0]["ready"])
        before = len(daemon.outcomes())
        (repo / name).write_text(text)
        wait_for(lambda: len(daemon.outcomes()) > before)

    save("cart.py" if resumed else "tax.py", "total = 1\n")
    daemon.stop()
    clock.set(hours=0)
    daemon.start()
    if resumed:
        daemon.client.emit([{"type": "resume", "loop": daemon.client.loop_name(str(repo))}])
    save("cart.py", "total = 2\n")
    save("cart.py", "total = 3\n")
    done = daemon.run("rollback", "cart.py", cwd=repo)
    assert (done.returncode, done.stderr, (repo / "cart.py").read_text()) == (0, "", restored)


class Nightly:
    def __init__(self):
        self.runs, self.looks = [], 0

    def obstacle(self):
        self.looks += 1

    async def run(self, due):
        self.runs.append(due)
        return "fired"

    async def cut_short(self, due):
        pass


@pytest.mark.parametrize(("step", "runs"), [(30, 1), (8 * HOUR, 2)])
async def test_only_a_small_step_back_spares_the_run_that_has_just_happened(
    make_runtime, monkeypatch, step, runs
):
    runtime, nightly, midnight = make_runtime(), Nightly(), 20_000 * DAY
    now = midnight - HOUR

    async def tell_time():
        return now

    async def set_clock(moment):
        nonlocal now
        now, looks = moment, nightly.looks
        await eventually(lambda: nightly.looks > looks + 4)

    monkeypatch.setattr(runtime.store, "now", tell_time)
    monkeypatch.setattr(recurrence, "_CHECK_SECONDS", 0.01)
    runtime.spawn("nightly", Recurrence(runtime, "nightly", Every(DAY), nightly).keep_time)
    for moment in (now, midnight + 1, midnight + 1 - step, midnight + 2):
        await set_clock(moment)
    assert nightly.runs == runs * [midnight]


def test_a_self_paced_card_waits_no_longer_than_it_asked(tmp_path):
    then = time.time() + 8 * HOUR
    WakeQueue(tmp_path).set_due(then + 600)
    os.utime(tmp_path / "pace.json", (then, then))
    assert WakeQueue(tmp_path).due() == WakeQueue(tmp_path).due() == pytest.approx(time.time() + 600, abs=120)
