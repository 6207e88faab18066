"""``run CARD``: one start of an approved card, by a person or by the daemon."""

import json
import os
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from loopwarden.cards.approvals import Approvals, NotApproved
from loopwarden.cards.card_run import NOTHING_TO_CARRY_ON, CardRun, Ending
from loopwarden.cards.checking import examine
from loopwarden.cards.discovery import run_discovery
from loopwarden.cards.documents import read_json
from loopwarden.cards.reading import CardFile
from loopwarden.cards.single import run_single
from loopwarden.cards.state import CardState, load_state
from loopwarden.cards.wakes import WAKE_VARIABLE, Wake
from loopwarden.cards.wording import card_report, ending_report
from loopwarden.cards.worklist import run_list
from loopwarden.client import Client
from loopwarden.driver.drive import until_interrupted
from loopwarden.driver.model import Listener, Note, Progress
from loopwarden.driver.records import jsonable
from loopwarden.driver.summary import progress_line
from loopwarden.errors import BadInput
from loopwarden.model.outcomes import Verdict
from loopwarden.settings import Settings, load_settings

ARCHETYPES: dict[str, Callable[[CardRun], Coroutine[Any, Any, Ending]]] = {
    "convergence": run_single,
    "burn-down": run_list,
    "discovery": run_discovery,
    "pipeline": run_list,
    "watch": run_single,
}
_STATUSES = {
    Verdict.DONE: "done",
    Verdict.OK: "watching",
    Verdict.STOP: "stopped",
    Verdict.ESCALATE: "waiting",
}
_NEVER = 2.0**40


async def sit(
    file: CardFile, settings: Settings, wake: Wake | None = None, listen: Listener = lambda progress: None
) -> tuple[Ending, CardState]:
    """Raises a LoopwardenError if the card cannot run. Cancelled, it is carried on by the next start."""
    Approvals(settings.state_dir).require(file.path, file.text)
    examine(file, settings)
    client = Client(settings.state_dir)
    client.get("/v1/daemon")
    with file.held():
        state = load_state(file.state_file, file.card.name)
        sitting = CardRun(file=file, state=state, settings=settings, client=client, wake=wake, listen=listen)
        await sitting.begin_version()
        try:
            ending = await ARCHETYPES[file.card.archetype](sitting)
        except BadInput as error:
            state.status, state.summary = "stopped", str(error)
            sitting.save()
            raise
        if ending is not NOTHING_TO_CARRY_ON:
            state.status, state.summary = _STATUSES[ending.verdict], ending.summary
        if ending.verdict is Verdict.DONE and file.card.trigger.kind == "self-paced":
            sitting.pace(_NEVER)
        sitting.save()
    return ending, state


def run_card(
    path: Path, *, dry_run: bool, as_json: bool, show: Callable[[str], str] = lambda text: text
) -> int:
    """Gives the exit code. ``show`` makes other people's text safe for a terminal."""
    settings = load_settings()
    file = Approvals(settings.state_dir).open(path)
    if dry_run:
        facts, text = _preview(file, settings)
        print(json.dumps(facts) if as_json else show(text))
        return 0
    named = os.environ.pop(WAKE_VARIABLE, None)
    wake = read_json(Path(named), Wake) if named else None
    progress = sys.stderr if as_json else sys.stdout
    warned: set[Note] = set()

    def listen(step: Progress) -> None:
        if isinstance(step, Note) and step.warning:  # each item's run would repeat it
            if step in warned:
                return
            warned.add(step)
        print(show(progress_line(step)), file=progress, flush=True)

    work = sit(file, settings, wake, listen)
    try:
        ending, state = until_interrupted(work)
    except KeyboardInterrupt:
        print("interrupted; the same command carries on", file=sys.stderr)
        raise
    if as_json:
        kept = {
            key: jsonable(getattr(state, key)) for key in ("card", "branch", "items", "findings", "counters")
        }
        inbox = [question.asked.id for question in state.questions]
        print(json.dumps(jsonable(ending) | kept | {"inbox": inbox, "state_file": str(file.state_file)}))
    else:
        print(f"\n{ending.verdict.upper()}  {show(ending_report(file, state, ending))}")
    return ending.exit_code


def _preview(file: CardFile, settings: Settings) -> tuple[dict[str, object], str]:
    warnings, approved = examine(file, settings).warnings, True
    try:
        Approvals(settings.state_dir).require(file.path, file.text)
    except NotApproved as refusal:
        warnings, approved = (*warnings, str(refusal)), False
    facts = file.card.model_dump(mode="json") | {"approved": approved, "warnings": warnings}
    return facts, card_report(file, warnings)
