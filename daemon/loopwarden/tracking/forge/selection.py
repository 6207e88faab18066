"""Says which repositories, branches, pull requests and jobs are watched, and which are an agent's.

Each ``unwatched`` function gives the reason for leaving something out, or None if it is watched.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from loopwarden.model.events import Commit
from loopwarden.model.limits import ForgeLimits, Patterns


def matches(patterns: Patterns, *names: str | None) -> bool:
    """Only ``*`` is special, because logins and job names often hold brackets, as in ``renovate[bot]``."""
    globs = [pattern.lower().replace("[", "[[]").replace("?", "[?]") for pattern in patterns]
    return any(fnmatchcase(name.lower(), glob) for glob in globs for name in names if name)


def is_agent_author(limits: ForgeLimits, login: str | None) -> bool:
    return matches(("*[bot]", *limits.agent_authors), login)


def names_an_agent(limits: ForgeLimits, author: str | None, commit: Commit) -> bool:
    return (
        is_agent_author(limits, author)
        or matches(limits.agent_labels, *commit.labels)
        or matches(limits.agent_branches, without_fork(commit.branch))
    )


def unwatched(limits: ForgeLimits, repository: str, *other_names: str) -> str | None:
    names = [name for each in (repository, *other_names) for name in (each, each.partition("/")[2])]
    return _left_out("the repository", "repositories", limits.repositories, limits.ignore_repositories, names)


def unwatched_branch(limits: ForgeLimits, branch: str | None, base: str | None = None) -> str | None:
    wanted = () if matches(limits.branches, base) else limits.branches
    return _left_out("the branch", "branches", wanted, limits.ignore_branches, [without_fork(branch)])


def unwatched_pull(limits: ForgeLimits, author: str | None, commit: Commit) -> str | None:
    if commit.draft and not limits.drafts:
        return "the pull request is a draft, and rules.forge.drafts is off"
    return (
        _left_out("the author", "authors", limits.authors, limits.ignore_authors, [author])
        or _left_out("the pull request", "labels", limits.labels, limits.ignore_labels, commit.labels)
        or unwatched_branch(limits, commit.branch, commit.base)
    )


def unwatched_check(limits: ForgeLimits, name: str) -> str | None:
    if matches(limits.ignore_checks, name):
        return "the job is left out by rules.forge.ignore_checks"
    if limits.required_checks and not matches(limits.required_checks, name):
        return "the job is not one of rules.forge.required_checks"
    return None


def _left_out(
    what: str, setting: str, wanted: Patterns, unwanted: Patterns, names: Iterable[str | None]
) -> str | None:
    if matches(unwanted, *names):
        return f"{what} is left out by rules.forge.ignore_{setting}"
    if wanted and not matches(wanted, *names):
        return f"{what} is left out by rules.forge.{setting}"
    return None


def without_fork(branch: str | None) -> str | None:
    """A fork's branch is spelt ``OWNER:BRANCH``."""
    return branch and branch.rpartition(":")[2]
