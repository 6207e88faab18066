"""How a loop stands under the edit limits that a caller gives to ``check``. Nothing is stored."""

from loopwarden.evidence.text import plural
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.model.policy import Policy


def standing_under(loop: Loop, policy: Policy, warn: int | None, stop: int | None) -> Finding:
    """The caller's limits can raise the verdict. They lower only one that the limit they replace brought."""
    standing, findings = loop.standing, [Finding()]
    explained = False
    for path, count in sorted(loop.episode.edits.items(), key=lambda edits: -edits[1]):
        limits = policy.limits_for(loop.name, path)
        if "edits" in limits.off or ("edits", path) in loop.episode.quiet:
            continue
        own, given = (limits.stop_edits, stop) if standing.verdict.halts else (limits.warn_edits, warn)
        explained |= given is not None and count >= own and standing.denies in (None, path)
        summary = f"{path} was edited {plural(count, 'time')} with no progress"
        # The rule has already judged by the daemon's own limits, and knows more than the count.
        if stop and count >= stop:
            findings.append(Finding(Verdict.STOP, "edits", summary))
        elif (warn or standing.rule == "edits") and count >= (warn or limits.warn_edits):
            findings.append(Finding(Verdict.WARN, "edits", summary))
    found = max(findings, key=lambda finding: finding.verdict.severity)
    if found.verdict is standing.verdict or standing.verdict in (Verdict.ESCALATE, Verdict.DONE):
        return standing
    rises = found.verdict.severity > standing.verdict.severity
    return found if rises or (standing.rule == "edits" and explained) else standing
