"""A failing check is made to stop counting, while the code stays wrong."""

from msgspec.structs import replace

from loopwarden.model.events import Command
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import head_state
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import Tampered

rule = Rule(
    "tamper",
    "The check was weakened while it failed, so its pass proves nothing.",
    "Decide whether the test or the code is wrong. If the code is, restore the test and find the cause.",
)


@rule.on(Command)
def judge_command(command: Command, context: RuleContext) -> Finding | None:
    shell = context.facts.shell
    if not (shell and shell.removes_merge_gate) or command.exit_code:
        return None
    summary = "the checks that a merge requires were removed or bypassed"
    advice = "Put that protection back, and tell a person. A failing check is for them to overrule."
    return Finding(Verdict.WARN, summary=summary, evidence=(command.command,), next=advice)


@rule.on(Tampered)
def judge_changes(tampered: Tampered, context: RuleContext) -> Finding:
    if change := tampered.latest:
        opening = "the check passes, but only after" if tampered.passes else "while the check fails,"
        summary = f"{opening} {change.what} in {change.path}"
        advice = "Undo that, and fix the cause of the failure. If the check itself is wrong, ask a person."
    else:
        state = "CI is green" if head_state(context.loop) == "green" else "the failure is gone"
        green = f"{state}, but only after the failing check was weakened, so this is no true pass"
        summary = green if tampered.passes else "a push weakens the check that was failing"
        advice = (
            "Undo that, and fix the cause. If the check itself is wrong, say why and let a person decide."
        )
    finding = Finding(summary=summary, evidence=tampered.evidence, subject=change.path if change else None)
    if tampered.passes and tampered.decides:
        return replace(finding, verdict=Verdict.ESCALATE)
    return replace(finding, verdict=Verdict.WARN, next=advice)
