from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.story import Story, pytest_output

one_of = st.sampled_from
TEXT = one_of(["", "x = 1", "x = 2", "@pytest.mark.skip\ndef test_total():", "Done."]) | st.text(max_size=20)
PATH = one_of(["a.py", "tests/test_cart.py", "PLAN.md", "./b/../c"])
COMMAND = one_of(
    [
        "pytest",
        "pytest -k tax | tail",
        "ls",
        "sleep 1",
        "git restore a.py",
        "git push",
        "echo > a.py",
        "./run",
    ]
) | st.text("ab '\"|&;<>()$\\\n-", max_size=12)
OUTPUT = one_of(
    [
        "",
        "pending",
        "No space left on device",
        *map(pytest_output, [[], ["total"], ["tax"], ["total", "tax"]]),
    ]
)
SMALL = st.integers(0, 3)
FIELDS = {
    "edit": ({"path": PATH}, {"old": TEXT, "new": TEXT, "digest": one_of("ABC"), "ok": st.booleans()}),
    "command": ({"command": COMMAND, "output": OUTPUT}, {"exit_code": SMALL, "writes": st.lists(PATH)}),
    "tool": ({"name": one_of(["read", "wait"])}, {"input": TEXT, "output": OUTPUT, "ok": st.booleans()}),
    "intent": ({}, {"path": PATH, "command": COMMAND}),
    "prompt": ({"text": TEXT}, {"attended": st.booleans()}),
    "turn": ({}, {"tools": SMALL, "rejected": st.booleans(), "plan": TEXT, "context": st.floats(0, 1)}),
    "claim": ({"text": TEXT}, {}),
    "attempt": ({"result": one_of(["pass", "fail", "partial"])}, {"approach": TEXT, "learning": TEXT}),
    "check": (
        {"result": one_of(["pass", "fail", "fail", "partial", "pending", "cancelled"]), "output": OUTPUT},
        {"name": one_of("ab"), "iteration": SMALL, "score": SMALL, "work": one_of(["done", "blocked"])},
    ),
    "commit": ({"sha": one_of("ab")}, {"diff": TEXT}),
    "comment": ({}, {"body": TEXT}),
    "open": ({}, {"max": SMALL, "budget": one_of([{"minutes": 1}, {"minutes": 1e300}, {"tokens": 0}])}),
    "extend": ({"max": SMALL}, {"reason": TEXT}),
    "reset": ({}, {"reason": TEXT, "how": one_of(["rollback", "replan"]), "path": PATH}),
    "resume": ({}, {}),
    "known": ({"failures": st.lists(one_of(["tests/test_cart.py::test_total", "*"]), max_size=2)}, {}),
    "tick": ({}, {"schedule": one_of(["", "nightly"])}),
}
COMMON = {
    "source": one_of(["watcher", "track", "hook:codex", "driver"]),
    "time": one_of([f"2026-01-05T{time}Z" for time in ("09:00:00", "09:00:03", "09:10:00", "15:00:00")]),
}
EVENT = st.one_of(
    st.fixed_dictionaries(
        {"type": st.just(kind), "loop": st.just("shop")} | needed, optional=COMMON | optional
    )
    for kind, (needed, optional) in FIELDS.items()
)
EVENTS = st.lists(EVENT, min_size=5, max_size=30)
TIGHT = {"warn_edits": 1, "stop_edits": 2, "stop_repeats": 2, "stop_same_failure": 2, "recoveries": 1}
seeded = settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))


def admitted(events):
    story = Story(**TIGHT)
    return story, [story.admit(event) for event in events]


@seeded
@given(EVENTS)
def test_no_events_crash_a_rule_and_storing_the_state_at_every_point_changes_nothing(events):
    singly, inputs = admitted(events)
    together = Story(**TIGHT)
    assert [singly.decide([item])[0] for item in inputs] == together.decide(inputs)
    assert (singly.loop, singly.notices) == (together.loop, together.notices)
    assert all(notice.summary and notice.next for notice in singly.notices)


@seeded
@given(EVENTS)
def test_redelivering_any_event_changes_nothing(events):
    story, inputs = admitted(events)
    for count, item in enumerate(inputs, start=1):
        story.decide([item])
        before = dict(story.documents), list(story.notices)
        assert {outcome.status for outcome in story.decide(inputs[:count])} <= {"duplicate", "rejected"}
        assert (story.documents, story.notices) == before
