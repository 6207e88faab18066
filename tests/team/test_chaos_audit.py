"""The checks of `make chaos` can fail."""

from collections import Counter
from copy import deepcopy
from datetime import UTC, datetime
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks import workload
from benchmarks.chaos.audit import Ledger, replayed, violations
from loopwarden.model.outcomes import Outcome, Status, Verdict

DUE = "p@2020-01-01T00:00:00+00:00"
FIRING = Outcome(event=DUE, loop="schedule:p", status=Status.COUNTED, type="tick", time=datetime.now(UTC))
HARMS = {
    "was judged 0 times": lambda found, _: found.outcomes.pop(0),
    "was judged 2 times": lambda found, _: found.outcomes.append(found.outcomes[0]),
    "outcomes": lambda found, _: found.outcomes.append(replace(found.outcomes[0], status=Status.DUPLICATE)),
    "has verdict 'stop'": lambda found, _: setattr(found.outcomes[0], "verdict", Verdict.STOP),
    "the state of shop-0 differs": lambda found, _: found.loops["shop-0"].episode.edits.update(more=1),
    "was published 0 times": lambda found, _: found.notices.pop(),
    "was published 2 times": lambda found, _: found.notices.append(found.notices[0]),
    "was never delivered": lambda _, ledger: ledger.delivered.pop(),
    "fired 2 times": lambda found, _: found.outcomes.append(replace(FIRING, event=f"{DUE}~1")),
    "before its time": lambda found, _: found.outcomes.append(
        replace(FIRING, event=DUE.replace("20", "99", 1))
    ),
    "ran 2 times for 1": lambda _, ledger: setattr(ledger, "scheduled_runs", 2),
}


@pytest.fixture(scope="module")
def wanted():
    rng = Random(1)
    return replayed(workload.interleaved(rng, workload.realistic(rng, 10), 300))


@pytest.mark.parametrize("words", HARMS)
def test_each_kind_of_harm_is_a_violation(wanted, words):
    found = deepcopy(wanted)
    ledger = Ledger(Counter(each.event for each in found.outcomes), Counter(), set(found.notices), 1)
    found.outcomes.append(FIRING)
    assert list(violations(found, wanted, ledger)) == []
    HARMS[words](found, ledger)
    (violation,) = violations(found, wanted, ledger)
    assert words in violation
