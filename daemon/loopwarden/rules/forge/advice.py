"""The words that several rules share."""

import shlex

from loopwarden.model.names import short
from loopwarden.rules.forge.blame import Blamed
from loopwarden.rules.forge.bounds import clip
from loopwarden.rules.forge.case import ForgeContext

_LISTED = 5


def after_a_stop(case: ForgeContext) -> str:
    return (
        "Do not push another variation. Reproduce the failure, find its cause, and record the new approach "
        f'before you push: loopwarden reset {_argument(case)} --reason "<the new approach>"'
    )


def after_an_escalation(case: ForgeContext) -> str:
    return (
        "Stop pushing, and wait for a person. Anyone with write access can let it go on, by commenting "
        f"`/loopwarden resume REASON` or with: loopwarden resume {_argument(case)}"
        if case.is_pull
        else f"A person needs to look at {short(case.loop.name)}. A green head lifts this."
    )


def what_fails(failed: list[Blamed]) -> tuple[str, ...]:
    """The failures of the first cause, one a line."""
    lines: dict[str, None] = {}
    for each in failed:
        if each.cause is failed[0].cause:
            named = each.failures.get(each.cause) or each.evidence.failures
            said = [f"{failure.id}: {failure.message}".removesuffix(": ") for failure in named]
            lines.update(dict.fromkeys(said or [f"job {each.job.name}"]))
    return listed(list(lines))


def listed(lines: list[str]) -> tuple[str, ...]:
    more = [f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
    return (*(clip(line, 200) for line in lines[:_LISTED]), *more)


def _argument(case: ForgeContext) -> str:
    return clip(shlex.quote(case.loop.name), 300)
