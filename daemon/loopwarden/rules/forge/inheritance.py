"""What fails on a branch, for the pull requests that target it."""

from loopwarden.model.bounded import touch
from loopwarden.model.repository import BaseFailure
from loopwarden.rules.forge.blame import FailureCause, failed_jobs, marks
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.rules.forge.judgement import judge

_MOST_BRANCHES = 20
_MOST_MARKS = 200
_MOST_REJUDGED = 20


def hand_down(case: ForgeContext) -> None:
    """A failure is added at once, and dropped only when a whole head is without it."""
    head, branch, repository = case.state.head, case.loop.branch, case.repository
    if head is None or not branch or branch == case.state.base:
        return
    heirs = {
        number: pull for number, pull in repository.pulls.items() if pull.base == branch and not pull.closed
    }
    if case.is_pull and not heirs:
        return
    failed = [each for each in failed_jobs(case, head) if each.cause is not FailureCause.INFRASTRUCTURE]
    before = repository.failing.get(branch) or BaseFailure()
    whole = head.passes or (head.settled and bool(failed))
    found = [mark for each in failed if each.job.unread is None or head.settled for mark in marks(each)]
    counts = [each.evidence.failed or 0 for each in failed]
    after = BaseFailure(
        marks=list(dict.fromkeys(found if whole else before.marks + found))[-_MOST_MARKS:],
        count=max([*counts, 0 if whole else before.count]),
    )
    if not after.marks:
        repository.failing.pop(branch, None)
    elif after != before:
        _make_room(case)
        touch(repository.failing, branch, after, _MOST_BRANCHES)
    if set(after.marks) - set(before.marks):
        for number in [number for number, pull in heirs.items() if pull.failed][-_MOST_REJUDGED:]:
            if not (heir := case.beside(number)).state.closed and not heirs[number].unwatched:
                judge(heir)


def _make_room(case: ForgeContext) -> None:
    """Red branches that nothing targets are forgotten before one that pull requests do."""
    failing = case.repository.failing
    if len(failing) >= _MOST_BRANCHES and case.loop.branch not in failing:
        bases = {pull.base for pull in case.repository.pulls.values()}
        failing.pop(next((branch for branch in failing if branch not in bases), ""), None)
