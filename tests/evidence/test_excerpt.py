from loopwarden.evidence.excerpt import MAX_BYTES, MAX_LINE, clip_lines, window
from loopwarden.evidence.triage import triage

LINE = "compiling one more file of the project\n"
FILLER = LINE * (MAX_BYTES // len(LINE))


def test_up_to_the_limit_everything_is_read():
    assert window(FILLER.encode()) == (FILLER, False)


def test_past_the_limit_both_ends_and_a_failure_between_are_read_and_the_answer_says_so():
    failure = "FAILED t.py::test_{} - assert 41 == 42\n"
    answer = triage(
        FILLER.join(failure.format(place) for place in ("head", "middle", "tail")), fallback=False
    )
    assert answer.truncated
    assert [failure.id for failure in answer.failures] == [
        f"t.py::test_{p}" for p in ("head", "middle", "tail")
    ]


def test_what_is_read_is_bounded_however_much_fails():
    text, _ = window(b"FAILED again\n" * (MAX_BYTES // 4))
    assert len(text) < MAX_BYTES * 1.02


def test_a_long_line_keeps_both_its_ends():
    _, short, long = clip_lines("\nshort\nerror: " + "x" * 500_000 + " because of this").split("\n")
    assert (short, long[:6], long[-15:], len(long)) == ("short", "error:", "because of this", MAX_LINE)


def test_output_that_powershell_redirected_is_read():
    assert triage("4 passed in 0.05s\r\n".encode("utf-16")).passed == 4
