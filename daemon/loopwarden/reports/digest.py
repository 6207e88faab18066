"""The morning summary: what needs a person now, and what happened meanwhile."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, astuple

from loopwarden.engine.inbox import Inbox
from loopwarden.engine.runtime import Fault, Runtime, all_faults
from loopwarden.evidence.quoting import duration, spent
from loopwarden.evidence.text import one_line, plural
from loopwarden.model.forge_state import head_state
from loopwarden.model.limits import Limits
from loopwarden.model.loop import Loop, Override
from loopwarden.model.names import RUN_BRANCH_PREFIX, OwnerFilter, folder_name, short
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Verdict
from loopwarden.model.parts import title_of
from loopwarden.model.spend import Spend, total_of
from loopwarden.reports.failures import Cause, FlakyTest, causes, flaky_tests, load_results
from loopwarden.reports.solutions import Solutions
from loopwarden.text import unsigned_lines
from loopwarden.tracking.progress import headline
from loopwarden.workspace.git import query

_MOST_LISTED = 15
_MOST_CAUSES = 5
_MOST_SPENDERS = 5
_COUNTED_NOTICES = (Kind.ESCALATE, Kind.STOP, Kind.WARN, Kind.FAILURE)
_TROUBLE_NOTICES = (*_COUNTED_NOTICES, Kind.RESOLVED)
_TITLES = {
    "broken": "Broken in loopwarden itself",
    "escalated": "Needs a person",
    "stopped": "Stopped",
    "inbox": "Also waiting in `loopwarden inbox`",
    "ready": "Ready to merge",
    "warned": "Warned",
    "failing": "Failing",
    "flapping": "Flapping, so its notices have gone quiet",
    "unverified": "Left unverified",
    "recovered": "Recovered",
    "done": "Done",
    "solved": "Solutions recorded",
}
_COUNTED_AS = {"inbox": "in the inbox", "ready": "ready to merge"}
_GROUP_BY_VERDICT = {
    Verdict.ESCALATE: "escalated",
    Verdict.STOP: "stopped",
    Verdict.WARN: "warned",
    Verdict.DONE: "done",
}


class DigestLine(Struct, kw_only=True):
    loop: str
    time: datetime
    summary: str
    rule: str | None = None
    report: str | None = None
    receipt: str | None = None
    owner: str | None = None
    branch: str | None = None
    """The branch that a run or a card left its work on. In the group ``ready``, also a pull request's."""
    red: bool = False
    """True if a check of the loop failed when it was last run."""


class DigestSpend(Struct, kw_only=True):
    loop: str
    owner: str | None
    tokens: int
    cost: float | None
    unpriced_tokens: int


class Digest(Struct, kw_only=True):
    since: datetime
    until: datetime
    active: int
    """How many loops had an event in the period."""
    notices: dict[str, int]
    groups: dict[str, list[DigestLine]]
    """The lines of each section. An empty section is here too."""
    wrong: dict[str, int] = {}
    """How often a person has called each rule wrong, over all stored loops."""
    overrides: dict[str, int] = {}
    """How often a person lifted each rule's verdict in the period."""
    overridden_by: dict[str, dict[str, int]] = {}
    """For each of those rules, how often each person did, as far as they are known."""
    failures: list[Cause] = []
    """The costliest causes of the period."""
    flaky: list[FlakyTest] = []
    tokens: int = 0
    """With the next two: what was spent in the period. See ``Spend``."""
    cost: float | None = None
    unpriced_tokens: int = 0
    spend: list[DigestSpend] = []
    """The loops that spent it, the dearest first."""


async def digest_text(runtime: Runtime, since_seconds: float, wanted: OwnerFilter | None = None) -> str:
    return as_text(await digest_of(runtime, since_seconds, wanted))


