"""Gitea Actions reports each job a second time, as a commit status under another name."""

import re

from msgspec.structs import replace

from loopwarden.forges import hub
from loopwarden.model.events import Check

JOB_PAGE = re.compile(r"/actions/runs/[0-9]+/jobs/[0-9]+(?:/attempt/[0-9]+)?$")

_CONTEXT = re.compile(r"(?:(.*?) / )?(.+) \((\w+)\)")
_NO_VERDICT = ("Has been cancelled", "Has been skipped")


def as_check(status: hub.CommitStatus, repository: str, sha: str, actor: str = "") -> Check:
    check = status.as_check(repository, sha, actor)
    if not (JOB_PAGE.search(status.target_url or "") and (job := _CONTEXT.fullmatch(check.name))):
        return check
    result = "cancelled" if status.description in _NO_VERDICT else check.result
    # A status's id cannot be compared with the job's own attempts.
    workflow, name, trigger = job.groups()
    suite = hub.run_in(status.target_url)
    return replace(check, name=name, result=result, run=None, suite=suite, workflow=workflow, trigger=trigger)
