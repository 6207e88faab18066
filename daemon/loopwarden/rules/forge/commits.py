"""A push, a pull request's own facts, and a diff that was asked for."""

from loopwarden.model.bounded import touch
from loopwarden.model.events import Commit
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import ForgeState, Head
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules.forge import defiance, heads, respawn, selection, tamper
from loopwarden.rules.forge.bounds import clip, commit_key, key
from loopwarden.rules.forge.case import MOST_PULLS, POLL_LAG, ForgeContext
from loopwarden.tracking.context import EventResult


def take(case: ForgeContext, commit: Commit, *, about_pull: bool) -> EventResult:
    """``about_pull``: it was sent to the pull request, and not to its branch."""
    state, old = case.state, case.state.head
    is_new = old is None or commit_key(old.sha) != commit_key(commit.sha)
    if old is not None and is_new and _is_late(case, old, commit):
        tamper.take(state.streak, case.step.facts.tampering if state.strict else (), whole=False)
        return EventResult(Status.STALE, f"{commit.sha[:7]} is no longer the head")
    state.told_of_commits = True
    described = about_pull and _describe(case, commit)
    if case.is_pull and (reason := case.pull.unwatched):
        heads.claim(case, commit.sha)
        return EventResult(Status.IGNORED, reason)
    if about_pull and old is None:
        _take_over_branch(case, commit)
    head = heads.advance(case, commit.sha, commit.previous) if is_new or old is None else old
    if is_new:
        defiance.judge_push(case, commit)
    if state.strict and not case.pull.chain:
        case.raise_to(respawn.judge_opening(case, commit.title or ""))
    if commit.diff is not None:
        _read_diff(case, head)
    elif is_new:
        heads.ask_for_diff(case, head)
    if is_new:
        return EventResult(Status.COUNTED, f"the head is now {head.sha[:7]}")
    if commit.diff is not None:
        return EventResult(Status.COUNTED, f"the diff of {head.sha[:7]} was read")
    if described:
        return EventResult(Status.COUNTED, "the pull request's details were noted")
    return EventResult(Status.DUPLICATE, f"{head.sha[:7]} is already the head")


def settle_strictness(case: ForgeContext) -> None:
    state = case.state
    if case.is_pull:
        hooked = case.remembers(case.repository.hooked.get(case.loop.branch or ""))
        state.strict = state.agent if state.agent is not None else state.named or hooked


def _is_late(case: ForgeContext, head: Head, commit: Commit) -> bool:
    """A former head is the head again only on good evidence of a force-push."""
    if commit_key(commit.sha) not in case.state.former:
        return False
    polled = commit.source.startswith("poll:") and commit.diff is None and case.now - head.since > POLL_LAG
    return not polled and commit_key(commit.previous or "") != commit_key(head.sha)


def _describe(case: ForgeContext, commit: Commit) -> bool:
    """Whether it says anything new. One with only a sha and a diff leaves the details as they are."""
    state, loop = case.state, case.loop
    if commit.agent is not None:
        state.agent = commit.agent
    told = commit.branch or commit.base or commit.author or commit.labels or commit.draft
    before = state.facts
    if told or not before:
        author = commit.author or state.author or commit.actor
        state.author = clip(author, 100) if author else None
        state.base = clip(commit.base, 255) if commit.base else state.base
        loop.branch = clip(commit.branch, 255) if commit.branch else loop.branch
        loop.url = commit.url if commit.url and len(commit.url) < 500 else loop.url
        state.named = selection.names_an_agent(case.limits, state.author, commit)
        pull = case.pull
        pull.branch, pull.base, pull.author = loop.branch, state.base, state.author
        pull.unwatched = selection.unwatched_pull(case.limits, state.author, commit)
        touch(case.repository.pulls, case.name.number or 0, pull, MOST_PULLS)
        state.facts = key(
            loop.branch, state.base, state.author, state.agent, commit.draft, sorted(commit.labels)
        )
    settle_strictness(case)
    return state.facts != before


def _take_over_branch(case: ForgeContext, commit: Commit) -> None:
    """What was a branch is judged as a pull request from now on, with the results that it has."""
    branch = case.loop.branch
    if not branch or branch == case.state.base or branch not in case.repository.commits.values():
        return
    earlier = case.beside(branch)
    if (head := earlier.state.head) and commit_key(head.sha) == commit_key(commit.sha):
        results = heads.blank(head.sha, case.now)
        results.jobs, results.evidence, results.origins = head.jobs, head.evidence, head.origins
        results.runs, results.crowded, results.suites = head.runs, head.crowded, head.suites
        case.repository.early[commit_key(head.sha)] = results
    case.state.former = earlier.state.former
    earlier.loop.forge, earlier.loop.deadline, earlier.loop.failure = ForgeState(), None, None
    if earlier.loop.standing.verdict is not Verdict.DONE:
        earlier.loop.standing = Finding(summary=f"the branch goes on as pull request #{case.name.number}")


def _read_diff(case: ForgeContext, head: Head) -> None:
    facts = case.step.facts
    if case.state.strict:
        whole = head.diff_asked is not None and bool(facts.files)
        tamper.take(case.state.streak, facts.tampering, whole=whole)
    head.diff_asked, head.files = None, len(facts.files) or head.files
