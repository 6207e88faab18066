"""Where a loop stands, as the shell variables of ``check --env``."""

from loopwarden.engine.runtime import Runtime
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.reports.assembly import package_of
from loopwarden.reports.closing import close_if_settled
from loopwarden.reports.component import report_path
from loopwarden.reports.solutions import Solutions


async def variables_of(runtime: Runtime, loop: Loop) -> dict[str, str]:
    """Every name is always there, so that no value from an earlier ``eval`` lingers."""
    await close_if_settled(runtime, loop.name)
    package, verdict = await package_of(runtime, loop, local=False), loop.standing.verdict
    solutions = await Solutions(runtime).all()
    halted = verdict.halts
    reported = halted or loop.report is not None
    values: dict[str, str | int | bool | None] = {
        "LOOP_NAME": loop.name,
        "LOOP_VERDICT": verdict.value,
        "LOOP_RULE": loop.standing.rule,
        "LOOP_SUMMARY": loop.standing.summary,
        "LOOP_ITERATIONS": loop.iterations,
        "ATTEMPT_COUNT": len(package.attempts),
        "TIME_INVESTED": int(package.seconds // 60),
        "ESCALATION_TRIGGERED": verdict is Verdict.ESCALATE,
        "ISSUE_TYPE": package.classification.name if verdict.severity or loop.failure else None,
        "COLLABORATOR_SELECTED": package.collaborator.name if halted else None,
        "COLLABORATOR_FALLBACK": package.fallback.name if halted and package.fallback else None,
        "COLLABORATION_PACKAGE_PATH": await report_path(runtime, loop) if reported else None,
        "COLLABORATION_STATUS": package.consultations[-1].state if package.consultations else None,
        "SOLUTION_FOUND": any(each.loop == loop.name and each.time >= package.began for each in solutions),
    }
    return {name: _spelt(value) for name, value in values.items()}


def _spelt(value: str | int | bool | None) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value).replace("\0", "")
