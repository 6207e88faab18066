"""Sets each edited file's count against its limits. The `edits` rule and a loop's status both read that."""

from loopwarden.evidence.files import is_plan
from loopwarden.model.episode import EditMeter, FileWork
from loopwarden.model.events import Edit
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import EditedFiles, MostEditedFile

_RULE = "edits"


def update(context: RuleContext, edited: EditedFiles) -> None:
    """Call this after the event's tracker, which may have begun a new episode or seen a failure."""
    episode, standing = context.loop.episode, context.loop.standing
    meters = {}
    for path in edited.paths:
        if work := episode.files.get(path):
            meters[path] = meter = _measure(context, path, work)
            is_blamed = standing.rule == _RULE and standing.subject == path
            # A verdict that stays as it is keeps the figures that it quotes.
            if not (is_blamed and (standing.verdict.halts or meter.count < meter.warn)):
                work.meter = meter
    if meters:
        path = max(meters, key=lambda each: episode.edits.get(each, 0))
        context.note(MostEditedFile(path, meters[path]))


def _measure(context: RuleContext, path: str, work: FileWork) -> EditMeter:
    event, limits = context.event, context.limits
    count, warn, stop = context.loop.episode.edits.get(path, 0), limits.warn_edits, limits.stop_edits
    if isinstance(event, Edit):
        warn, stop = event.warn_edits or warn, event.stop_edits or stop
        if event.stop_edits and count >= stop:
            warn = stop  # A caller's own limit stops without a warning, as it does for `check`.
    # Debugging that keeps finding new failures in new places gets more edits.
    stop += max(0, work.advances - 1) if stop > warn else 0
    off = _RULE in limits.off or _RULE in context.policy.limits_for(event.loop, path).off
    if (cap := _cap_on_any_edits(context, work)) and count < stop and not is_plan(path):
        cap = max(cap, stop)
        is_nearer = count < warn and work.saves / cap > count / stop
        if is_nearer or work.saves >= cap - 1:
            return EditMeter(work.saves, cap - 1, cap, True, off)
    return EditMeter(count, warn, stop, False, off)


def _cap_on_any_edits(context: RuleContext, work: FileWork) -> int | None:
    """Give the limit on edits of any kind, if the user has set one."""
    limits = context.limits
    if limits.stop_troubled_edits and context.loop.episode.setbacks + work.misses >= limits.troubles:
        return min(limits.stop_troubled_edits, limits.stop_any_edits or limits.stop_troubled_edits)
    return limits.stop_any_edits
