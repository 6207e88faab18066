"""One change and what came of it, gathered event by event."""

import difflib
from dataclasses import dataclass, field
from datetime import datetime

from loopwarden.evidence.diffs import cut_diff
from loopwarden.evidence.noise import plain
from loopwarden.model import events
from loopwarden.model.checks import Measure
from loopwarden.model.facts import Facts
from loopwarden.model.report import ReportAttempt, Result
from loopwarden.model.triage import Tampering
from loopwarden.reports.runs import Run

_DIFF_SIZE = 6000


@dataclass
class Round:
    started: datetime
    ended: datetime
    edits: list[events.Edit] = field(default_factory=list)
    files: dict[str, None] = field(default_factory=dict)
    commit_diff: str | None = None
    sha: str | None = None
    account: str | None = None
    iteration: int | None = None
    runs: dict[str, Run] = field(default_factory=dict)
    """The latest of each check; the latest of all is last."""
    tampering: list[Tampering] = field(default_factory=list)
    entry: events.Attempt | None = None
    plan: str | None = None
    """The reason of the recovery that led to it."""

    @property
    def is_over(self) -> bool:
        return bool(self.runs or self.entry)

    @property
    def changes(self) -> bool:
        return bool(self.files or self.entry or self.iteration)

    @property
    def red(self) -> list[Run]:
        """The runs that failed; the one that says the most is last."""
        failed = [run for run in self.runs.values() if run.fails]
        return sorted(failed, key=lambda run: (run.formal, bool(run.triage.tool), bool(run.triage.excerpt)))

    @property
    def decisive(self) -> Run | None:
        runs = self.red or list(self.runs.values())
        return runs[-1] if runs else None

    @property
    def measure(self) -> Measure | None:
        """Over all its jobs: the cells of a matrix that fail alike count once."""
        if (run := self.decisive) is None:
            return None
        if not run.fails:
            return Measure("test", 0, run.triage.passed, run.score)
        own = run.measure
        ids = {failed.id for each in self.red if each.triage.tool for failed in each.triage.failures}
        failing = None if own.failing is None else max(own.failing, len(ids))
        return Measure(own.stage, failing, own.passed, own.score)

    def add_change(self, paths: list[str], facts: Facts) -> None:
        self.files.update(dict.fromkeys(paths))
        self.tampering += [each for each in facts.tampering if each not in self.tampering]

    def add_run(self, run: Run) -> None:
        earlier = self.runs.pop(run.name, None)
        if earlier and run.url is None:
            run = run._replace(url=earlier.url)
        self.runs = {name: each for name, each in self.runs.items() if not run.mends(each)} | {run.name: run}

    def as_attempt(self, number: int) -> ReportAttempt:
        run, measure, entry = self.decisive, self.measure or Measure(), self.entry
        seen: Result | None = None if run is None else ("fail" if run.fails else "pass")
        diff = self.commit_diff or cut_diff("".join(map(_diff_of, self.edits)), _DIFF_SIZE)
        return ReportAttempt(
            number=number,
            started=self.started,
            seconds=max(0.0, (self.ended - self.started).total_seconds()),
            approach=(entry and entry.approach) or self.plan,
            hypothesis=(entry and entry.hypothesis) or None,
            learning=(entry and entry.learning) or None,
            account=self.account,
            files=list(self.files),
            diff=plain(diff).strip("\n") or None,
            sha=self.sha,
            result=entry.result if entry and (seen is None or entry.result == "partial") else seen,
            failing=measure.failing,
            passed=measure.passed,
            score=measure.score,
            failure=run.failure(brief=True) if run and run.fails else None,
            tampering=self.tampering,
        )


def _diff_of(edit: events.Edit) -> str:
    """An edit has only the text that it replaced, so line numbers would be made up."""
    old, new = (edit.old or "").splitlines(), (edit.new or "").splitlines()
    lines = list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]
    body = ["@@" if line.startswith("@@") else line for line in lines]
    return "\n".join([f"--- {edit.path}", f"+++ {edit.path}", *body, ""]) if body else ""
