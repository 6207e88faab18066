"""Answers two questions from the records of `tracking/memory.py`: what is flaky, and what fails most."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import itemgetter
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.evidence.text import one_line
from loopwarden.model.forge_state import REPOSITORY_PREFIX, RepositoryAlias, RepositoryState, alias_key
from loopwarden.model.history import RESULTS_PREFIX, JobFailure, ResultPage, ResultRecord
from loopwarden.model.names import SCHEDULE_PREFIX
from loopwarden.model.triage import Category, Failed
from loopwarden.tracking.documents import LOOP_PREFIX
from loopwarden.tracking.forge.blame import fails_every_time
from loopwarden.tracking.memory import could_flake

_MOST_LOOPS = 20
_MOST_CAUSES = 1000
_PAGE = msgspec.json.Decoder(ResultPage)
_STATE = msgspec.json.Decoder(RepositoryState)


class FlakyTest(Struct, kw_only=True):
    repository: str
    id: str
    count: int
    """How often it failed and passed on one commit. It counts once for each commit and job."""
    first: datetime
    last: datetime
    jobs: list[str]
    red_heads: int
    """The heads on which it failed, whether or not anyone ran them again."""
    fails_every_time: bool
    """True if the test is broken now, and so is no longer excused as flaky."""


class FirstCommit(Struct, kw_only=True):
    sha: str
    branch: str | None
    time: datetime


class Cause(Struct, kw_only=True):
    repository: str
    summary: str
    status: Literal["new", "ongoing", "mended"]
    """`mended` if nothing still fails with it. Otherwise `new` if it began in the period."""
    category: Category
    failures: list[Failed]
    """Empty for a job that left no log."""
    jobs: list[str]
    red_heads: int
    scheduled_runs: int
    failed_runs: int
    loops: list[str]
    first: datetime
    last: datetime
    began: FirstCommit | None
    """The base branch's first commit with this failure since it was last mended, if the base has had it."""


class StoredResults(NamedTuple):
    records: dict[str, list[ResultRecord]]
    """The records of each repository or schedule, oldest first."""
    states: dict[str, RepositoryState]
    since: float
    """The start of the period that was asked for."""


async def load_results(runtime: Runtime, repository: str | None, seconds: float | None) -> StoredResults:
    """Load one repository's or schedule's results, or all. No period reaches back beyond the retention."""
    retention = runtime.settings.retention.loops
    since = time.time() - (retention if seconds is None else min(seconds, retention))
    prefix = RESULTS_PREFIX + (f"{await _resolve(runtime, repository)}@" if repository else "")
    pages = []
    async for key, document in runtime.store.scan(prefix):
        pages.append((_parts(key), _PAGE.decode(document.body)))
    records: dict[str, list[ResultRecord]] = defaultdict(list)
    for (source, _), page in sorted(pages, key=itemgetter(0)):
        records[source] += page.records.values()
    for source, runs in records.items():
        if source.startswith(SCHEDULE_PREFIX):
            _mark_flakes(runs)
    stored = await runtime.store.load([REPOSITORY_PREFIX + source for source in records])
    states = {
        source: _STATE.decode(stored.body_of(REPOSITORY_PREFIX + source) or b"{}") for source in records
    }
    return StoredResults(records, states, since)


def flaky_tests(results: StoredResults) -> list[FlakyTest]:
    """The tests that turned the most heads red come first."""
    records, states, since = results
    found = (test for name, runs in records.items() for test in _flaky_in(name, runs, since, states[name]))
    return sorted(found, key=lambda each: (-each.red_heads, -each.count, each.id))


def causes(results: StoredResults) -> list[Cause]:
    """The causes of the most red heads and scheduled runs come first."""
    records, states, since = results
    groups = [(source, group) for source, runs in records.items() for group in _groups(runs, since)]
    groups.sort(key=lambda each: (len(each[1][0].heads), len(each[1][0].runs), each[1][0].last), reverse=True)
    return [_as_cause(source, group, since, states[source]) for source, group in groups[:_MOST_CAUSES]]


