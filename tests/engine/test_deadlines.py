from datetime import UTC, datetime, timedelta

from loopwarden.engine import deadlines
from loopwarden.model.events import Check, Commit
from tests.support.waiting import eventually

LOOP = "forge.example/acme/shop#7"


async def test_a_deadline_passes_with_no_further_event(runtime):
    deadlines.start(runtime)
    then = datetime.now(UTC) - timedelta(hours=2)
    await runtime.engine.submit(
        Commit(loop=LOOP, time=then, sha="a1", branch="fix", base="main", agent=True),
        Check(loop=LOOP, time=then, sha="a1", name="tests", result="pending"),
    )
    (notice,) = await eventually(runtime.archive.notices)
    assert (notice.kind, notice.rule) == ("escalate", "waiting")
