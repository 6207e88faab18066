import json

import pytest

from tests.support.transcripts import keep


@pytest.fixture
def audit(cli):
    """The lines of `audit --json` that have this type."""

    def run(kind, *args):
        done = cli("audit", "--json", *args)
        assert (done.code, done.err) == (0, "")
        return [line for line in map(json.loads, done.out.splitlines()) if line["type"] == kind]

    return run


@pytest.fixture
def events(cli, home):
    """The events of these sessions, by default without intents and turns."""

    def run(*writers, leave_out=("intent", "turn")):
        for writer in writers:
            keep(writer, home)
        done = cli("audit", "--events")
        assert (done.code, done.err) == (0, "")
        return [event for event in map(json.loads, done.out.splitlines()) if event["type"] not in leave_out]

    return run
