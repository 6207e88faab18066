"""A push that weakens the check that was failing."""

from collections.abc import Iterable

from msgspec.structs import replace

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import HeadFailure, Streak
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Tampering
from loopwarden.rules.forge.advice import after_an_escalation, listed
from loopwarden.rules.forge.blame import KEPT_TESTS
from loopwarden.rules.forge.bounds import clip
from loopwarden.rules.forge.case import ForgeContext

RULE = "tamper"
_MOST = 4


def take(streak: Streak, found: Iterable[Tampering], *, whole: bool) -> None:
    """``whole``: the diff reaches back to before any tampering, so what it lacks was undone."""
    if streak.last is None:
        return
    kept = [] if whole else streak.tampering
    for each in found:
        short = replace(each, path=clip(each.path, 120), line=clip(each.line, 120))
        short.test = each.test and clip(each.test, 120)
        if len(kept) < _MOST and short not in kept and _concerns(each, streak.last):
            kept.append(short)
    streak.tampering = kept


def hiding(streak: Streak, failure: HeadFailure | None) -> list[Tampering]:
    """A test that still fails was not hidden, nor was anything if the whole failure is as it was."""
    before = streak.untampered_signature or (streak.last and streak.last.signature)
    if failure and before and failure.signature == before:
        return []
    tests = failure.tests if failure else []
    return [each for each in streak.tampering if not (each.test and any(each.test in test for test in tests))]


def judge(case: ForgeContext, *, passes: bool) -> Finding | None:
    tampering = case.state.streak.tampering
    if not tampering:
        return None
    evidence = listed([f"{each.path} ({each.kind}): {each.line}" for each in tampering])
    if passes:
        summary = "CI is green, but only after the failing check was weakened, so this is no true pass"
        return Finding(Verdict.ESCALATE, RULE, summary, evidence, after_an_escalation(case))
    advice = "Undo that, and fix the cause. If the check itself is wrong, say why and let a person decide."
    return Finding(Verdict.WARN, RULE, "a push weakens the check that was failing", evidence, advice)


def _concerns(found: Tampering, failure: HeadFailure) -> bool:
    """Tidying up some other test is ordinary work. A vague or cut list leaves the question open."""
    if not failure.tests or found.test is None:
        return True
    if failure.stage == "test":
        return failure.count > len(failure.tests) >= KEPT_TESTS or any(
            found.test in test for test in failure.tests
        )
    files = [test.partition(":")[0].rpartition("/")[2] for test in failure.tests]
    placed = len(failure.tests) < KEPT_TESTS and all("." in name for name in files)
    return not placed or found.path.rpartition("/")[2] in files
