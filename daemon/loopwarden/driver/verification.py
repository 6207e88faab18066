"""Verifies a snapshot, from cheap to dear: commands, limits on the diff, the judge, a person."""

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from loopwarden.driver.expectations import rewritten
from loopwarden.driver.judge import ask_judge
from loopwarden.driver.lost_tests import loss, silence
from loopwarden.driver.plan import RunPlan, Score
from loopwarden.driver.records import RunRecord
from loopwarden.driver.results import Approver, Candidate, Verified
from loopwarden.driver.shell import Shell
from loopwarden.evidence.completeness import command_is_cut_short
from loopwarden.evidence.noise import plain
from loopwarden.evidence.triage import triage
from loopwarden.model.triage import Failed, Pattern
from loopwarden.reports.quoting import listed
from loopwarden.reports.refusals import LOST_TESTS, NEW_EXPECTATIONS, NO_TESTS_RAN
from loopwarden.tracking.progress import UNFINISHED, without_known
from loopwarden.workspace.globs import spec_of
from loopwarden.workspace.snapshot_diffs import difference, in_full, patch, shortened

CUT_SHORT = "check:cut-short"
BESIDE_THE_BRANCH = "verify:branch"


class Verifier:
    def __init__(
        self,
        plan: RunPlan,
        record: RunRecord,
        shell: Shell,
        patterns: Sequence[Pattern],
        approve: Approver | None,
    ) -> None:
        self._plan = plan
        self._record = record
        self._shell = shell
        self._patterns = patterns
        self._approve = approve

    async def commands(self, known: Sequence[str]) -> Verified:
        """The check, and once it passes each further command, up to the first that fails."""
        checked = await self._run(self._plan.check, known, self._plan.score)
        for command in self._plan.verification.commands if checked.result == "pass" else ():
            further = await self._run(command, known)
            if further.result != "pass":
                return _after_a_pass(checked, further)
        return checked

    async def rest(self, checked: Verified, number: int, commit: str, *, tampered: bool = False) -> Verified:
        """The steps that run nothing in the worktree. A limit that is broken is said at once, pass or not.

        A pass that the rules already know to be ``tampered`` is left for them to escalate.
        """
        objections = self._limits(commit)
        if checked.result != "pass":
            return replace(checked, objections=(*checked.objections, *objections))
        if commit != self._record.base and not tampered:
            objections += self._lost_tests(checked, commit) or self._new_expectations(commit)
        if commit != self._record.base and not objections:
            objections = await self._opinions(checked, number, commit)
        return (
            replace(checked, result="fail", objections=tuple(objections), vetoed=True)
            if objections
            else checked
        )

    async def _run(self, command: str, known: Sequence[str], score: Score | None = None) -> Verified:
        ran = await self._shell.run(command, self._plan.check_timeout)
        # Exit 0 is doubted only when a known tool says otherwise, as it does behind a pipe.
        read = triage(
            ran.output, exit_code=ran.exit_code, patterns=self._patterns, fallback=ran.exit_code != 0
        )
        if read.result == "fail":
            stopped = read.cut_short or command_is_cut_short(command, read)
            read.cut_short = stopped and not self._plan.mends_one_failure
        left = without_known(read, known)
        passed = left.result == "pass" if left is not read else read.result != "fail" and ran.exit_code == 0
        verified = Verified(
            result="pass" if passed else "fail",
            command=command,
            exit_code=ran.exit_code,
            output=ran.output,
            triage=left,
            outage=not passed and (ran.never_ran or left.category == "infrastructure"),
        )
        if ran.cut_short:
            objection = Failed(CUT_SHORT, f"`{command}` {ran.cut_short}")
            return replace(verified, result="fail", objections=(objection,), vetoed=True, outage=False)
        if UNFINISHED in left.failures:
            return replace(verified, objections=(UNFINISHED,), vetoed=True)
        return _scored(verified, score) if score and not verified.outage else verified

    def _limits(self, commit: str) -> list[Failed]:
        limits, objections = self._plan.verification, []
        if commit == self._record.base:
            wanted = self._plan.needs_change or limits.judge is not None
            return [Failed("verify:change", "nothing has been changed yet")] if wanted else []
        if limits.max_diff_lines is None and not limits.forbidden:
            return []
        changed = difference(self._record.worktree.root, self._record.base, commit)
        if (
            limits.max_diff_lines is not None
            and (size := changed.added + changed.removed) > limits.max_diff_lines
        ):
            message = f"the change has {size} lines, and at most {limits.max_diff_lines} are allowed"
            objections.append(Failed("verify:diff-size", message))
        if touched := list(filter(spec_of(limits.forbidden).match_file, changed.files)):
            objections.append(Failed("verify:forbidden", f"forbidden paths were changed: {listed(touched)}"))
        return objections

    def _lost_tests(self, checked: Verified, commit: str) -> list[Failed]:
        record, baseline = self._record, self._record.checkpoints[0].verified
        diff = shortened(patch(record.worktree.root, record.base, commit))
        if silent := silence(baseline, checked, diff):
            return [Failed(NO_TESTS_RAN, silent)]
        lost = None if self._plan.verification.may_drop_tests else loss(baseline, checked, diff)
        return [Failed(LOST_TESTS, lost)] if lost else []

    def _new_expectations(self, commit: str) -> list[Failed]:
        """Work that starts from passing tests is to change behaviour, and its tests with it."""
        record = self._record
        if self._plan.verification.may_rewrite_tests or not record.checkpoints[0].verified.triage.failures:
            return []
        failures = [failed for each in record.checkpoints for failed in each.verified.triage.failures]
        failures += map(Failed, self._plan.known)
        places = rewritten(failures, shortened(in_full(record.worktree.root, record.base, commit)))
        message = f"a failing test must go on expecting what it did, and {listed(places)} was rewritten"
        return [Failed(NEW_EXPECTATIONS, message)] if places else []

    async def _opinions(self, checked: Verified, number: int, commit: str) -> list[Failed]:
        plan, record, judge = self._plan, self._record, self._plan.verification.judge
        if not (judge or self._approve):
            return []
        diff = self._shell.mask.values_in(patch(record.worktree.root, record.base, commit))
        if judge and (refusal := await ask_judge(judge, plan.goal, diff, self._shell, plan.check_timeout)):
            return [Failed("verify:judge", refusal)]
        if self._approve:
            candidate = Candidate(
                run=record.id,
                loop=record.loop,
                iteration=number,
                commit=commit,
                diff=diff,
                output=checked.output,
            )
            if not (answer := await self._approve(candidate)).approved:
                return [Failed("verify:person", f"a person refused it: {answer.reason or 'no reason given'}")]
        return []


