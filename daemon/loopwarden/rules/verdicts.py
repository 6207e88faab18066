"""Runs the rules over what was tracked, and lets their findings move the verdict."""

from collections.abc import Callable

from msgspec.structs import replace

from loopwarden.evidence.text import clip, plural
from loopwarden.model.bounded import remember
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import (
    advice,
    attempts,
    blast_radius,
    budget,
    context,
    defiance,
    degradation,
    dialogue,
    edits,
    false_claim,
    gate,
    infrastructure,
    max_iterations,
    nothing_new,
    oscillation,
    repeat,
    same_failure,
    stuck,
    tamper,
    time_spent,
    waiting,
)
from loopwarden.tracking.context import RuleContext

Rule = Callable[[RuleContext], Finding | None]

# Of two findings that are equally grave, the earlier one stands.
RULES: tuple[Rule, ...] = (
    max_iterations.judge,
    gate.judge,
    tamper.judge,
    false_claim.judge,
    degradation.judge,
    edits.judge,
    oscillation.judge,
    same_failure.judge,
    blast_radius.judge,
    stuck.judge,
    repeat.judge,
    nothing_new.judge,
    defiance.judge,
    attempts.judge,
    infrastructure.judge,
    context.judge,
    dialogue.judge,
    budget.judge,
    waiting.judge,
    time_spent.judge,
)
_MOST_REPEATED = 8


def apply(step: RuleContext) -> Finding | None:
    """Imposes the gravest finding, and gives it. Of several warnings, one that is new comes first."""
    if step.loop.standing.verdict is Verdict.DONE:
        return None
    found = [finding for rule in RULES if (finding := rule(step)) and not step.is_off(finding)]
    if not found:
        return None
    warned = step.loop.episode.warned
    gravest = max(
        found, key=lambda each: (each.verdict.severity, each.verdict.halts or each.rule not in warned)
    )
    impose(step, gravest)
    return gravest


def impose(step: RuleContext, finding: Finding) -> None:
    """A verdict only rises here."""
    loop, standing = step.loop, step.loop.standing
    if step.is_off(finding):
        return
    if finding.verdict is Verdict.STOP:
        _note_what_is_denied(step, finding)
        finding = finding if standing.verdict.halts else _unless_past_recovery(step, finding)
    # Running out of iterations closes the loop, whatever stood before.
    rises = finding.verdict.severity > standing.verdict.severity or finding.rule == "max-iterations"
    if finding.verdict is Verdict.WARN and not standing.verdict.halts:
        is_news = step.update.tampered or finding.rule not in (standing.rule, *loop.episode.warned)
        loop.episode.warned.setdefault(finding.rule or "", step.turn)
        step.warns_anew = is_news
        rises |= is_news or finding.rule in (standing.rule, "false-claim")
    if not rises:
        return
    evidence = tuple(clip(passage, 800) for passage in finding.evidence[:4] if passage)
    loop.standing = replace(finding, summary=clip(finding.summary, 800), evidence=evidence)
    if finding.verdict.halts and not standing.verdict.halts:
        loop.activity.blocker, loop.episode.denied_turn = _blocker(step, finding), step.turn


def _note_what_is_denied(step: RuleContext, stop: Finding) -> None:
    episode = step.loop.episode
    if stop.denies in episode.files:
        episode.files[stop.denies].stopped = True
    if stop.rule in ("repeat", "nothing-new") and step.facts.said not in episode.repeated:
        remember(episode.repeated, [step.facts.said], _MOST_REPEATED)


def _blocker(step: RuleContext, finding: Finding) -> str | None:
    """The check whose true pass will lift the verdict."""
    if finding.rule in ("infrastructure", "waiting") and finding.subject:
        return finding.subject
    ledger = step.loop.ledger
    red = step.update.iteration.check if step.update.iteration else ledger.failing
    red = red or next(reversed(ledger.red), None)
    return red.selection.key if red else None


def _unless_past_recovery(step: RuleContext, stop: Finding) -> Finding:
    loop = step.loop
    recoveries = loop.activity.stall.recoveries
    if recoveries >= step.limits.recoveries and stop.rule != "degradation":
        summary = f"{stop.summary}; {plural(recoveries, 'recovery', 'recoveries')} did not help"
    elif loop.contract and loop.contract.on_stall == "escalate":
        summary = stop.summary
    else:
        return stop
    return replace(stop, verdict=Verdict.ESCALATE, summary=summary, next=advice.CALL_A_PERSON, denies=None)
