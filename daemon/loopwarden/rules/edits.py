"""A file retried again and again with no progress."""

from loopwarden.evidence.files import is_plan
from loopwarden.evidence.text import plural
from loopwarden.model.episode import FileWork
from loopwarden.model.events import Edit
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext

RULE = "edits"


def judge(step: RuleContext) -> Finding | None:
    episode = step.loop.episode
    if not (edited := [path for path in step.update.edited if path in episode.files]):
        return None
    path = max(edited, key=lambda each: episode.edits.get(each, 0))
    work, count = episode.files[path], episode.edits.get(path, 0)
    warn, stop = step.limits.warn_edits, step.limits.stop_edits
    if isinstance(step.event, Edit):
        warn, stop = step.event.warn_edits or warn, step.event.stop_edits or stop
        if step.event.stop_edits and count >= stop:
            warn = stop  # The caller's own limit holds as it stands, as it does for `check`.
    # Debugging that keeps turning up new failures in new places is given longer.
    stop += max(0, work.advances - 1) if stop > warn else 0
    backstop = _backstop(step, work)
    if backstop and count < stop and not is_plan(path) and work.saves >= max(backstop, stop) - 1:
        count, warn, stop = work.saves, max(backstop, stop) - 1, max(backstop, stop)
    if not (verdict := advice.graded(step, RULE, count, warn, stop)):
        return None
    summary = f"{path} was edited {plural(count, 'time')} with no progress"
    if (red := step.loop.ledger.failing) and red.headline:
        summary += f"; still failing: {red.headline}"
    evidence = advice.what_fails(step.loop) or (f"edits of {path} in this episode: {work.saves}",)
    if verdict is Verdict.WARN:
        return Finding(verdict, RULE, summary, evidence, advice.RECONSIDER, subject=path)
    remedy = advice.recover("edit it again", path, back_and_forth=work.returns > 0)
    return Finding(verdict, RULE, summary, evidence, remedy, denies=path, subject=path)


def _backstop(step: RuleContext, work: FileWork) -> int | None:
    """The limit on edits of any kind, if the user has set one."""
    limits = step.limits
    troubled = step.loop.episode.setbacks + work.misses >= limits.troubles
    return min(filter(None, [limits.stop_any_edits, troubled and limits.stop_troubled_edits]), default=None)
