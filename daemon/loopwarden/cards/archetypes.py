"""Starts an approved card, and runs it as its archetype says. Work lists are in ``items``."""

import asyncio
import re

from msgspec.structs import replace

from loopwarden.cards.card import EVENT_BASE
from loopwarden.cards.card_run import (
    NOTHING_TO_RESUME,
    CardResult,
    CardRun,
    still_waiting,
)
from loopwarden.cards.files import Approvals, CardFile
from loopwarden.cards.items import run_list
from loopwarden.cards.passes import WorkListRun, apply_answers, open_pass
from loopwarden.cards.plans import ITEM_VARIABLE, card_plan, check_card, paragraphs, round_prompt, with_note
from loopwarden.cards.state import CardFinding, CardState, Counters, PlanInputs, RunEntry, Wake
from loopwarden.client import Client
from loopwarden.driver.agent import launch_in, outage_in, run_agent
from loopwarden.driver.cleanup import clean
from loopwarden.driver.daemon_api import is_met
from loopwarden.driver.model import Listener, Note, Progress
from loopwarden.errors import BadInput
from loopwarden.evidence.noise import plain as without_colour
from loopwarden.evidence.text import one_line, plural
from loopwarden.model.outcomes import Verdict
from loopwarden.settings import Settings
from loopwarden.workspace.commands import run_command
from loopwarden.workspace.git import commit_of, git, try_git
from loopwarden.workspace.snapshots import NAMESPACE
from loopwarden.workspace.trees import is_ancestor

_STATUSES = {
    Verdict.DONE: "done",
    Verdict.OK: "watching",
    Verdict.STOP: "stopped",
    Verdict.ESCALATE: "waiting",
}
_NEVER = 2.0**40
_SHA = re.compile(r"[0-9a-f]{7,64}")
_FETCH_SECONDS = 300
_NO_PASSWORD_PROMPT = {"GIT_TERMINAL_PROMPT": "0"}
_FINDING = re.compile(r"^[ \t*_>-]*(?:\d+\. )?[*_]*FINDING[*_]*:[*_]*[ \t]*(\S.*)$", re.MULTILINE)


async def start_card(
    file: CardFile, settings: Settings, wake: Wake | None = None, listen: Listener = lambda progress: None
) -> tuple[CardResult, CardState]:
    """Raises a LoopwardenError if the card cannot run. If this is cancelled, the next start resumes it."""
    Approvals(settings.state_dir).require(file.path, file.text)
    check_card(file, settings)
    client, listen = Client(settings.state_dir), _without_repeated_warnings(listen)
    client.daemon()
    with file.locked():
        state = file.load_state()
        run = CardRun(file=file, state=state, settings=settings, client=client, wake=wake, listen=listen)
        await run.adopt_new_version()
        try:
            result = await _run_archetype(run)
        except BadInput as error:
            state.status, state.summary = "stopped", str(error)
            run.save()
            raise
        if result is not NOTHING_TO_RESUME:
            state.status, state.summary = _STATUSES[result.verdict], result.summary
        if result.verdict is Verdict.DONE and file.card.trigger.kind == "self-paced":
            run.set_due(_NEVER)
        run.save()
    return result, state


def _without_repeated_warnings(listen: Listener) -> Listener:
    """The run of each item would give the same warnings again."""
    warned: set[Note] = set()

    def filtered(progress: Progress) -> None:
        if isinstance(progress, Note) and progress.warning:
            if progress in warned:
                return
            warned.add(progress)
        listen(progress)

    return filtered


async def _run_archetype(run: CardRun) -> CardResult:
    if run.file.card.archetype in ("convergence", "watch"):
        return await _run_single(run)
    if result := await apply_answers(run):
        return result
    work = await open_pass(run)
    return await work.host.reporting_its_end(_run_pass(work))


async def _run_pass(work: WorkListRun) -> CardResult:
    await work.host.daemon.announce(has_items=True)
    if is_met(await work.run.status(work.record.loop)):
        return await work.end(
            CardResult(Verdict.DONE, "the work was finished, and on_success has now succeeded")
        )
    return await (run_list(work) if work.card.has_list else _run_discovery(work))


async def _run_single(run: CardRun) -> CardResult:
    """Resumes an interrupted run, then the runs that a person let go on, and only then starts a new one."""
    state, wake, result = run.state, run.wake, None
    resumes_this_wake = state.attempt is not None and wake in (None, state.attempt.wake)
    if state.attempt:
        result = await _drive_attempt(run, state.attempt)
    async for question, answer in run.take_answers():
        if question.attempt and answer.action != "dismiss":
            question.attempt.allow += question.gates_opened_by(answer)
            result = await _drive_attempt(run, question.attempt)
    watches = run.file.card.archetype == "watch"
    if run.only_resumes or resumes_this_wake or (result and not (watches and wake)):
        return result or NOTHING_TO_RESUME
    # A watch card waits only for questions about the same loop, so one pull request holds up no other.
    for question in state.questions:
        if not watches or question.is_about(wake):
            return still_waiting(question)
    base = card_plan(run.file).base
    if run.file.card.isolation.base == EVENT_BASE and wake and wake.sha:
        base = await _fetch_event_commit(run.file, wake)
    replaced = (each for each in state.set_aside if not watches or each.is_about(wake))
    await run.give_up("the card has started a new run", replaced)
    state.attempts += 1
    name = f"{run.file.card.name} {state.attempts}"
    return await _drive_attempt(run, PlanInputs(name=name, base=base, wake=wake))


