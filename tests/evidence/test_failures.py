from loopwarden.evidence.parsers import ParsedFailure
from loopwarden.evidence.triage import MAX_ID, MAX_MESSAGE, failures_of, fingerprint
from loopwarden.model.triage import Failed

A, B = Failed("a", "41 at 0x7f4ae0463490"), Failed("b", "boom")


def test_the_fingerprint_is_of_the_stage_and_the_set_of_failures():
    assert fingerprint("test", [A, B]) == fingerprint("test", [B, Failed("a", "41 at 0x7f078b963890")])
    assert len({fingerprint("test", [A, B]), fingerprint("build", [A, B]), fingerprint("test", [A])}) == 3


def test_long_ids_and_messages_are_cut_and_still_told_apart():
    one, other = failures_of(
        [ParsedFailure(f"{'x ' * 300}{n}{' y' * 200}", f"{'x ' * 300}{n}{' y' * 200}") for n in (1, 2)], ()
    )
    assert len(one.id) <= MAX_ID
    assert len(one.message) <= MAX_MESSAGE
    assert fingerprint("test", [Failed("a", one.message)]) != fingerprint(
        "test", [Failed("a", other.message)]
    )


def test_noise_of_another_length_does_not_move_the_cut():
    one, other = ([ParsedFailure("a", f"/tmp/pytest-{run}/a " + "word " * 900)] for run in (9, 1000))
    assert failures_of(one, ()) == failures_of(other, ())
