import time
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest
from pydantic import ValidationError

from loopwarden.engine.runtime import Runtime
from loopwarden.settings.schedules import Cron, ScheduleSettings, latest_due
from loopwarden.sources import schedules
from loopwarden.sources.alarm import TimetableTrigger
from tests.support.waiting import eventually

NEW_YORK = ZoneInfo("America/New_York")


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        (
            "0 9 * * 1-5",
            "06-06T00:00-04",
            [f"{day} 09:00 EDT" for day in ("Mon", "Tue", "Wed", "Thu", "Fri", "Mon")],
        ),
        ("0 9 * * 0", "06-01T00:00-04", ["Sun 09:00 EDT"]),
        ("0 9 * * 7", "06-01T00:00-04", ["Sun 09:00 EDT"]),
        ("30 2 * * *", "03-07T12:00-05", ["Sun 03:00 EDT", "Mon 02:30 EDT"]),
        ("@daily", "03-07T12:00-05", ["Sun 00:00 EST", "Mon 00:00 EDT"]),
        ("30 1 * * *", "10-31T12:00-04", ["Sun 01:30 EDT", "Mon 01:30 EST"]),
        ("30 1 * * *", "11-01T01:10-05", ["Mon 01:30 EST"]),
        ("@hourly", "11-01T00:30-04", ["Sun 01:00 EDT", "Sun 01:00 EST", "Sun 02:00 EST"]),
    ],
)
def test_cron_has_crontabs_meaning(cron, start, expected):
    trigger, now, fired = TimetableTrigger(Cron(cron, NEW_YORK)), datetime.fromisoformat(f"2026-{start}"), []
    for _ in expected:
        now = trigger.get_next_fire_time(None, now)
        fired.append(now.astimezone(NEW_YORK).strftime("%a %H:%M %Z"))
    assert fired == expected


def test_a_long_outage_owes_only_the_latest_run():
    every_minute = Cron("* * * * *", NEW_YORK)
    assert latest_due(every_minute, 0, 1_800_000_059) == 1_800_000_000
    assert latest_due(every_minute, 1_800_000_000, 1_800_000_059) is None


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "@daily", "timezone": "Mars/Base"}, "Mars/Base"),
        ({"cron": "@daily", "every": "1h"}, "either"),
        ({"every": "1h", "digest": "1h"}, "go together"),
    ],
)
def test_bad_settings_name_the_cause(values, cause):
    with pytest.raises(ValidationError, match=cause):
        ScheduleSettings(**values)


async def outcomes(runtime, kind):
    entries = await runtime.store.read("outcomes", "0-0")
    found = [msgspec.json.decode(entry.fields["outcome"]) for entry in entries]
    return [each for each in found if each["type"] == kind]


async def test_daemons_fire_each_run_once_and_never_overlap(make_runtime, redis_url, tmp_path):
    check = "mkdir lock || touch overlapped; sleep 0.15; rmdir lock"
    for site, path in (("a", tmp_path), ("b", tmp_path), ("c", tmp_path / "missing")):
        table = {"n": {"every": "50ms", "check": check, "path": path}}
        runtime = make_runtime(site, redis={"url": redis_url}, schedules=table)
        schedules.start(runtime)

    async def four_checks():
        return len(await outcomes(runtime, "check")) >= 4

    await eventually(four_checks)
    ticks = [each["event"] for each in await outcomes(runtime, "tick")]
    assert len(ticks) == len(set(ticks))
    assert {each["verdict"] for each in await outcomes(runtime, "check")} == {"ok"}
    assert not (tmp_path / "overlapped").exists()
    assert not runtime.health["schedule:n"].ok
    assert runtime.health["schedule:n"].covered


async def test_a_missed_run_happens_once_and_a_cut_one_is_shown_and_not_repeated(make_runtime, tmp_path):
    far = (time.localtime().tm_mon + 5) % 12 + 1
    table = {"n": {"cron": f"0 0 1 {far} *", "check": "echo >> runs; sleep 60", "path": tmp_path}}
    first = make_runtime(schedules=table)
    timetable = first.settings.schedules["n"].timetable()
    recurrence = schedules.Schedule(first, "n", first.settings.schedules["n"]).recurrence
    recurrence._created = time.monotonic() - 3 * 366 * 86400
    first.spawn("long ago", recurrence.keep_time)
    await eventually((tmp_path / "runs").exists)
    await first.close()
    second = Runtime(first.engine)
    schedules.start(second)
    second.health.clear()
    await eventually(lambda: second.health)
    (status,) = await second.component(schedules.Schedules).status()
    await second.close()
    assert status.last.result == "cancelled"
    assert timetable.after(status.last.due.timestamp()) == status.next.timestamp()
    assert (len(await outcomes(first, "tick")), len(await outcomes(first, "check"))) == (1, 1)


async def test_a_check_past_its_time_limit_fails(make_runtime):
    runtime = make_runtime(schedules={"n": {"every": "50ms", "check": "sleep 60", "timeout": "50ms"}})
    assert await schedules.Schedule(runtime, "n", runtime.settings.schedules["n"]).run(0) == "fail"
    assert len(await outcomes(runtime, "check")) == 1
