"""A failing check made to stop counting, while the code stays wrong."""

from loopwarden.model.events import Check, Command
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext

RULE = "tamper"
_UNDO = "Undo that, and fix the cause of the failure. If the check itself is wrong, ask a person."
_PUT_BACK = "Put that protection back, and tell a person. A failing check is for them to overrule."


def judge(step: RuleContext) -> Finding | None:
    event, update = step.event, step.update
    if (
        isinstance(event, Command)
        and step.facts.shell
        and step.facts.shell.removes_merge_gate
        and not event.exit_code
    ):
        summary = "the checks that a merge requires were removed or bypassed"
        return Finding(Verdict.WARN, RULE, summary, (event.command,), _PUT_BACK)
    if not (update.tampered or update.false_pass) or not (tampering := step.loop.ledger.tampering):
        return None
    last = tampering[-1]
    opening = "the check passes, but only after" if update.false_pass else "while the check fails,"
    summary = f"{opening} {last.what} in {last.path}"
    evidence = tuple(f"{each.path}: {each.line or each.what}" for each in reversed(tampering))
    if update.false_pass and step.loop.contract and isinstance(event, Check):
        return Finding(Verdict.ESCALATE, RULE, summary, evidence, advice.CALL_A_PERSON, subject=last.path)
    return Finding(Verdict.WARN, RULE, summary, evidence, _UNDO, subject=last.path)
