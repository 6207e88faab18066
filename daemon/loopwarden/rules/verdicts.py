"""Runs an event through its tracker and then through the rules, and turns their findings into the verdict.

In a worktree or a schedule, a finding is final: the verdict only rises until a tracker lifts it. On a forge,
results arrive in any order, so the findings on a head can be revised until another head replaces it.
"""

import shlex
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any

from msgspec.structs import replace

from loopwarden.evidence.text import clip, plural
from loopwarden.model.bounded import remember
from loopwarden.model.events import Commit
from loopwarden.model.finding import Finding, gravest
from loopwarden.model.forge_state import head_state
from loopwarden.model.limits import RULE_NAMES
from loopwarden.model.loop import Loop
from loopwarden.model.names import ForgeName, forge_name
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules.rule import CALL_A_PERSON, RECONSIDER, Judge, Rule, ways_out
from loopwarden.tracking import memory, schedule, spend
from loopwarden.tracking.context import EventResult, RuleContext
from loopwarden.tracking.forge import commits, failure_notice, heads, repository, streaks
from loopwarden.tracking.forge import routing as forge
from loopwarden.tracking.forge.context import ForgeContext, shorten
from loopwarden.tracking.progress import Trend
from loopwarden.tracking.records import ClosedGate, FailedDelivery, FailedIteration, PushAfterStop, Tampered
from loopwarden.tracking.worktree import declared
from loopwarden.tracking.worktree import routing as worktree

RULES: dict[str, Rule] = {
    name: import_module(f"loopwarden.rules.{name.replace('-', '_')}").rule for name in RULE_NAMES
}
_MOST_DENIED_CALLS = 8


def apply(context: RuleContext) -> EventResult:
    name = forge_name(context.event.loop)
    result = _apply_to_forge(context, forge.at_home(context, name)) if name else _apply_to_worktree(context)
    if spend.is_about_a_cap(context.loop.standing):
        # A cap comes back within the event that clears it, and is news only if it replaces another finding.
        context.warns_anew = not spend.is_about_a_cap(context.standing_before(context.loop))
    return result


def _apply_to_worktree(context: RuleContext) -> EventResult:
    result = schedule.track(context) if schedule.owns(context) else worktree.track(context)
    is_met = declared.is_met(context.loop) and not context.noted(FailedDelivery)
    is_over = result.status is Status.REJECTED or is_met
    findings = {} if is_over else _findings(context)
    finding = _impose(context, findings) if findings else None
    context.loop.deadline = worktree.next_deadline(context)
    if (
        finding is None
        or result.status is not Status.COUNTED
        or (result.deny and not context.noted(ClosedGate))
    ):
        return result
    return _result_of(finding, deny=result.deny or _refuses_claim(context, finding))


def _result_of(finding: Finding, *, deny: bool) -> EventResult:
    return EventResult(Status.COUNTED, finding.summary, deny, quotes=finding.summary)


def _findings(context: RuleContext) -> dict[Finding, Any]:
    """Run the rules on the trackers' records. Give each finding with its record, in the rules' order."""
    found, records = {}, context.records
    for kind, name, judge in _judges_of(*records):
        if finding := judge(records[kind], context):
            finding = replace(finding, rule=name, next=_next_step(context.loop, finding))
            if not context.is_off(finding):
                found[finding] = records[kind]
    return found


@cache
def _judges_of(*kinds: type) -> list[tuple[type, str, Judge[Any]]]:
    return [
        (kind, rule.name, judge) for rule in RULES.values() for kind, judge in rule.judges if kind in kinds
    ]


def _next_step(loop: Loop, finding: Finding) -> str:
    if finding.verdict is Verdict.WARN:
        return finding.next or RECONSIDER
    if loop.forge is None:
        return finding.next or (ways_out() if finding.verdict is Verdict.STOP else CALL_A_PERSON)
    name = shorten(shlex.quote(loop.name), 300)
    if finding.verdict is Verdict.STOP:  # On a forge, every stop denies only a push and has one way out.
        return (
            "Do not push another variation. Reproduce the failure, find its cause, and record the new "
            f'approach before you push: loopwarden reset {name} --reason "<the new approach>"'
        )
    return finding.next or (
        "Stop pushing, and wait for a person. Anyone with write access can let it go on, by commenting "
        f"`/loopwarden resume REASON` or with: loopwarden resume {name}"
    )


