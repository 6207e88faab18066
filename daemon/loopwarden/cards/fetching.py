"""Brings the commit that an event is about into the card's repository."""

import re

from loopwarden.cards.reading import CardFile
from loopwarden.cards.wakes import Wake
from loopwarden.errors import BadInput
from loopwarden.workspace.commands import run_command
from loopwarden.workspace.git import commit_of, git, try_git
from loopwarden.workspace.snapshots import NAMESPACE

_SHA = re.compile(r"[0-9a-f]{7,64}")
_FETCH_SECONDS = 300


async def commit_for(file: CardFile, wake: Wake) -> str:
    """Its check will be run, so it must be on a branch of one of the user's remotes: a fork's never is."""
    branch, fetched = f"refs/heads/{wake.branch}", f"{NAMESPACE}/fetched/{file.key}"
    if not _SHA.fullmatch(wake.sha) or try_git(file.root, "check-ref-format", branch) is None:
        raise BadInput(f"the event on {wake.loop} names no usable commit and branch")
    said = "the repository has no remote"
    for remote in git(file.root, "remote").splitlines():
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap="]
        command = ["git", "fetch", *options, "--", remote, f"+{branch}:{fetched}"]
        ran = await run_command(
            command, cwd=file.root, timeout=_FETCH_SECONDS, env={"GIT_TERMINAL_PROMPT": "0"}
        )
        commit = None if ran.exit_code else commit_of(file.root, wake.sha)
        if commit and try_git(file.root, "merge-base", "--is-ancestor", commit, fetched) is not None:
            return commit
        said = ran.output.strip()[-300:] or "it was replaced, or comes from a fork"
    raise BadInput(f"{wake.sha[:12]} of {wake.loop} is on no remote's branch {wake.branch}: {said}")