async def digest_of(runtime: Runtime, since_seconds: float, wanted: OwnerFilter | None = None) -> Digest:
    """Faults, escalations and the inbox are listed whatever their age, because they still need a person."""
    now = time.time()
    since = max(0.0, now - since_seconds)
    recent_notices = (each for each in await runtime.reader.notices() if each.time.timestamp() >= since)
    notices = [each for each in recent_notices if each.kind in _TROUBLE_NOTICES and not each.repeats]
    troubled = {each.loop for each in notices}
    groups: dict[str, list[DigestLine]] = defaultdict(list)
    active, limits = 0, runtime.settings.rules
    wrong: Counter[str] = Counter()
    overrides: list[Override] = []
    spends: list[DigestSpend] = []
    included: set[str] = set()
    branches: dict[str, str] = {}
    async for loop in runtime.reader.loops():
        if wanted and not wanted(loop.name, loop.owner):
            continue
        included.add(loop.name)
        overrides += [each for each in loop.overrides if each.time >= since]
        if (spend := loop.spending.since(since)) != Spend():
            spends.append(DigestSpend(loop=loop.name, owner=loop.owner, **asdict(spend)))
        recent = max(loop.updated, loop.since) >= since
        active += recent
        wrong.update(loop.wrong)
        is_listed = recent or loop.shown.verdict is Verdict.ESCALATE
        if is_listed and (group := _group_of(loop, troubled, limits)):
            groups[group].append(_line_for(loop, group))
        if branch := await _branch_left(runtime, loop):
            branches[loop.name] = branch
        # Only a branch on this machine is known to be unmerged however old it is.
        if _is_ready(loop, branch) and (recent or runtime.engine.me.has_folder(loop.name)):
            groups["ready"].append(_ready_line(loop))
    groups["broken"] = [_fault_line(fault, runtime.site) for fault in await all_faults(runtime)]
    listed = {line.loop for line in (*groups["escalated"], *groups["stopped"])}
    groups["inbox"] = [
        DigestLine(
            loop=item.loop, time=item.time, summary=f"{item.kind}: {item.summary}", owner=item.loop_owner
        )
        for item in await Inbox(runtime.store).waiting()
        if (item.kind not in ("escalation", "gate", "unattended", "stopped") or item.loop not in listed)
        and (not wanted or wanted(item.loop, item.loop_owner))
    ]
    for line in chain.from_iterable(groups.values()):
        line.branch = line.branch or branches.get(line.loop)
    groups["solved"] = [
        DigestLine(loop=solution.loop, time=solution.time, summary=solution.text)
        for solution in await Solutions(runtime).all()
        if solution.time.timestamp() >= since and (not wanted or solution.loop in included)
    ]
    kinds = Counter(each.kind for each in notices if not wanted or each.loop in included)
    rules = Counter(each.rule for each in overrides)
    results = await load_results(runtime, None, since_seconds)
    if wanted:
        for records in results.records.values():
            records[:] = [record for record in records if record.loop in included]
    return Digest(
        since=datetime.fromtimestamp(since, UTC),
        until=datetime.fromtimestamp(now, UTC),
        active=active,
        notices={kind.value: kinds[kind] for kind in _COUNTED_NOTICES},
        groups={name: sorted(groups[name], key=lambda line: line.time) for name in _TITLES},
        wrong=dict(wrong.most_common()),
        **asdict(_total(spends)),
        spend=sorted(spends, key=lambda each: (each.cost or 0, each.tokens), reverse=True),
        overrides=dict(rules.most_common()),
        overridden_by={
            rule: Counter(each.by for each in overrides if each.rule == rule and each.by) for rule in rules
        },
        failures=(await asyncio.to_thread(causes, results))[:_MOST_CAUSES],
        flaky=(await asyncio.to_thread(flaky_tests, results))[:_MOST_CAUSES],
    )