def read_score(output: str, pattern: str) -> float | None:
    """A pattern's last match, if that is a number."""
    for found in reversed(list(re.finditer(pattern, plain(output), re.MULTILINE))):
        try:
            number = float(re.sub(r",(?=\d{3}\b)", "", found[1 if found.re.groups else 0] or "").rstrip(".%"))
        except ValueError:
            return None
        return number if math.isfinite(number) else None
    return None


def _scored(verified: Verified, score: Score) -> Verified:
    number = read_score(verified.output, score.pattern)
    verified = replace(verified, score=number)
    tests_fail = verified.triage.result == "fail" and verified.triage.tool and verified.triage.stage == "test"
    if score.threshold is None or tests_fail or (number is None and verified.result == "fail"):
        return verified
    if number is None:
        objection = Failed("check:score", f"the output has no score that matches {score.pattern}")
        return replace(verified, result="fail", objections=(objection,), vetoed=True)
    if number <= score.threshold if score.lower_is_better else number >= score.threshold:
        return replace(verified, result="pass")
    objection = Failed("check:score", f"the score is {number:g}, and must reach {score.threshold:g}")
    return replace(verified, result="partial", objections=(objection,), vetoed=True)


def _after_a_pass(checked: Verified, further: Verified) -> Verified:
    """It is one failure: ten lint errors are not worse than the one test that is now mended."""
    if further.outage:
        return further
    cause = "; ".join(f"{each.id}: {each.message}" for each in further.objections or further.triage.failures)
    objection = Failed(f"verify:{further.command}", f"`{further.command}` fails: {cause[:1000]}")
    output = f"{checked.output.rstrip()}\n\n$ {further.command}\n{further.output}"
    return replace(checked, result="fail", output=output, objections=(objection,), vetoed=True)
