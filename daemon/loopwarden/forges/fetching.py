"""Fetches what a delivery leaves out: the log of a failed job, and the diff of a push."""

import asyncio
import time
from contextlib import suppress

from loopwarden.engine.intake import LARGE, Packed
from loopwarden.engine.large_text import read_apart
from loopwarden.engine.runtime import Runtime
from loopwarden.engine.workers import WorkerDied
from loopwarden.errors import BadInput
from loopwarden.evidence.triage import triage
from loopwarden.forges.providers import ForgeApi, Revision
from loopwarden.forges.renames import on_forge
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.model.bounded import touch
from loopwarden.model.events import Check, Commit, Log, Sender
from loopwarden.model.jobs import FetchDiff, FetchLog
from loopwarden.model.names import ForgeName, forge_name
from loopwarden.text import decode
from loopwarden.tracking.forge.selection import unwatched, unwatched_check

CATCH_UP_SECONDS = 3.0
"""The longest that a push waits for the logs of the head before it."""
_CATCH_UP_PAUSE = 60.0
_REPORT_SECONDS = 15.0
_MOST_UNREAD = 200
_MOST_CAUGHT_UP = 12
_NO_LOG = {404: "the forge has not stored it", 410: "it has expired or was deleted"}

_JobKey = tuple[str | None, str, int | None]


class Fetcher:
    """Fetches for one source. A fetch that fails raises ``ForgeBusy``, ``ForgeRefused`` or ``BadInput``."""

    def __init__(self, runtime: Runtime, name: str, api: ForgeApi) -> None:
        self._runtime = runtime
        self._api = api
        self._source = f"{Sender.WEBHOOK}:{name}"
        self._unread: dict[_JobKey, FetchLog] = {}
        """The failed jobs that have been taken in, and whose logs have not been fetched yet."""
        self._slow_until = 0.0

    async def fetch(self, task: FetchLog | FetchDiff) -> Log | Commit | Packed:
        if isinstance(task, FetchLog):
            return await self._log(task)
        diff = await pushed_diff(self._api, await on_forge(self._runtime, task.loop), task.sha, task.previous)
        return Commit(loop=task.loop, source=self._source, sha=task.sha, diff=diff)

    def note(self, check: Check) -> None:
        """Remembers a failed job until its log has been fetched."""
        limits, repository = self._runtime.settings.rules.forge, forge_name_of(check.loop).repository
        if check.result != "fail" or check.summary or not check.sha:
            return
        if not (unwatched(limits, repository) or unwatched_check(limits, check.name)):
            task = FetchLog(loop=check.loop, sha=check.sha, name=check.name, job=check.job, suite=check.suite)
            if check.job or _key(task) not in self._unread:
                touch(self._unread, _key(task), task, _MOST_UNREAD)

    async def logs_before(self, push: Commit) -> list[Log | Packed]:
        """Fetches the logs that a push would make stale. In a backlog, it follows the failures at once.

        All sources share one stream of deliveries, so a slow forge is not waited for again for a while.
        """
        repository = forge_name_of(push.loop).repository
        keys = [
            key
            for key, task in self._unread.items()
            if task.sha != push.sha
            and push.previous in (None, task.sha)
            and forge_name_of(task.loop).repository == repository
        ]
        tasks = [self._unread.pop(key) for key in keys][-_MOST_CAUGHT_UP:]
        if not tasks or time.monotonic() < self._slow_until:
            return []
        logs: list[Log | Packed] = []

        async def read(task: FetchLog) -> None:
            with suppress(ForgeBusy, ForgeRefused, BadInput):
                logs.append(await self._log(task))

        try:
            await asyncio.wait_for(asyncio.gather(*map(read, tasks)), CATCH_UP_SECONDS)
        except TimeoutError:
            self._slow_until = time.monotonic() + _CATCH_UP_PAUSE
        return logs

    async def _log(self, task: FetchLog) -> Log | Packed:
        where = await on_forge(self._runtime, task.loop)
        job = task.job or await self._job_in_history(task)
        job = job or await self._api.job_of(where, task.sha, task.name, task.suite)
        output = await (self._job_output(where, job) if job else self._output_without_a_job(where, task))
        self._unread.pop(_key(task), None)
        event = Log(loop=task.loop, source=self._source, name=task.name, sha=task.sha, suite=task.suite)
        if isinstance(output, bytes):
            return Packed(event, {"output": output})
        event.output, event.missing = output, None if output.strip() else "the log is empty"
        return event

    async def _job_in_history(self, task: FetchLog) -> str | None:
        """Gitea reports a failure as a status first, and with the job's id a moment later."""
        for record in reversed(await self._runtime.reader.history(task.loop)):
            check = record.event
            if isinstance(check, Check) and check.job and _key(check) == _key(task):
                return check.job
        return None

    async def _job_output(self, where: ForgeName, job: str) -> str | bytes:
        """A large log stays in bytes, for a worker to decode."""
        try:
            log = await self._api.log(where.repository, job)
        except ForgeRefused as error:
            if cause := _NO_LOG.get(error.status):
                raise ForgeRefused(f"{cause} ({error})", error.status) from None
            raise
        # A test report often covers several jobs, so it is used only if the log names no failing test.
        try:
            is_enough = await read_apart(_says_enough, log) if len(log) > LARGE else _says_enough(log)
        except WorkerDied:
            is_enough = True  # The log is read again as an event, whose outcome says so if that fails too.
        if not is_enough:
            with suppress(ForgeBusy, ForgeRefused, TimeoutError):
                async with asyncio.timeout(_REPORT_SECONDS):
                    if report := await self._api.test_report(where.repository, job):
                        return report
        return log if len(log) > LARGE else decode(log)

    async def _output_without_a_job(self, where: ForgeName, task: FetchLog) -> str:
        """The forge may still say what went wrong, as GitLab does of an invalid configuration."""
        for check in await self._api.checks(where, task.sha):
            if check.name == task.name and check.result == "fail" and task.suite in (None, check.suite):
                if check.output:
                    return check.output
                if check.summary:
                    raise ForgeRefused(
                        "it failed before any job started, so its configuration may be invalid"
                    )
        raise ForgeRefused("the check ran outside the forge, which does not have its log")


