"""Jobs of one name in several workflow runs or pipelines of one head.

Each has a slot of its own. Which of them speak is worked out afresh, since a suite's workflow may be
named only after its jobs have reported. From head to head a job is known by its name alone.
"""

from collections import defaultdict

from loopwarden.model.bounded import touch
from loopwarden.model.events import Check
from loopwarden.model.forge_state import CheckState, Head, SuiteKey
from loopwarden.rules.forge.bounds import key

_MOST_SUITES = 50


def slot_of(name: str, suite: int | None, summary: bool = False) -> str:
    return key(name, summary) + ("" if suite is None else f":{key(suite)}")


def name_in(slot: str) -> str:
    return slot.partition(":")[0]


def by_name(head: Head) -> dict[str, list[CheckState]]:
    named = defaultdict(list)
    for slot, job in head.current.items():
        named[name_in(slot)].append(job)
    return dict(named)


def note(head: Head, check: Check) -> None:
    if check.suite is not None and (check.workflow or check.trigger):
        known = head.suites.get(check.suite, SuiteKey())
        workflow, trigger = (text and key(text) for text in (check.workflow, check.trigger))
        suite = SuiteKey(known.workflow or workflow, known.trigger or trigger)
        touch(head.suites, check.suite, suite, _MOST_SUITES)


def sort_out(head: Head) -> None:
    passed = {job.suite for job in head.jobs.values() if job.summary and job.result == "pass"} - {None}
    for job in head.jobs.values():
        job.aside = "forgiven" if job.result == "fail" and job.suite in passed else None
    for namesakes in by_name(head).values():
        for job in namesakes:
            if any(_replaces(head, other, job) for other in namesakes):
                job.aside = "replaced"


def _replaces(head: Head, other: CheckState, job: CheckState) -> bool:
    """Suites are taken for runs of one workflow unless they are known to differ."""
    if other.result not in ("pass", "fail") or (other.suite or 0) <= (job.suite or 0):
        return False
    one, two = (head.suites.get(each.suite or 0, SuiteKey()) for each in (other, job))
    pairs = (one.workflow, two.workflow), (one.trigger, two.trigger)
    return not any(this and that and this != that for this, that in pairs)
