"""A file edited again and again with no progress."""

from loopwarden.evidence.text import plural
from loopwarden.model.episode import FileWork
from loopwarden.model.events import Edit
from loopwarden.model.facts import Change
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice, paths
from loopwarden.rules.standing import failing, graded
from loopwarden.rules.step import Step


def is_retry(step: Step, work: FileWork, change: Change | None, *, bare: bool) -> bool:
    """Whether an edit counts, by the best evidence there is. `bare`: only its path is known."""
    if bare or step.limits.count_every_edit:
        return True
    if step.facts.probes or (change and change.cosmetic):
        return False
    if step.now - step.loop.activity.ran <= step.limits.presence_minutes * 60:
        return step.loop.episode.setbacks > work.setbacks
    if change is None or change.before is None or not work.saves:
        return True
    return change.before in work.written or not set(work.written).isdisjoint(change.removed)


def backstop(step: Step, work: FileWork) -> int:
    """Many edits may be a large change; many edits among many failures seldom are."""
    limits = step.limits
    if step.loop.episode.setbacks + work.misses < limits.troubles:
        return limits.stop_any_edits
    return min(limits.stop_any_edits, limits.stop_troubled_edits)


def judge(step: Step, path: str, work: FileWork) -> Finding | None:
    warn, stop = step.limits.warn_edits, step.limits.stop_edits
    if isinstance(step.event, Edit):
        warn, stop = step.event.warn_edits or warn, step.event.stop_edits or stop
    count = step.loop.episode.edits.get(path, 0)
    if count < stop and work.saves >= max(backstop(step, work), stop) and not paths.is_plan(path):
        count = stop = work.saves
    if not (verdict := graded(count, warn, stop)):
        return None
    summary = f"{path} was edited {plural(count, 'time')} with no progress"
    if (red := failing(step.loop)) and red.headline:
        summary += f"; still failing: {red.headline}"
    evidence = advice.what_fails(step.loop) or (f"edits of {path} in this episode: {work.saves}",)
    if verdict is Verdict.WARN:
        return Finding(verdict, "edits", summary, evidence, advice.RECONSIDER)
    work.stopped = True
    return Finding(verdict, "edits", summary, evidence, advice.recover("edit it again", path), path)