def _limit_recoveries(context: RuleContext, finding: Finding, recoveries: int) -> Finding:
    """Turn a stop into an escalation if the recoveries are used up, or if the contract asks for that."""
    loop, summary = context.loop, finding.summary
    if finding.verdict is not Verdict.STOP:
        return finding
    if recoveries >= context.limits.recoveries and finding.rule != "degradation":
        spent = plural(recoveries, "recovery", "recoveries")
        summary += f", after {spent} with no progress" if loop.forge else f"; {spent} did not help"
    elif not (loop.contract and loop.contract.on_stall == "escalate"):
        return finding
    escalation = replace(finding, verdict=Verdict.ESCALATE, summary=summary, next="", denies=None)
    return replace(escalation, next=_next_step(loop, escalation))


def _refuses_claim(context: RuleContext, finding: Finding) -> bool:
    """An escalated agent has been told to stop, so it must be allowed to end its turn."""
    return finding.rule == "false-claim" and context.loop.standing.verdict is not Verdict.ESCALATE


def _impose(context: RuleContext, findings: Iterable[Finding]) -> Finding:
    """Raise a worktree's or a schedule's verdict to the gravest finding, and give that finding."""
    loop, standing, warned = context.loop, context.loop.standing, context.loop.episode.warned
    # Among warnings, one that the agent has not had yet comes first.
    found = finding = max(
        findings,
        key=lambda each: (each.verdict.severity, each.verdict.halts or each.rule not in warned),
    )
    if finding.verdict is Verdict.STOP:
        _remember_denied(context, finding)
        if not standing.verdict.halts:
            finding = _limit_recoveries(context, finding, loop.activity.stall.recoveries)
    # Running out of iterations closes the loop, so it also replaces another escalation.
    rises = finding.verdict.severity > standing.verdict.severity or finding.rule == "max-iterations"
    if finding.verdict is Verdict.WARN and not standing.verdict.halts:
        tampered = context.noted(Tampered)
        context.warns_anew = bool(tampered and tampered.is_new) or finding.rule not in (
            standing.rule,
            *warned,
        )
        warned.setdefault(finding.rule or "", context.turn)
        rises |= context.warns_anew or finding.rule in (standing.rule, "false-claim")
    if rises:
        evidence = tuple(clip(passage, 800) for passage in finding.evidence[:4] if passage)
        loop.standing = replace(finding, summary=clip(finding.summary, 800), evidence=evidence)
        if finding.verdict.halts and not standing.verdict.halts:
            loop.activity.blocker, loop.episode.denied_turn = _blocking_check(context, finding), context.turn
    return found


def _remember_denied(context: RuleContext, stop: Finding) -> None:
    episode, call = context.loop.episode, context.facts.call_hash
    if stop.denies in episode.files:
        episode.files[stop.denies].stopped = True
    if stop.rule in ("repeat", "nothing-new") and call not in episode.repeated:
        remember(episode.repeated, [call], _MOST_DENIED_CALLS)


def _blocking_check(context: RuleContext, finding: Finding) -> str | None:
    """Name the check whose untampered pass will lift the verdict."""
    if finding.rule in ("infrastructure", "waiting") and finding.subject:
        return finding.subject
    if (iteration := context.noted(FailedIteration)) and iteration.check:
        return iteration.check
    ledger = context.loop.ledger
    red = ledger.failing or next(reversed(ledger.red), None)
    return red.selection.key if red else None


