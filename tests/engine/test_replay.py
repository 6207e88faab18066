from datetime import UTC, datetime, timedelta

from loopwarden.engine.replay import Replay
from loopwarden.model.events import Edit
from loopwarden.settings import Settings

MONDAY = datetime(2026, 1, 5, tzinfo=UTC)


def play(*events):
    return [outcome for decision in Replay(Settings()).play(events) for outcome in decision.outcomes]


def edit(id_="", days=None):
    return Edit(loop="shop", path="cart.py", id=id_, time=None if days is None else MONDAY + timedelta(days))


def test_an_id_is_remembered_for_seven_days_of_the_events_own_time():
    outcomes = play(edit("e1", 0), edit("e1", 6), edit("e1", 8))
    assert [outcome.status for outcome in outcomes] == ["counted", "duplicate", "counted"]


def test_an_event_with_no_time_happens_with_its_neighbour():
    assert [outcome.time for outcome in play(edit(), edit(days=0), edit())] == [MONDAY] * 3
