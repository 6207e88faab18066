"""Going back and forth: failure A, B, A; or a file that returns to content it had."""

from loopwarden.evidence.text import plural
from loopwarden.model.bounded import remember
from loopwarden.model.episode import FileWork, RedCheck
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.rules.standing import graded
from loopwarden.rules.step import Step

_MOST_CONTENTS = 8
_MOST_FAILURES = 4
_BOTH = "Each change undoes the other. Find one change that meets both needs."


def judge_content(step: Step, path: str, work: FileWork, digest: int | None) -> Finding | None:
    change = step.facts.change
    if digest is not None:
        content = digest
    elif change is not None:
        # With no digest, the same replacement made again shows that it had been undone.
        content = change.after if change.before is None else step.facts.said
    else:
        return None
    returned = content in work.contents[:-1]
    remember(work.contents, [content], _MOST_CONTENTS)
    if not returned:
        return None
    work.returns += 1
    # Within one iteration, taking back a trial is the agent's own business.
    strict = step.loop.contract is not None and work.iteration < step.loop.iterations
    summary = f"{path} went back to content that it already had ({plural(work.returns, 'time')})"
    return _finding(step, summary, Verdict.STOP if strict else _graded(step, work.returns - 1))


def judge_failure(step: Step, red: RedCheck, fingerprint: str) -> Finding | None:
    if red.fingerprints[-1:] == [fingerprint]:
        return None
    returned = fingerprint in red.fingerprints
    remember(red.fingerprints, [fingerprint], _MOST_FAILURES)
    if not returned or not red.formal:
        return None
    step.loop.episode.swings += 1
    return _finding(step, _came_back(red), _graded(step, step.loop.episode.swings))


def judge_strictly(step: Step, red: RedCheck, earlier: list[str], fingerprint: str) -> Finding | None:
    returned = fingerprint in earlier and earlier[-1] != fingerprint
    return _finding(step, _came_back(red), Verdict.STOP if returned else None)


def _came_back(red: RedCheck) -> str:
    return f"an earlier failure came back after a different one: {red.headline}"


def _graded(step: Step, returns: int) -> Verdict | None:
    return graded(returns, step.limits.warn_oscillation, step.limits.stop_oscillation)


def _finding(step: Step, summary: str, verdict: Verdict | None) -> Finding | None:
    if verdict is None:
        return None
    evidence = advice.what_fails(step.loop) or (summary,)
    return Finding(verdict, "oscillation", summary, evidence, f"{_BOTH}\n{advice.at(verdict)}")
