"""One file is retried again and again with no progress."""

from loopwarden.evidence.text import plural
from loopwarden.model.finding import Finding, gravest
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.model.policy import Policy
from loopwarden.rules.rule import Rule, ways_out
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.progress import what_fails
from loopwarden.tracking.records import MostEditedFile

rule = Rule("edits", "One file is being reworked again and again, and nothing shows progress.")


@rule.on(MostEditedFile)
def judge(edited: MostEditedFile, context: RuleContext) -> Finding | None:
    path, meter = edited
    if not (verdict := rule.grade(context, meter.count, meter.warn, meter.stop)):
        return None
    work, summary = context.loop.episode.files[path], _summary(path, meter.count)
    if (red := context.loop.ledger.failing) and red.headline:
        summary += f"; still failing: {red.headline}"
    evidence = what_fails(context.loop) or (f"edits of {path} in this episode: {work.saves}",)
    if verdict is Verdict.WARN:
        return Finding(verdict, summary=summary, evidence=evidence, subject=path)
    advice = ways_out("edit it again", path, undo_first=work.returns > 0)
    return Finding(verdict, summary=summary, evidence=evidence, next=advice, denies=path, subject=path)


def standing_under(loop: Loop, policy: Policy, warn: int | None, stop: int | None) -> Finding:
    """Give the loop's standing under the edit limits that a caller passes to ``check``.

    The caller's limits can always raise the verdict. They lower it only if the replaced limit caused it.
    """
    standing, findings = loop.standing, [Finding()]
    replaces_its_limit = False
    for path, count in sorted(loop.episode.edits.items(), key=lambda edits: -edits[1]):
        limits = policy.limits_for(loop.name, path)
        if rule.name in limits.off or (rule.name, path) in loop.episode.quiet:
            continue
        own, given = (limits.stop_edits, stop) if standing.verdict.halts else (limits.warn_edits, warn)
        replaces_its_limit |= given is not None and count >= own and standing.denies in (None, path)
        # The daemon's own limits are not applied again here, because `judge` knows more than the count.
        if stop and count >= stop:
            findings.append(Finding(Verdict.STOP, rule.name, _summary(path, count)))
        elif (warn or standing.rule == rule.name) and count >= (warn or limits.warn_edits):
            findings.append(Finding(Verdict.WARN, rule.name, _summary(path, count)))
    found = gravest(*findings)
    if found.verdict is standing.verdict or standing.verdict in (Verdict.ESCALATE, Verdict.DONE):
        return standing
    rises = found.verdict.severity > standing.verdict.severity
    return found if rises or (standing.rule == rule.name and replaces_its_limit) else standing


def _summary(path: str, count: int) -> str:
    return f"{path} was edited {plural(count, 'time')} with no progress"
