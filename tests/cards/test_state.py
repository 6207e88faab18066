import json
from pathlib import Path

from loopwarden.cards import state as states
from loopwarden.cards.reports import review_card
from loopwarden.cards.state import (
    CardQuestion,
    CardState,
    Counters,
    PlanInputs,
    RunEntry,
    load_state,
    write_json,
)
from loopwarden.engine.inbox import InboxItem


def entry(run, **more):
    return RunEntry(run=str(run), verdict="done", spent=Counters(iterations=1), **more)


async def test_old_runs_are_dropped_and_still_counted(desk, monkeypatch):
    monkeypatch.setattr(states, "MAX_LOGGED_RUNS", 2)
    desk.write("watch", "echo >made", iteration={"check": "test -f made"})
    for _ in range(4):
        await desk.run()
    review = review_card(desk.state, None)
    assert (len(desk.state.runs), review.runs, review.cost.iterations) == (2, 4, 4)


def test_the_rounds_of_one_search_stay_one_run():
    state = CardState(card="search")
    for _ in range(states.MAX_LOGGED_RUNS + 5):
        state.log([entry("search")])
    assert (len(state.runs), review_card(state, None).runs) == (states.MAX_LOGGED_RUNS, 1)


def test_a_run_that_waits_for_a_person_is_counted_once_however_late_it_goes_on():
    state = CardState(card="watch")
    state.log_whole(entry("waiting", attempt="watch 1"))
    asked = InboxItem(id="1", kind="escalation", loop="watch", summary="")
    state.questions.append(CardQuestion(asked=asked, attempt=PlanInputs(name="watch 1")))
    for run in range(states.MAX_LOGGED_RUNS + 5):
        state.log_whole(entry(run))
    state.questions.clear()
    state.log_whole(entry("waiting", attempt="watch 1"))
    assert state.counters.iterations == review_card(state, None).runs == states.MAX_LOGGED_RUNS + 6


def test_a_state_file_of_0_1_0_opens_whole_and_gains_its_gates(tmp_path):
    old = Path(__file__).with_name("state-0.1.0.json")
    write_json(tmp_path / "state.json", load_state(old, ""))
    saved = json.loads((tmp_path / "state.json").read_text())
    # The item's own id quotes `merge`, which is a gate too.
    assert (saved["questions"][0].pop("gate"), saved["runs"][0].pop("gate")) == ("push", "push")
    asked = saved["questions"][0]["asked"]
    added = [asked.pop(key) for key in ("loop_owner", "gate", "offers", "held", "command")]
    assert not any([*added, saved.pop("set_aside"), saved.pop("loop"), saved["current"].pop("note")])
    assert saved == json.loads(old.read_text())