def _mark_flakes(runs: list[ResultRecord]) -> None:
    """A schedule's runs have a record each, so only here is it seen that two on one commit disagree."""
    unmended: dict[tuple[str, str], list[JobFailure]] = {}
    for run in runs:
        if not run.sha:
            continue
        failing = {each.id for each in run.failures}
        for job, stage in run.reached.items():
            before = unmended.get((run.sha, job), [])
            for each in before:
                if stage >= each.stage and each.id not in failing and could_flake(each, before):
                    each.flaked = run.time
            if all(stage >= each.stage for each in before):
                unmended[run.sha, job] = run.failures


def _is_broken(state: RepositoryState, test: str, jobs: Iterable[str]) -> bool:
    return any(fails_every_time(state, job, test) for job in jobs)


def _parts(key: str) -> tuple[str, tuple[int, ...]]:
    """Give a page's repository or schedule, and its place in their order."""
    source, _, page = key.removeprefix(RESULTS_PREFIX).rpartition("@")
    return source, tuple(map(int, page.split(".")))


async def _resolve(runtime: Runtime, name: str) -> str:
    """Expand `shop`, `acme/shop` or a repository's URL, or the name of a schedule."""
    store, wanted = runtime.store, name.split("://")[-1].removesuffix("/").removesuffix(".git").lower()
    known = {key.removeprefix(REPOSITORY_PREFIX) async for key in store.keys(REPOSITORY_PREFIX)}
    known |= {key.removeprefix(LOOP_PREFIX) async for key in store.keys(LOOP_PREFIX + SCHEDULE_PREFIX)}
    known |= {_parts(key)[0] async for key in store.keys(RESULTS_PREFIX)}
    if name in known:
        return name
    homes = {each.lower(): each for each in known}
    async for key, document in store.scan(alias_key("")):  # A repository that was renamed keeps its home.
        homes[key.removeprefix(alias_key(""))] = msgspec.json.decode(document.body, type=RepositoryAlias).home
    endings = f"/{wanted}", f"/{SCHEDULE_PREFIX}{wanted}"
    matches = sorted({home for each, home in homes.items() if f"/{each}".endswith(endings)})
    if len(matches) > 1:
        raise BadInput(f"{name!r} fits several repositories; name one of: {', '.join(matches)}")
    if not matches:
        others = f"; there are results from {', '.join(sorted(known)[:10])}" if known else ""
        raise BadInput(f"no result has come from a repository or schedule named {name!r}{others}")
    return matches[0]


def _head_of(record: ResultRecord) -> object:
    """A commit is one head on however many branches it is tested. Each run of a schedule counts."""
    return record.sha if record.sha and (record.branch or "#" in record.loop) else id(record)


def _flaky_in(
    source: str, records: list[ResultRecord], since: float, state: RepositoryState
) -> list[FlakyTest]:
    flakes: dict[str, dict[tuple[object, str], float]] = defaultdict(dict)
    red: dict[str, set[object]] = defaultdict(set)
    for record in records:
        for each in record.failures:
            if each.flaked and each.flaked >= since:
                flakes[each.id][record.sha or id(record), each.job] = each.flaked
            if each.runs and max(each.runs.values()) >= since:
                red[each.id].add(_head_of(record))
    return [
        FlakyTest(
            repository=source,
            id=test,
            count=len(times),
            first=_moment(min(times.values())),
            last=_moment(max(times.values())),
            jobs=(jobs := sorted({job for _, job in times})),
            red_heads=len(red[test]),
            fails_every_time=_is_broken(state, test, jobs),
        )
        for test, times in flakes.items()
    ]


