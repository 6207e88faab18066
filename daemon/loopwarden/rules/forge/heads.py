"""A new head: the old one goes into the streak, and results that came early join the new."""

from collections import Counter

from loopwarden.model.bounded import touch
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Head, HeadFailure, Streak
from loopwarden.model.jobs import FetchDiff
from loopwarden.rules.forge import duration, infrastructure, max_iterations
from loopwarden.rules.forge.blame import Blamed, FailureCause, failed_jobs, own_failure, still_inherited
from loopwarden.rules.forge.bounds import clip, commit_key, key
from loopwarden.rules.forge.case import ForgeContext, gravest
from loopwarden.rules.forge.judgement import standing_of_checks
from loopwarden.rules.forge.progress import is_mended, is_progress, passed_jobs
from loopwarden.rules.forge.results import MOST_JOBS
from loopwarden.rules.forge.suites import name_in

_MOST_FORMER = 60
_MOST_COMMITS = 1000
_MOST_COMPARED = 16
_MOST_FLAKY = 30


def blank(sha: str, now: float) -> Head:
    return Head(sha=clip(sha, 80), since=now, heard=now)


def advance(case: ForgeContext, sha: str, previous: str | None = None) -> Head:
    """``previous``: the head that the forge says it replaces, whose own news may be yet to come."""
    state, old = case.state, case.state.head
    head = case.repository.early.pop(commit_key(sha), None) or blank(sha, case.now)
    head.since = head.heard = case.now
    if old is not None:
        head.inherited = still_inherited(failed_jobs(case, old))
        _retire(case, old)
        duration.spend(case, old)
        awaited = Counter(_jobs_of(old)) - Counter(map(name_in, head.jobs))
        head.expected = list(awaited.elements())[:MOST_JOBS]
        replaced = dict.fromkeys(map(commit_key, (old.sha, previous or old.sha)))
        state.former = [*state.former, *replaced][-_MOST_FORMER:]
    state.head, case.loop.head = head, head.sha
    state.bot_comments, state.reviews.heard = {}, []
    claim(case, sha)
    return head


def claim(case: ForgeContext, sha: str) -> None:
    """Results that name only this commit come here. A new branch does not take it from where it began."""
    repository, place = case.repository, case.name.branch or case.name.number
    assert place is not None
    owner = repository.commits.get(commit_key(sha))
    if owner is not None and not case.is_pull:
        pull = repository.pulls.get(owner) if isinstance(owner, int) else None
        is_base = any(each.base == place for each in repository.pulls.values())
        if not (pull.closed if pull else is_base):
            return
    touch(repository.commits, commit_key(sha), place, _MOST_COMMITS)


def ask_for_diff(case: ForgeContext, head: Head) -> None:
    streak = case.state.streak
    if case.state.strict and streak.last is not None:
        task = FetchDiff(loop=case.loop.name, sha=head.sha, previous=streak.untampered)
        head.diff_asked = case.now if case.ask(task) else None


def _jobs_of(head: Head) -> list[str]:
    """A head that was replaced early hands on the jobs that it was still waiting for."""
    reported = [
        name_in(slot)
        for slot, job in head.jobs.items()
        if not job.summary and job.aside != "replaced" and (job.result or job.pending)
    ]
    return reported if head.settled else reported + head.expected


def _retire(case: ForgeContext, head: Head) -> None:
    state, streak = case.state, case.state.streak
    failed = failed_jobs(case, head)
    failure = own_failure(failed)
    state.carried = standing_of_checks(case, head, failure)
    if head.passes and not streak.tampering:
        state.streak = Streak()
        return
    if failure is None and is_mended(streak, head) and (case.is_pull or not failed):
        streak = state.streak = Streak(outages=streak.outages)
        if not state.carried.verdict.halts:
            state.carried = Finding()
    if not case.is_pull:
        streak.red += head.colour == "red" and not head.excused
        streak.last = failure or streak.last
        return
    if not state.strict:
        state.carried = Finding()
    if failed and not head.excused:
        streak.outages = 0 if failure else infrastructure.outages(case, failed)
    streak.flaky = [*streak.flaky, *_excused_as_flaky(failed)][-_MOST_FLAKY:]
    if failure is not None:
        _count(case, head, failure)


def _count(case: ForgeContext, head: Head, failure: HeadFailure) -> None:
    state, streak = case.state, case.state.streak
    if not head.pardoned:
        streak.red += 1
        if state.strict:
            state.carried = gravest(state.carried, max_iterations.judge(case, streak.red))
    if head.settled:
        if is_progress(streak, head, failure):
            streak.best, streak.signatures, streak.files = failure, [], []
            streak.seconds = 0.0
            streak.recoveries, streak.false_claims, streak.attempts = 0, 0, []
        elif streak.best is None or (failure.signature and not streak.best.signature):
            streak.best = failure
        if failure.signature and not head.excused:
            streak.signatures = [*streak.signatures, failure.signature][-_MOST_COMPARED:]
    streak.files = [*streak.files, head.files or 0][-_MOST_COMPARED:]
    streak.passed = sorted(passed_jobs(head).union(streak.passed))[:MOST_JOBS]
    streak.last = failure
    if not streak.tampering:
        streak.untampered, streak.untampered_signature = head.sha, failure.signature


def _excused_as_flaky(failed: list[Blamed]) -> list[str]:
    return [key(failure.id) for each in failed for failure in each.failures.get(FailureCause.FLAKY, ())]
