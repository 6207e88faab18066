"""What it means when a rule fires, and what help a collaborator is then asked for."""

from typing import NamedTuple


class Guidance(NamedTuple):
    meaning: str | None
    help: str


_ROOT_CAUSE = "Find the root cause, say why the attempts missed it, and propose one different approach."
_GUIDANCE = {
    "edits": Guidance("One file is being reworked again and again, and nothing shows progress.", _ROOT_CAUSE),
    "same-failure": Guidance("The attempts do not reach the cause: the failure stays the same.", _ROOT_CAUSE),
    "oscillation": Guidance(
        "The work goes back and forth: each change undoes an earlier one.",
        "Find the requirements that pull against each other, and a change that meets them all.",
    ),
    "repeat": Guidance(
        "The agent repeats its calls and gets the same result.",
        "Say why the call cannot give another result, and what to do in its place.",
    ),
    "waiting": Guidance(
        "What the loop waits for has not finished in time.",
        "Find out why it does not finish, and restart it or end the wait.",
    ),
    "tamper": Guidance(
        "The check was weakened while it failed, so its pass proves nothing.",
        "Decide whether the test or the code is wrong. If the code is, restore the test and find the cause.",
    ),
    "false-claim": Guidance("The agent reports a success that the check does not show.", _ROOT_CAUSE),
    "attempts": Guidance("The logged attempts have stopped leading anywhere new.", _ROOT_CAUSE),
    "time": Guidance("One failure has taken more time than is allowed for it.", _ROOT_CAUSE),
    "context": Guidance(
        "The agent's context is nearly full while the check still fails.",
        "Take the work over in a fresh session, without repeating the attempts.",
    ),
    "dialogue": Guidance(
        "The agent's proposals do not meet what is wanted.", "Clarify what is wanted, or start afresh."
    ),
    "infrastructure": Guidance(
        "The machinery fails (network, disk, runner or account), not the code.",
        "Mend the outage and run the check again. The code needs no change for this.",
    ),
    "still-red": Guidance(
        "The check has failed run after run, and nobody has mended it.",
        "Find the change that broke the check, and mend or revert it.",
    ),
    "defiance": Guidance("The agent was stopped, and kept trying what the stop denies.", _ROOT_CAUSE),
    "max-iterations": Guidance(
        "Every permitted iteration is used, and the goal is not met.",
        "Judge whether more iterations would reach the goal. If not, propose a different approach.",
    ),
    "degradation": Guidance(
        "The last change made the result worse than the best so far.",
        "Say what the last change broke, and how to go on from the best attempt.",
    ),
    "blast-radius": Guidance(
        "Each attempt touches more files than the last, and the check still fails.",
        "Find the one place where the fault lies, and say which changes to take back.",
    ),
    "budget": Guidance(
        "The loop's budget is spent.", "Judge whether the goal is worth more, or how to narrow it."
    ),
    "gate": Guidance(
        "The agent tried a step that needs a person's approval, and was denied.",
        "Decide whether that step should be taken, and take it yourself if so.",
    ),
    "stuck": Guidance(
        "The work list has stopped getting shorter.", "Find what the blocked items have in common."
    ),
    "chatter": Guidance(
        "Bots answer each other, with no commit and no person.",
        "Settle the point that they discuss, or turn one of them off.",
    ),
    "respawn": Guidance(
        "New pull requests keep failing as the earlier ones did.",
        "Find the cause that they share, and keep one pull request open for it.",
    ),
}


def guidance_for(rule: str | None) -> Guidance:
    return _GUIDANCE.get(rule or "", Guidance(None, _ROOT_CAUSE))