def _says_enough(log: bytes) -> bool:
    found = triage(decode(log))
    names_a_test = found.tool and any(failure.id != found.tool for failure in found.failures)
    return found.category == "infrastructure" or bool(names_a_test)


def _key(job: FetchLog | Check) -> _JobKey:
    return job.sha, job.name, job.suite


class Fetchers(dict[str, Fetcher]):
    """The fetcher of each source that has a token."""


def fetchers(runtime: Runtime) -> Fetchers:
    if runtime.find(Fetchers) is None:
        runtime.provide(Fetchers())
    return runtime.component(Fetchers)


def missing(task: FetchLog | FetchDiff, name: str, cause: str) -> Log | Commit:
    """Makes the event that says why the source with this name gives no log or no diff."""
    loop, source = task.loop, f"{Sender.WEBHOOK}:{name}"
    if isinstance(task, FetchDiff):
        return Commit(loop=loop, source=source, sha=task.sha, diff_missing=cause)
    return Log(loop=loop, source=source, name=task.name, sha=task.sha, suite=task.suite, missing=cause)


async def pushed_diff(api: ForgeApi, where: ForgeName, sha: str, previous: str | None) -> str:
    """Diffs only the author's own commits. What a merge or rebase brings from the base is not tampering."""
    if where.number is None:
        raise BadInput(f"{where} is not a pull request")
    series: list[list[Revision]] = []
    for listed in await _pushed(api, where, sha, previous):
        revision = await api.with_parents(where.repository, listed)
        if series and series[-1][0].parents and revision.parents == [series[-1][-1].sha]:
            series[-1].append(revision)
        elif len(revision.parents) < 2:
            series.append([revision])
    return "".join([await _diff_of_series(api, where.repository, each) for each in series])


async def _pushed(api: ForgeApi, where: ForgeName, sha: str, previous: str | None) -> list[Revision]:
    """Lists the commits that came after ``previous``, up to ``sha``."""
    revisions = await api.revisions(where)
    shas = [each.sha for each in revisions]
    if sha not in shas:
        return [Revision(sha, [])]  # A later push has already rewritten this head.
    revisions = revisions[: shas.index(sha) + 1]
    if previous is None or previous in shas:
        return revisions[shas.index(previous) + 1 if previous else 0 :]
    # History was rewritten. The push begins at the new copy of the old head, which may have been amended.
    authored = 0
    with suppress(ForgeRefused):
        authored = (await api.revision(where.repository, previous)).authored
    copies = [index for index, each in enumerate(revisions) if authored and each.authored == authored]
    return revisions[max(copies, default=-1) :]


async def _diff_of_series(api: ForgeApi, repository: str, series: list[Revision]) -> str:
    if len(series) == 1:
        return await api.commit_diff(repository, series[0].sha)
    return await api.range_diff(repository, series[0].parents[0], [each.sha for each in series])


def forge_name_of(loop: str) -> ForgeName:
    if (where := forge_name(loop)) is None:
        raise BadInput(f"{loop} is not on a forge")
    return where