@dataclass(slots=True, eq=False)
class _Course:
    """The course of one failure through the records. Only ``first`` and ``began`` look before the period."""

    failure: JobFailure
    first: float
    last: float = 0.0
    flaky: bool = False
    heads: dict[object, ResultRecord] = field(default_factory=dict)
    runs: set[tuple[object, str]] = field(default_factory=set)
    jobs: set[str] = field(default_factory=set)
    red_in: dict[tuple[str, str], ResultRecord] = field(default_factory=dict)
    """The latest record of each branch and job that still fails with it."""
    began: ResultRecord | None = None
    left_base: float = 0.0
    """When the base stopped failing with it."""

    def add(self, record: ResultRecord, failure: JobFailure, since: float) -> None:
        head = _head_of(record)
        for run, moment in failure.runs.items():
            if moment >= since:
                self.heads[head] = record
                self.runs.add((head, run))
                self.jobs.add(failure.job)
                self.last = max(self.last, moment)
        if failure.flaked:
            self.flaky = True
        if record.on_base and (self.began is None or self.left_base):
            self.began, self.left_base = record, 0.0

    @property
    def is_mended(self) -> bool:
        """Once the base is mended, a pull request that has not been tested since does not count."""
        return not any(each.on_base or each.time > self.left_base for each in self.red_in.values())


def _follow(records: list[ResultRecord], since: float) -> Iterator[_Course]:
    courses: dict[tuple[str, str], _Course] = {}
    unmended: dict[str, dict[tuple[_Course, str], JobFailure]] = defaultdict(dict)
    for record in records:
        place = record.branch or record.loop
        red, cleared = unmended[place], {}
        for key, each in red.items():
            if record.closed or record.reached.get(each.job, -1) >= each.stage:
                cleared[key] = record.time
        for each in record.failures:
            if each.runs:
                name = each.id, each.message if each.id else each.job
                course = courses.get(name) or courses.setdefault(name, _Course(each, min(each.runs.values())))
                course.add(record, each, since)
                red[course, each.job], course.red_in[place, each.job] = each, record
                cleared[course, each.job] = each.ended or 0
        for (course, job), moment in cleared.items():
            if moment:
                del red[course, job], course.red_in[place, job]
                if record.on_base and not any(each.on_base for each in course.red_in.values()):
                    course.left_base = moment
    return (course for course in courses.values() if course.heads)


def _groups(records: list[ResultRecord], since: float) -> list[list[_Course]]:
    """Failures that began together, and came in exactly the same runs, have one cause."""
    groups: dict[object, list[_Course]] = defaultdict(list)
    for course in _follow(records, since):
        groups[id(course.began), course.first >= since, frozenset(course.runs)].append(course)
    return list(groups.values())


def _as_cause(source: str, group: list[_Course], since: float, state: RepositoryState) -> Cause:
    lead, first = group[0], min(each.first for each in group)
    failure, records = lead.failure, list(lead.heads.values())
    began = lead.began
    is_flaky = all(each.flaky and not _is_broken(state, each.failure.id, each.jobs) for each in group)
    # A failure that was mended and came back is new again, but that is a flaky test's usual way.
    start = began.time if began and not is_flaky else first
    summary = one_line(f"{failure.id}: {failure.message}".removesuffix(": "), 160)
    heads = sum(isinstance(head, str) for head in lead.heads)
    # Only the first few failures of a job are recorded.
    is_whole = all(not lead.jobs.isdisjoint(record.reached) for record in records)
    return Cause(
        repository=source,
        summary=(summary or f"job {failure.job} failed, and no log says why")
        + (f" and {'' if is_whole else 'at least '}{len(group) - 1} more" if len(group) > 1 else ""),
        status="mended" if all(each.is_mended for each in group) else "new" if start >= since else "ongoing",
        category="flaky" if is_flaky else failure.category,
        failures=[Failed(each.failure.id, each.failure.message) for each in group if each.failure.id],
        jobs=sorted(lead.jobs),
        red_heads=heads,
        scheduled_runs=len(records) - heads,
        failed_runs=len(lead.runs),
        loops=list(dict.fromkeys(record.loop for record in reversed(records)))[:_MOST_LOOPS],
        first=_moment(first),
        last=_moment(lead.last),
        began=FirstCommit(sha=began.sha, branch=began.branch, time=_moment(began.time))
        if began and began.sha
        else None,
    )


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
