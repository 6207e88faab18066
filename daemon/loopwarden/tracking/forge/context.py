"""The context of one forge loop, and the functions that keep its stored state small."""

from hashlib import blake2b

from msgspec.json import encode
from msgspec.structs import replace

from loopwarden.model.bounded import touch
from loopwarden.model.finding import Finding, gravest
from loopwarden.model.forge_state import Breakage, ForgeState, KnownPull, RepositoryState
from loopwarden.model.jobs import QueuedJob, Task
from loopwarden.model.names import ForgeName
from loopwarden.model.triage import Failed, Triage
from loopwarden.tracking.context import RuleContext

MOST_PULLS = 300
POLL_LAG = 60
"""A poll's answer can be older than a webhook that arrived this many seconds earlier."""
CUT_MARK = "…#"
"""Follows the kept start of a text that was shortened."""

_MOST_EVIDENCE = 5


class ForgeContext(RuleContext):
    """A view of an event's context for one pull request or branch. It shares the event's notices and jobs."""

    def __init__(self, event_context: RuleContext, name: ForgeName, repository: RepositoryState) -> None:
        vars(self).update(vars(event_context))
        self.name, self.repository, self.records = name, repository, {}
        self.loop = loop = self.open(str(name))
        if loop.forge is None:
            loop.forge = ForgeState()
            loop.kind, loop.branch = "pull-request" if self.is_pull else "branch", name.branch
        self.state = loop.forge

    def sibling(self, place: int | str) -> "ForgeContext":
        """Open another pull request or branch of the same repository."""
        return ForgeContext(self, name_of(self.name.repository, place), self.repository)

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

    @property
    def breakages(self) -> list[Breakage]:
        """The failures that the pull requests into this one's base have in common."""
        found = self.repository.breakages
        return [each for each in found if each.base == self.state.base and self.remembers(each.time)]

    def remembers(self, moment: float | None) -> bool:
        return moment is not None and self.now - moment < self.limits.forge.memory_days * 86400

    def request(self, task: Task) -> bool:
        """Queue a task for the forge. Give False if no forge is connected."""
        if self.state.queue:
            self.jobs.append(QueuedJob(self.state.queue, task))
        return bool(self.state.queue)

    def is_off(self, finding: Finding) -> bool:
        """True if the rule is turned off, or if a person has called it wrong since the last green head."""
        return finding.rule in self.limits.off or finding.rule in self.state.streak.quiet

    def gravest(self, *findings: Finding) -> Finding:
        """Give the gravest of the findings whose rules are not off."""
        return gravest(*(finding for finding in findings if not self.is_off(finding)))


def name_of(repository: str, place: int | str) -> ForgeName:
    return ForgeName(repository, place) if isinstance(place, int) else ForgeName(repository, branch=place)


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=5).hexdigest()


def commit_key(sha: str) -> str:
    return digest(sha.lower())


def unchecked(cause: str) -> str:
    return f"unchecked: its diff could not be fetched ({cause}), so it was not checked for tampering"


def stored_size(value: object) -> int:
    return len(encode(value))


def shorten(text: str, limit: int) -> str:
    """Cut a text to ``limit`` stored bytes. Texts that differ only in the part that is cut stay different."""
    kept = text[:limit].encode(errors="replace").decode()
    if kept == text and stored_size(kept) - 2 <= limit:
        return text
    room = limit - 14
    while (stored := stored_size(kept) - 2) > room:
        kept = kept[: len(kept) * room // stored]
    return f"{kept}{CUT_MARK}{digest(text)}"


def shorten_id(test: str) -> str:
    return shorten(test, 160)


def as_evidence(lines: list[str]) -> tuple[str, ...]:
    more = [f"and {len(lines) - _MOST_EVIDENCE} more"] if len(lines) > _MOST_EVIDENCE else []
    return (*(shorten(line, 200) for line in lines[:_MOST_EVIDENCE]), *more)


def compact(triage: Triage, room: int) -> Triage:
    """Keep as many failures as fit in ``room`` bytes. ``truncated`` then says whether there were more."""
    kept: list[Failed] = []
    for failure in sorted(triage.failures, key=lambda failure: failure.id):
        shortened = Failed(shorten_id(failure.id), shorten(failure.message, 120))
        room -= stored_size(shortened)
        if room < 0:
            break
        kept.append(shortened)
    return replace(
        triage,
        tool=triage.tool and shorten(triage.tool, 40),
        failures=kept,
        failed=max(triage.failed or 0, len(triage.failures)),
        excerpt=shorten(triage.excerpt, 1200),
        truncated=len(kept) < len(triage.failures),
        flaky=[],
        refused=None,
    )
