import msgspec
import pytest

from loopwarden.evidence.reduce import reduce
from loopwarden.model.parsing import convert_event

SECRET = "ghp_" + "a1B2" * 9
TEXT = f"error: {SECRET}\n" + "a line of output\n" * 5000 + f"error: {SECRET}\n"


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "edit", "path": "a.py", "old": "x", "new": TEXT},
        {"type": "command", "command": f"./run {SECRET} > {SECRET}", "output": TEXT, "exit_code": 1},
        {"type": "command", "command": f"pytest -k {SECRET}"},
        {"type": "tool", "name": "fetch", "input": {"a": [TEXT]}, "output": {"b": TEXT}},
        {"type": "intent", "command": TEXT},
        {"type": "prompt", "text": TEXT},
        {"type": "turn", "plan": TEXT},
        {"type": "claim", "text": TEXT},
        {"type": "attempt", "result": "fail", "approach": TEXT, "hypothesis": TEXT, "learning": TEXT},
        {"type": "check", "result": "fail", "output": TEXT, "failures": [{"id": SECRET, "message": TEXT}]},
        {"type": "log", "output": TEXT},
        {"type": "commit", "sha": "a", "diff": TEXT, "title": TEXT},
        {"type": "review", "result": "approved", "findings": [TEXT]},
        {"type": "comment", "body": TEXT},
        {"type": "open", "goal": TEXT, "check": TEXT},
        {"type": "reset", "reason": TEXT},
        {"type": "known", "failures": [SECRET], "reason": TEXT},
    ],
    ids=lambda fields: fields["type"],
)
def test_what_is_stored_is_short_and_holds_no_secret(fields):
    stored = msgspec.json.encode(reduce(convert_event(fields | {"loop": "shop"})))
    assert b"ghp_a1B2" not in stored
    assert b"[masked]" in stored
    assert len(stored) < 10_000


def test_a_whole_file_edit_keeps_the_part_that_changed():
    old = "".join(f"line {n}\n" for n in range(2000))
    fields = {"type": "edit", "loop": "shop", "path": "./a.py", "old": old}
    edit, _ = reduce(convert_event(fields | {"new": old.replace("line 1000\n", "changed\n")}))
    assert (edit.path, edit.new) == ("a.py", "line 998\nline 999\nchanged\nline 1001\nline 1002\n")


@pytest.mark.parametrize(
    ("output", "still_waits"),
    [
        ("compiling module 3 of 9", True),
        ("Process exited with code 1", False),
        ("The task was terminated.", False),
        ("status: failed", False),
    ],
)
def test_a_polling_tool_waits_until_its_job_is_over(output, still_waits):
    _, facts = reduce(convert_event({"type": "tool", "loop": "shop", "name": "BashOutput", "output": output}))
    assert facts.sleeps is still_waits
