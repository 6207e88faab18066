"""Tests that fail and then pass on one commit, and the re-runs that find them."""

from collections.abc import Iterable

from loopwarden.model.bounded import touch
from loopwarden.model.forge_state import Head
from loopwarden.model.jobs import Rerun
from loopwarden.rules.forge.blame import Blamed, FailureCause, blame, is_test
from loopwarden.rules.forge.bounds import clip_id
from loopwarden.rules.forge.case import ForgeContext

_MOST_FLAKY = 200
_MOST_AT_ONCE = 5
"""When more tests than these recover together, the cause lies outside them."""


def overruled(case: ForgeContext, head: Head) -> list[Blamed]:
    """The jobs that failed, and then passed when they were run again, or were replaced."""
    return [
        blame(case, head, slot)
        for slot, job in head.jobs.items()
        if job.failed and not job.summary and (job.result == "pass" or job.aside == "replaced")
    ]


def learn(case: ForgeContext, jobs: Iterable[Blamed]) -> None:
    """Only from a re-run: a new suite may have had another base, or be another workflow's."""
    for each in jobs:
        healed = each.job.result == "pass" and each.cause is not FailureCause.INFRASTRUCTURE
        if healed and len(each.evidence.failures) <= _MOST_AT_ONCE:
            tests = [failure.id for failure in each.evidence.failures if is_test(each.evidence, failure)]
            keep(case, tests, each.job.at)


def keep(case: ForgeContext, tests: list[str], moment: float) -> None:
    for test in map(clip_id, tests[:_MOST_AT_ONCE]):
        if case.repository.flaky.get(test, 0) < moment:
            touch(case.repository.flaky, test, moment, _MOST_FLAKY)


def rerun(case: ForgeContext, head: Head, failed: list[Blamed]) -> None:
    """Once for each failed run, and only when the head has no fault of its own that needs a push anyway."""
    if failed and failed[0].cause is FailureCause.OWN:
        return
    for each in failed:
        origin = head.origins.get(each.key)
        allowed = each.job.reruns < min(case.limits.reruns, len(each.job.failed))
        if origin and allowed and each.cause in (FailureCause.INFRASTRUCTURE, FailureCause.FLAKY):
            task = Rerun(loop=case.loop.name, sha=head.sha, name=origin.name, job=origin.job, run=origin.run)
            task.suite = each.job.suite
            if case.ask(task):
                each.job.reruns = len(each.job.failed)
