import msgspec

from loopwarden.agents.sessions import StoredSessionState


def test_a_stored_session_keeps_the_keys_of_the_first_release():
    stored = {"client": "codex", "id": "s1", "started": 1.0, "heard": 2.0, "told": ["n1"]}

    record = msgspec.convert(stored, StoredSessionState)

    assert (record.last_active, record.delivered) == (2.0, ["n1"])
    assert stored.items() <= msgspec.to_builtins(record).items()
