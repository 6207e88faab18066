"""Discovery cards: a fresh agent looks, round after round, until it finds nothing new."""

import asyncio
import re
from collections.abc import Sequence

from msgspec.structs import replace

from loopwarden.cards.answers import held_back
from loopwarden.cards.card_run import CardRun, Ending
from loopwarden.cards.plans import ITEM_VARIABLE, as_data, paragraphs
from loopwarden.cards.state import CardFinding, Counters, RunEntry
from loopwarden.cards.work_list_run import WorkListRun, open_bench
from loopwarden.driver.agent import launch_of, outage_in, run_agent
from loopwarden.driver.model import RunPlan
from loopwarden.evidence.noise import plain as without_colour
from loopwarden.evidence.text import one_line, plural
from loopwarden.model.outcomes import Verdict

_FINDING = re.compile(r"^[ \t*_>-]*(?:\d+\. )?[*_]*FINDING[*_]*:[*_]*[ \t]*(\S.*)$", re.MULTILINE)
_ORDERS = """\
- Look, and change nothing.
- Report each finding that is not listed above on a line of its own that starts with `FINDING:`.
- Name its place first, and keep it to that line.
- If there is nothing new, say so, and write no such line. That is a good result."""


def round_prompt(plan: RunPlan, findings: Sequence[CardFinding]) -> str:
    listed = as_data("These were reported before", "\n".join(each.text for each in findings), 40_000)
    return (
        paragraphs(f"# Goal\n\n{plan.goal}", plan.instructions, listed, f"# What to do\n\n{_ORDERS}") + "\n"
    )


async def run_discovery(sitting: CardRun) -> Ending:
    if held := await held_back(sitting):
        return held
    bench = await open_bench(sitting)
    enough = sitting.file.card.exit.quiet_rounds or 1
    while not (standing := await bench.report(done=bench.current.quiet >= enough)).verdict.halts:
        if standing.verdict is Verdict.DONE:
            found = plural(sum(each.confirmed for each in sitting.state.findings), "finding")
            summary = f"{plural(enough, 'round')} in a row found nothing new; {found} in all"
            return await bench.end(Ending(Verdict.DONE, summary))
        sitting.require_approval()
        await _round(bench)
        sitting.save()
    if standing.verdict is Verdict.STOP:
        sitting.state.current = None
        return await bench.end(Ending(Verdict.STOP, standing.summary, standing.rule))
    return await bench.end(await sitting.escalate(standing.loop))


async def _round(bench: WorkListRun) -> None:
    sitting, plan, record, current = bench.sitting, bench.plan, bench.record, bench.current
    number, logs = current.used + 1, sitting.runs.folder(record.id)
    launch = launch_of(plan, logs)
    program, *arguments = launch.command
    if "/" in program and not (bench.shell.folder / program).exists():
        program = str(plan.folder / program)
    variables = {"LOOPWARDEN_LOOP": record.loop, "LOOPWARDEN_ITERATION": str(number)}
    launch = replace(launch, command=(program, *arguments), environment=launch.environment | variables)
    prompt, before = round_prompt(plan, sitting.state.findings), await sitting.spent_by(record.loop)
    turn, ran = await run_agent(launch, prompt, number, logs, plan.agent_timeout, bench.shell, bench.warden)
    if ran and ran.exit_code and (sign := outage_in(ran, changed=False)):
        return await _wait_out(bench, sign)
    new = await _take_findings(bench, ran.output) if ran else 0
    sitting.heed_pace(turn.said)
    # An agent that failed has not shown that there is nothing to find.
    current.quiet = 0 if new or turn.faults else current.quiet + 1
    summary = "; ".join([f"round {number}: {plural(new, 'new finding')}", *turn.faults])
    bench.count("nothing" if turn.faults and not new else "done", summary)
    after = await sitting.spent_by(record.loop)
    tokens, cost = max(0, after.tokens - before.tokens), max(0.0, after.cost - before.cost)
    spent = Counters(iterations=1, seconds=round(turn.seconds, 1), tokens=tokens, cost=cost)
    sitting.state.counters.add(spent)
    verdict = Verdict.WARN if turn.faults else Verdict.OK
    sitting.state.log([RunEntry(run=record.id, verdict=verdict, summary=summary, spent=spent)])
    return sitting.say(summary)


async def _wait_out(bench: WorkListRun, sign: str) -> None:
    bench.record.outages += 1
    bench.sitting.runs.save(bench.record)
    await bench.warden.agent_outage(sign)
    bench.sitting.say(f"the agent could not work, and no round is charged: {sign}")
    if not (await bench.warden.standing()).verdict.halts:
        await asyncio.sleep(bench.plan.backoff)


async def _take_findings(bench: WorkListRun, output: str) -> int:
    """How many are new and hold. One that the check refutes is kept too, so that it is not reported again."""
    findings, check = bench.sitting.state.findings, bench.sitting.file.card.iteration.check
    seen, new = {_essence(each.text) for each in findings}, 0
    for text in (one_line(line, 1000) for line in _FINDING.findall(without_colour(output))):
        if _essence(text) in seen:
            continue
        seen.add(_essence(text))
        ran = check and await bench.shell.run(
            check, bench.plan.check_timeout, environment={ITEM_VARIABLE: text}
        )
        findings.append(CardFinding(text=text, confirmed=not (ran and (ran.exit_code or ran.cut_short))))
        new += findings[-1].confirmed
    return new


def _essence(text: str) -> str:
    return " ".join(text.casefold().replace("`", "").split()).rstrip(".")