def as_text(digest: Digest) -> str:
    """The first line gives the counts, for a reader who sees no more than that."""
    groups = {name: lines for name, lines in digest.groups.items() if lines}
    counts = [f"{len(lines)} {_COUNTED_AS.get(name, name)}" for name, lines in groups.items()]
    span = duration((digest.until - digest.since).total_seconds())
    news = ", ".join(counts) or "nothing needs you"
    blocks = [f"Last {span}: {news} ({plural(digest.active, 'active loop')})"]
    for name, lines in groups.items():
        rows = [_row(line, digest.until) for line in lines[:_MOST_LISTED]]
        rows += [f"  and {len(lines) - _MOST_LISTED} more"] * (len(lines) > _MOST_LISTED)
        blocks.append("\n".join([_TITLES[name], *rows]))
    if digest.failures:
        blocks.append("\n".join(["Failed most (`loopwarden failures`)", *map(_cause_row, digest.failures)]))
    if digest.flaky:
        blocks.append("\n".join(["Flaky tests (`loopwarden flaky`)", *map(_flaky_row, digest.flaky)]))
    if digest.spend:
        blocks.append(_spend_block(digest.spend))
    if sent := [f"{count} {kind}" for kind, count in digest.notices.items() if count]:
        blocks.append(f"Notices: {', '.join(sent)}")
    if overrides := [_override_text(digest, rule) for rule in digest.overrides]:
        blocks.append(f"Overrides: {', '.join(overrides)}")
    if wrong := [f"{rule} {count}" for rule, count in digest.wrong.items()]:
        blocks.append(f"Called wrong so far: {', '.join(wrong)}")
    return "\n\n".join(blocks)


def _total(spends: Iterable[DigestSpend]) -> Spend:
    return total_of(Spend(each.tokens, each.cost, each.unpriced_tokens) for each in spends)


def _spend_block(spends: list[DigestSpend]) -> str:
    """The total, then each owner's share if there are several, and then the dearest loops."""
    by_owner: dict[str, list[DigestSpend]] = defaultdict(list)
    for each in spends:
        by_owner[each.owner or "no owner"].append(each)
    total = f"Spent: {spent(*astuple(_total(spends)))}"
    owners = _spend_rows(list(by_owner.items()), _MOST_LISTED) if len(by_owner) > 1 else []
    loops = _spend_rows([(short(each.loop), [each]) for each in spends], _MOST_SPENDERS)
    return "\n".join([total, *owners, "", "Spent most", *loops])


def _spend_rows(parts: list[tuple[str, list[DigestSpend]]], most: int) -> list[str]:
    rows = [f"  {one_line(name, 100)}  {spent(*astuple(_total(part)))}" for name, part in parts[:most]]
    return rows + [f"  and {len(parts) - most} more"] * (len(parts) > most)


def _override_text(digest: Digest, rule: str) -> str:
    people = ", ".join(digest.overridden_by.get(rule, ()))
    return f"{rule} {digest.overrides[rule]}" + (f" (by {people})" if people else "")


def _cause_row(cause: Cause) -> str:
    runs = cause.scheduled_runs
    cost = plural(runs, "scheduled run") if runs else plural(cause.red_heads, "red head")
    commit = cause.began if cause.category != "flaky" else None
    began = f", began with {one_line(commit.sha[:7], 20)}" if commit else ""
    return f"  {one_line(cause.repository, 100)}  ({cause.status}, {cost}{began})  {cause.summary}"


def _flaky_row(test: FlakyTest) -> str:
    cost = f"flaked {plural(test.count, 'time')}, {plural(test.red_heads, 'red head')}"
    return f"  {one_line(test.repository, 100)}  ({cost})  {one_line(test.id, 200)}"


def _group_of(loop: Loop, troubled: set[str], limits: Limits) -> str | None:
    if _is_work_item(loop) and loop.shown.verdict is not Verdict.DONE:
        return None  # Its list tries the item again in a new loop, or asks about it in the inbox.
    if group := _GROUP_BY_VERDICT.get(loop.shown.verdict):
        return group
    if loop.run and loop.run.state != "running":
        return None  # Nothing has recovered here. Unless it is closed, the run is in the inbox.
    if loop.flapping and loop.flapping.breakages >= limits.flapping:
        return "flapping"
    if loop.name in troubled and loop.failure:
        return "failing"
    if loop.receipt:
        return "unverified"
    return "recovered" if loop.name in troubled else None