def _apply_to_forge(event_context: RuleContext, name: ForgeName) -> EventResult:
    context = forge.route(event_context, name)
    if isinstance(context, EventResult):
        return context
    event, deadline = context.event, context.loop.deadline
    is_overdue = deadline is not None and deadline <= context.now
    if isinstance(event, Commit) and (commits.give_up_diff(context, event) or is_overdue):
        _judge_head(context)  # The head that is about to be replaced has had all its time.
    result = forge.track(context, name)
    claim = next((each for each in _keep_findings(context) if each.rule == "false-claim"), None)
    if context.is_pull and context.pull.unwatched:
        context.loop.deadline = None
        context.loop.standing = Finding(summary="the pull request is no longer watched")
    elif result.status is not Status.REJECTED:
        event_context.trend = _judge_head(context)
        memory.record_head(context)
        for other in repository.share(context):
            _keep_findings(other)
            _judge_head(other)
    return _result_of(claim, deny=_refuses_claim(context, claim)) if claim else result


def _take_findings(context: ForgeContext) -> dict[Finding, Any]:
    """Judge the records that were noted since the last call."""
    found = _findings(context)
    context.records.clear()
    return found


def _applies(context: ForgeContext, finding: Finding) -> bool:
    is_a_persons = context.is_pull and not context.state.strict
    return not is_a_persons or (finding.rule in RULES and not RULES[finding.rule].spares_people)


def _keep_findings(context: ForgeContext) -> list[Finding]:
    """Keep each finding on something other than the head's results, according to what can lift it."""
    state = context.state
    found = {each: record for each, record in _take_findings(context).items() if _applies(context, each)}
    on_reviews = []
    for finding, record in found.items():
        is_review = isinstance(record, FailedIteration) and record.unit == "review"
        if is_review or (isinstance(record, PushAfterStop) and not state.earlier_finding.verdict.halts):
            on_reviews.append(_limit_recoveries(context, finding, state.reviews.recoveries))
        elif isinstance(record, FailedIteration | PushAfterStop):
            state.earlier_finding = context.gravest(state.earlier_finding, finding)
        else:
            state.event_finding = context.gravest(state.event_finding, finding)
    state.reviews.finding = gravest(*on_reviews, state.reviews.finding)
    return list(found)


def _judge_head(context: ForgeContext) -> Trend | None:
    """Work out the verdict afresh from the head and the heads before it. Give the head's trend."""
    state, head = context.state, context.state.head
    context.loop.deadline = None
    if head is None:
        _set_standing(context, Finding())
        return None
    results = heads.assess(context, head)
    finding = gravest(*_take_findings(context))
    if head.settled and head.excuse != "inherited":  # An inherited failure lifts nothing.
        head.finding = _limit_recoveries(context, finding, state.streak.recoveries)
    heads.note_pending_jobs(context, head)
    _keep_findings(context)
    failure_notice.publish(context, head, results.failed)
    streaks.note_tampering(context, head)
    of_checks = streaks.standing_of_checks(context, head, results.own)
    _set_standing(context, gravest(*_take_findings(context), of_checks))
    context.loop.deadline = heads.next_deadline(context, head, results.failed)
    return streaks.trend_of(state.streak, head, results.own) if results.own and state.streak.best else None


def _set_standing(context: ForgeContext, of_checks: Finding) -> None:
    loop, state, head = context.loop, context.state, context.state.head
    findings = (of_checks, state.reviews.finding, state.event_finding)
    finding = context.gravest(*(each for each in findings if _applies(context, each)))
    spend.note_caps(context)
    finding = gravest(finding, *_take_findings(context))
    if head and state.was_red and head.passes and not head.excuse and not state.streak.tampering:
        state.was_red = False
        green = Finding(summary=heads.green_summary(head))
        if finding.verdict is Verdict.OK:
            finding = green
        if finding.verdict is context.standing_before(loop).verdict:  # No change of verdict will announce it.
            context.notify(loop, Kind.RESOLVED, green)
    elif finding.verdict is Verdict.OK:
        still_red = "; the head is still red" * (head_state(loop) == "red")
        lifted = Finding(summary=f"the {loop.standing.rule} rule no longer applies{still_red}")
        finding = lifted if loop.standing.rule else loop.standing
    loop.standing = finding
