"""Finds the loop that an event belongs to, when it names only a branch or a commit."""

from loopwarden.model.events import Commit, Event
from loopwarden.model.names import ForgeName
from loopwarden.model.repository import RepositoryState
from loopwarden.rules.forge.bounds import commit_key
from loopwarden.rules.forge.case import name_of


def place_of(repository: RepositoryState, name: ForgeName, event: Event) -> ForgeName | None:
    """None for a commit that nothing is known of yet."""
    if name.number is not None:
        return name
    sha = getattr(event, "sha", None)
    owner = repository.commits.get(commit_key(sha)) if sha else None
    branch = name.branch
    if isinstance(owner, int):
        pull = repository.pulls.get(owner)
        # A fork's run names a branch that is not ours. A merged commit is the base's from then on.
        is_forks = (
            pull is not None
            and not pull.closed
            and not isinstance(event, Commit)
            and ":" in (pull.branch or "")
        )
        if branch is None or is_forks or (pull is not None and pull.branch == branch):
            return name_of(name.repository, owner)
    elif branch is None:
        branch = owner
    if branch is None:
        return None
    number = repository.pull_from(branch)
    return name_of(name.repository, branch if number is None else number)