async def _branch_left(runtime: Runtime, loop: Loop) -> str | None:
    """The branch with a run's work, unless this machine shows that it was merged or cleaned up."""
    folder, branch = folder_name(loop.name), loop.branch or ""
    if folder is None or not branch.startswith(RUN_BRANCH_PREFIX):
        return None
    if _is_work_item(loop) and branch == folder.branch:
        return None  # A lane's branch is discarded once its list has chosen a lane.
    if not runtime.engine.me.has_folder(loop.name):
        return branch
    return branch if await asyncio.to_thread(_is_unmerged, Path(folder.path), branch) else None


def _is_work_item(loop: Loop) -> bool:
    return loop.contract is not None and loop.contract.work_item


def _is_unmerged(worktree: Path, branch: str) -> bool:
    """Other runs' branches do not count, because a run can start from this one."""
    contains = ("for-each-ref", "--format=%(refname:short)", f"--contains=refs/heads/{branch}", "refs/heads")
    holders = (query(worktree, *contains) or b"").split() if worktree.is_dir() else []
    return bool(holders) and all(each.startswith(RUN_BRANCH_PREFIX.encode()) for each in holders)


def _is_ready(loop: Loop, branch_left: str | None) -> bool:
    """True for a finished run, and for an agent's pull request that is green with nothing against it."""
    if (state := loop.forge) is None:
        return branch_left is not None and loop.shown.verdict is Verdict.DONE and not _is_work_item(loop)
    is_green = head_state(loop) == "green" and state.head is not None and state.head.passes
    is_held = state.closed or state.draft or state.reviews.objectors or state.streak.tampering
    return state.strict and is_green and not is_held and loop.shown.verdict is Verdict.OK and not loop.failure


def _ready_line(loop: Loop) -> DigestLine:
    if loop.forge:
        summary = f"CI is green on {(loop.head or '')[:7]}  {loop.url or ''}".rstrip()
    else:
        summary = (loop.contract and loop.contract.goal) or loop.standing.summary
    when = datetime.fromtimestamp(loop.updated, UTC)
    return DigestLine(loop=loop.name, time=when, summary=summary, owner=loop.owner, branch=loop.branch)


def _fault_line(fault: Fault, site: str) -> DigestLine:
    where = title_of(fault.part) + ("" if fault.site == site else f" on {fault.site}")
    return DigestLine(loop="loopwarden", time=fault.since, summary=f"{where}: {fault.detail}")


def _line_for(loop: Loop, group: str) -> DigestLine:
    summary, when = (
        loop.shown.summary,
        loop.unattended.since if loop.unattended else loop.since or loop.updated,
    )
    if group == "failing" and loop.failure:
        summary, when = headline(loop.failure) or "its check fails", loop.updated
    elif group == "unverified":
        summary, when = "", loop.updated
    return DigestLine(
        loop=loop.name,
        time=datetime.fromtimestamp(when, UTC),
        summary=summary,
        rule=loop.shown.rule,
        report=loop.report,
        receipt=loop.receipt,
        owner=loop.owner,
        red=loop.is_red,
    )


def _row(line: DigestLine, now: datetime) -> str:
    ago = duration(max(1, round((now - line.time).total_seconds())))
    whose = f"{line.owner}, " if line.owner else ""
    row = f"  {one_line(short(line.loop), 100)}  ({whose}{ago} ago)  {one_line(line.summary, 200)}".rstrip()
    branch = line.branch and f"branch {one_line(line.branch, 255)}"
    receipt = [one_line(each, 300) for each in unsigned_lines(line.receipt)]
    return "\n    ".join(filter(None, [row, branch, *receipt, line.report]))
