from loopwarden.cards.files import parse_card
from loopwarden.cards.reports import review_card, review_report
from loopwarden.cards.state import CardState, Counters, RunEntry
from loopwarden.locations import shipped

EXAMPLE = shipped("config") / "cards/green-tests.toml"
CARD = parse_card(
    EXAMPLE.read_text().replace("[verification]", '[verification]\ncommands = ["make lint"]'), EXAMPLE
)


def review(*runs):
    entries = [
        RunEntry(
            run=str(n), verdict="escalate", spent=Counters(iterations=len(run.get("failing", []))), **run
        )
        for n, run in enumerate(runs)
    ]
    return review_card(CardState(card="green", runs=entries), CARD)


def proposed(found):
    return {each.key: each.value for each in found.proposals}


def test_a_gate_is_proposed_only_once_it_recurs():
    push = {"rule": "gate", "gate": "push"}
    assert proposed(review(push)) == {}
    assert proposed(review(push, push)) == {"version": 2, "gates.allow": ["push"]}


def test_iterations_after_a_stall_are_counted_and_a_late_check_is_moved_up():
    found = review({"best": 1, "failing": [["verify:make lint"]] * 4, "rules": ["same-failure"]})
    assert found.failures == {"verify:make lint": 4}
    assert "could have escalated after iteration 2, and ran 2 more" in review_report(found)
    assert proposed(found)["exit.check"] == "pytest -q && make lint"
    assert proposed(found)["stop.on_stall"] == "escalate"
    assert "differs from the last one" in proposed(found)["iteration.prompt"]
