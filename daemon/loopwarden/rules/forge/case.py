"""A forge loop with all that judging it needs."""

from dataclasses import dataclass

from loopwarden.model.bounded import touch
from loopwarden.model.finding import Finding
from loopwarden.model.forge_limits import ForgeLimits
from loopwarden.model.forge_state import ForgeState
from loopwarden.model.jobs import QueuedJob, Task
from loopwarden.model.loop import Loop
from loopwarden.model.names import ForgeName
from loopwarden.model.repository import KnownPull, RepositoryState
from loopwarden.tracking.context import RuleContext

MOST_PULLS = 300
POLL_LAG = 60
"""What a poll finds can be older than what was heard this many seconds before."""
_DAY = 86400


@dataclass(slots=True)
class ForgeContext:
    step: RuleContext
    name: ForgeName
    loop: Loop
    state: ForgeState
    repository: RepositoryState
    limits: ForgeLimits

    @classmethod
    def open(cls, step: RuleContext, name: ForgeName, repository: RepositoryState) -> "ForgeContext":
        loop = step.open(str(name))
        if loop.forge is None:
            loop.forge = ForgeState()
            loop.kind = "branch" if name.number is None else "pull-request"
            loop.branch = name.branch
        return cls(step, name, loop, loop.forge, repository, step.limits.forge)

    def beside(self, place: int | str) -> "ForgeContext":
        """Another pull request or branch of the same repository."""
        return ForgeContext.open(self.step, name_of(self.name.repository, place), self.repository)

    @property
    def now(self) -> float:
        return self.step.now

    @property
    def is_pull(self) -> bool:
        return self.name.number is not None

    @property
    def pull(self) -> KnownPull:
        assert self.name.number is not None
        pull = self.repository.pulls.get(self.name.number)
        if pull is None:
            pull = KnownPull(branch=self.loop.branch, base=self.state.base, author=self.state.author)
            touch(self.repository.pulls, self.name.number, pull, MOST_PULLS)
        return pull

    def remembers(self, moment: float | None) -> bool:
        return moment is not None and self.now - moment < self.limits.memory_days * _DAY

    def ask(self, task: Task) -> bool:
        """Whether there is a forge to ask."""
        if self.state.queue:
            self.step.jobs.append(QueuedJob(self.state.queue, task))
        return bool(self.state.queue)

    def heeds(self, rule: str | None) -> bool:
        """False if the rule is turned off, or a person has called it wrong since the last green head."""
        return rule not in self.step.limits.off and rule not in self.state.streak.quiet

    def gravest(self, *findings: Finding | None) -> Finding:
        """Among the rules that are heeded."""
        return gravest(*(finding for finding in findings if finding and self.heeds(finding.rule)))

    def raise_to(self, finding: Finding | None) -> None:
        if finding and self.state.strict:
            self.state.raised = self.gravest(self.state.raised, finding)


def name_of(repository: str, place: int | str) -> ForgeName:
    return ForgeName(repository, place) if isinstance(place, int) else ForgeName(repository, branch=place)


def gravest(*findings: Finding | None) -> Finding:
    """The first of the most severe."""
    return max(filter(None, findings), key=lambda finding: finding.verdict.severity, default=Finding())