async def _drive_attempt(run: CardRun, attempt: PlanInputs) -> CardResult:
    state, plan = run.state, card_plan(run.file, attempt.wake)
    approved = (f"A person has approved `{gate}`, whatever is said below." for gate in attempt.allow)
    instructions = paragraphs(plan.instructions, *approved)
    plan = replace(plan, name=attempt.name, base=attempt.base, instructions=instructions)
    state.attempt = attempt
    run.save()
    try:
        result = await run.drive(plan)
    except BadInput:
        state.attempt = None
        raise
    entry = await run.entry_for(result)
    state.attempt, state.loop = None, None if result.verdict is Verdict.DONE else state.loop
    passed = Verdict.OK if run.file.card.archetype == "watch" else Verdict.DONE
    if result.verdict is Verdict.DONE and not result.iterations:
        run.save()
        # A card that fires every few minutes would otherwise leave a worktree each time.
        clean(run.runs, result.run)
        return CardResult(passed, "the check passes, so no agent was started")
    state.log_whole(replace(entry, attempt=attempt.name))
    state.branch, state.head = result.worktree.branch, result.head
    if result.verdict.halts:
        await run.escalate(result.loop, attempt)
    run.save()
    verdict = passed if result.verdict is Verdict.DONE else result.verdict
    return CardResult(verdict, result.summary, result.rule, result)


async def _fetch_event_commit(file: CardFile, wake: Wake) -> str:
    """The commit's code will be run, so it must be on a branch of a remote of the user's, not of a fork."""
    branch, fetched = f"refs/heads/{wake.branch}", f"{NAMESPACE}/fetched/{file.key}"
    if not _SHA.fullmatch(wake.sha) or try_git(file.root, "check-ref-format", branch) is None:
        raise BadInput(f"the event on {wake.loop} names no usable commit and branch")
    cause = "the repository has no remote"
    for remote in git(file.root, "remote").splitlines():
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap="]
        fetch = ["git", "fetch", *options, "--", remote, f"+{branch}:{fetched}"]
        ran = await run_command(fetch, cwd=file.root, timeout=_FETCH_SECONDS, env=_NO_PASSWORD_PROMPT)
        commit = None if ran.exit_code else commit_of(file.root, wake.sha)
        if commit and is_ancestor(file.root, commit, fetched):
            return commit
        cause = ran.output.strip()[-300:] or "it was replaced, or comes from a fork"
    raise BadInput(f"{wake.sha[:12]} of {wake.loop} is on no remote's branch {wake.branch}: {cause}")


async def _run_discovery(work: WorkListRun) -> CardResult:
    """A fresh agent searches, round after round, until enough rounds in a row find nothing new."""
    enough = work.card.exit.quiet_rounds or 1
    while not (status := await work.report(done=work.current.quiet >= enough)).verdict.halts:
        if status.verdict is Verdict.DONE:
            found = plural(sum(each.confirmed for each in work.state.findings), "finding")
            summary = f"{plural(enough, 'round')} in a row found nothing new; {found} in all"
            return await work.end(CardResult(Verdict.DONE, summary))
        work.run.require_approval()
        await _run_round(work)
        work.run.save()
    if status.verdict is Verdict.STOP:
        work.state.current = None
        return await work.end(CardResult(Verdict.STOP, status.summary, status.rule))
    return await work.escalate(status.loop)


async def _run_round(work: WorkListRun) -> None:
    run, record, current = work.run, work.record, work.current
    number, launch = current.used + 1, launch_in(work.host)
    prompt = round_prompt(with_note(work.host.plan, current.note), work.state.findings)
    before = await run.spent_by(record.loop)
    turn, ran = await run_agent(work.host, launch, prompt, number)
    if ran and ran.exit_code and (sign := outage_in(ran, changed=False)):
        return await _wait_out_outage(work, sign)
    new = await _record_findings(work, ran.output) if ran else 0
    run.obey_next_wake(turn.last_words)
    # An agent that failed has not shown that there is nothing to find.
    current.quiet = 0 if new or turn.faults else current.quiet + 1
    summary = "; ".join([f"round {number}: {plural(new, 'new finding')}", *turn.faults])
    work.count_iteration("nothing" if turn.faults and not new else "done", summary)
    after = await run.spent_by(record.loop)
    tokens, cost = max(0, after.tokens - before.tokens), max(0.0, after.cost - before.cost)
    spent = Counters(iterations=1, seconds=round(turn.seconds, 1), tokens=tokens, cost=cost)
    work.state.counters.add(spent)
    verdict = Verdict.WARN if turn.faults else Verdict.OK
    work.state.log([RunEntry(run=record.id, verdict=verdict, summary=summary, spent=spent)])
    return run.listen(Note(summary))


async def _wait_out_outage(work: WorkListRun, sign: str) -> None:
    work.record.outages += 1
    work.host.save()
    await work.host.daemon.agent_outage(sign)
    work.run.listen(Note(f"the agent could not work, and no round is charged: {sign}"))
    if not (await work.run.status(work.record.loop)).verdict.halts:
        await asyncio.sleep(work.host.plan.backoff)


async def _record_findings(work: WorkListRun, output: str) -> int:
    """Returns the number of new, confirmed findings. Refuted ones are stored too, so they do not recur."""
    findings, check = work.state.findings, work.card.iteration.check
    seen, new = {_normalised(each.text) for each in findings}, 0
    for text in (one_line(line, 1000) for line in _FINDING.findall(without_colour(output))):
        if _normalised(text) in seen:
            continue
        seen.add(_normalised(text))
        ran = check and await work.host.shell(check, environment={ITEM_VARIABLE: text})
        findings.append(CardFinding(text=text, confirmed=not (ran and ran.failed)))
        new += findings[-1].confirmed
    return new


def _normalised(text: str) -> str:
    return " ".join(text.casefold().replace("`", "").split()).rstrip(".")
