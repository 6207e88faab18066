"""``card``, ``items`` and ``review``: the commands that manage Loop Cards."""

import contextlib
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopwarden.cli import example, json_option
from loopwarden.cli.display import print_answer, print_json
from loopwarden.client import Client
from loopwarden.errors import BadInput, explaining_os_errors
from loopwarden.locations import shipped, state_dir
from loopwarden.text import decode, unix_newlines

if TYPE_CHECKING:
    from loopwarden.cards.files import Approvals
    from loopwarden.cards.state import CardState, WorkItem

EXAMPLES = {
    "convergence": "green-tests",
    "burn-down": "failing-tests",
    "discovery": "nightly-ci-triage",
    "pipeline": "type-and-document",
    "watch": "red-pull-request",
}
card_argument = click.argument("name", metavar="CARD")


def approvals() -> "Approvals":
    from loopwarden.cards.files import Approvals

    return Approvals(state_dir())


@click.group(
    epilog=example("loopwarden card new loops/green.toml", "loopwarden card approve loops/green.toml")
)
def card() -> None:
    """Write, check and approve Loop Cards.

    CARD is a card's file, the name of an approved card, or the NAME of loops/NAME.toml.
    """


@card.command(epilog=example("loopwarden card new flaky-tests --archetype burn-down"))
@click.argument("name", metavar="NAME | FILE")
@click.option("--archetype", type=click.Choice(list(EXAMPLES)), default="convergence", show_default=True)
@json_option
def new(name: str, archetype: str, as_json: bool) -> None:
    """Start a card from its archetype's example; NAME stands for loops/NAME.toml."""
    from loopwarden.cards.files import default_path

    path = Path(name) if name.endswith(".toml") else default_path(name)
    title = re.sub(r"[^\w.-]+", "-", path.stem).strip("_.-")[:64] or "card"
    text = (shipped("config") / "cards" / f"{EXAMPLES[archetype]}.toml").read_text()
    with explaining_os_errors(f"cannot write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x") as file:
            file.write(text.replace(f'name = "{EXAMPLES[archetype]}"', f'name = "{title}"', 1))
    advice = f"Wrote {path}. Make it yours, then: loopwarden card check {shlex.quote(str(path))}"
    print_answer(as_json, {"path": str(path), "name": title}, advice)


@card.command(epilog=example("loopwarden card check loops/green.toml"))
@card_argument
@json_option
def check(name: str, as_json: bool) -> None:
    """Find what is missing or not runnable, and run nothing."""
    from loopwarden.cards.files import BadCard
    from loopwarden.cards.plans import check_card
    from loopwarden.cards.reports import card_report
    from loopwarden.settings import load_settings

    try:
        file = approvals().open(name)
        warnings = check_card(file, load_settings()).warnings
    except BadCard as error:
        if as_json:
            print_json({"ok": False, "problems": error.problems})
        raise
    print_answer(
        as_json,
        {"ok": True, "problems": [], "warnings": warnings, "card": file.card.model_dump(mode="json")},
        f"{card_report(file, warnings)}\n\nThe card is complete.",
    )


@card.command(epilog=example("loopwarden card approve loops/green.toml"))
@card_argument
@json_option
def approve(name: str, as_json: bool) -> None:
    """Let a card run as it is written now. Only a person may."""
    from loopwarden.cards.plans import check_card
    from loopwarden.cards.reports import card_report
    from loopwarden.cards.scheduler import reset_triggers
    from loopwarden.settings import load_settings

    approved, client = approvals(), Client()
    file = approved.open(name)
    warnings, manual = check_card(file, load_settings()).warnings, file.card.trigger.kind == "manual"
    if not manual:
        client.daemon()  # A trigger needs a running daemon; this starts one.
    if (earlier := approved.of(file.path)) is None or earlier.text != file.text:
        approved.grant(file, by=load_settings().me.name)
        reset_triggers(file.path, file.card.trigger, approved.folder(file.path))
    if client.running():
        client.refresh_cards()
    then = f"Start it with: loopwarden run {shlex.quote(name)}" if manual else "The daemon fires it."
    print_answer(
        as_json,
        {"name": file.card.name, "path": str(file.path), "digest": file.digest, "warnings": warnings},
        f"{card_report(file, warnings)}\n\nApproved, until the file changes. {then}",
    )


@card.command(epilog=example("loopwarden card revoke nightly-ci-triage"))
@card_argument
@json_option
def revoke(name: str, as_json: bool) -> None:
    """Take an approval back, and end the run that the daemon has started. Only a person may."""
    approved, client = approvals(), Client()
    approved.revoke(path := approved.locate(name))
    if client.running():
        client.refresh_cards()
    text = f"{path} is no longer approved. Its state file stays."
    print_answer(as_json, {"path": str(path), "approval": "unapproved"}, text)


@card.command("list", epilog=example("loopwarden card list"))
@json_option
def list_(as_json: bool) -> None:
    """List the approved cards, and the others in this repository."""
    from loopwarden.cards.reports import card_statuses
    from loopwarden.driver.records import jsonable

    cards = card_statuses(approvals(), Path.cwd())
    blocks = []
    for each in cards:
        facts = ", ".join(filter(None, [each.archetype, each.trigger, each.approval, each.status]))
        lines = [f"{each.name}  ({facts})", str(each.path), *each.summary.splitlines()[:4]]
        blocks.append("\n  ".join(lines))
    text = "\n".join(blocks) or "There is no card; `loopwarden card new NAME` writes one."
    print_answer(as_json, {"cards": jsonable(cards)}, text)


@card.command(epilog=example("loopwarden card prompt loops/green.toml | my-harness"))
@card_argument
@json_option
def prompt(name: str, as_json: bool) -> None:
    """Print the loop prompt, to drive the loop with a harness of your own."""
    from loopwarden.cards.plans import loop_prompt

    file = approvals().open(name)
    text = loop_prompt(file, file.load_state())
    print_answer(as_json, {"prompt": text}, text)


@click.command(epilog=example("loopwarden review", "loopwarden review loops/type-errors.toml"))
@click.argument("subject", required=False, metavar="[CARD | RUN]")
@json_option
def review(subject: str | None, as_json: bool) -> None:
    """Look back over a card or a run, and propose the card's next version.

    By default it takes what ran last in this repository.
    """
    from loopwarden.cards.reports import latest_card, review_card, review_report, review_run
    from loopwarden.driver.records import Runs, jsonable

    approved, runs = approvals(), Runs(state_dir())
    if subject is None:
        file = latest_card(approved, runs, Path.cwd())
    else:
        is_card = subject.endswith(".toml") or approved.locate(subject).is_file()
        file = approved.open(subject) if is_card else None
    if file:
        found = review_card(file.load_state(), file.card)
    else:
        found = review_run(runs.find(subject, Path.cwd()), Client())
    print_answer(as_json, jsonable(found), review_report(found))


item_argument = click.argument("item", metavar="ITEM")
reason_option = click.option("--reason", default="", help="Why; it goes into the item's notes.")


@click.group(epilog=example("loopwarden items list failing-tests"))
def items() -> None:
    """See and change the work list of a burn-down or pipeline card."""


@items.command("list", epilog=example("loopwarden items list failing-tests --status blocked"))
@card_argument
@click.option(
    "--status", type=click.Choice(["pending", "in-progress", "done", "blocked"]), help="Only these."
)
@json_option
def list_items(name: str, status: str | None, as_json: bool) -> None:
    """List the items, each with its latest note; for a discovery card, the findings."""
    from loopwarden.driver.records import jsonable

    file = approvals().open(name)
    state = file.load_state()
    state.add_items(file.card.state.items, "the card")
    shown = [item for item in state.items if status in (None, item.status)]
    lines = [f"{item.status:12} {item.id}\n{'':12} {''.join(item.notes[-1:])}" for item in shown]
    lines += [f"{'found' if each.confirmed else 'refuted':12} {each.text}" for each in state.findings]
    print_answer(
        as_json,
        {"items": jsonable(shown), "findings": jsonable(state.findings), "state_file": str(file.state_file)},
        "\n".join([*lines, f"{state.tally()}; the state is in {file.state_file}"]),
    )


@items.command(epilog=example("git ls-files 'src/*.py' | loopwarden items add type-and-document -"))
@card_argument
@click.argument("new", nargs=-1, required=True, metavar="ITEM...")
@json_option
def add(name: str, new: tuple[str, ...], as_json: bool) -> None:
    """Add items; `-` reads one a line from standard input."""
    lines = unix_newlines(decode(sys.stdin.buffer.read())).split("\n") if new == ("-",) else list(new)
    with _editing_state(name) as state:
        added = [item.id for item in state.add_items(lines, "the command line")]
    print_answer(as_json, {"added": added}, f"{len(added)} added; {state.tally()}")


@items.command(epilog=example('loopwarden items done failing-tests test_tax --reason "Mended by hand"'))
@card_argument
@item_argument
@reason_option
@json_option
def done(name: str, item: str, reason: str, as_json: bool) -> None:
    """Mark an item as done. Only a person may."""
    from loopwarden.cards.state import DoneEntry

    with _editing_item(name, item, as_json) as (state, found):
        found.status = "done"
        found.note("a person marked it done", reason)
        state.done.append(DoneEntry(item=found.id))


@items.command(
    epilog=example('loopwarden items block failing-tests test_tax --reason "Waits for the new rates"')
)
@card_argument
@item_argument
@reason_option
@json_option
def block(name: str, item: str, reason: str, as_json: bool) -> None:
    """Keep the loop away from an item. Only a person may."""
    with _editing_item(name, item, as_json) as (_, found):
        found.status = "blocked"
        found.note("a person blocked it", reason)


@items.command(epilog=example('loopwarden items retry failing-tests test_tax --reason "Use the new rates"'))
@card_argument
@item_argument
@reason_option
@json_option
def retry(name: str, item: str, reason: str, as_json: bool) -> None:
    """Make an item pending again; the agent reads the reason. Only a person may."""
    with _editing_item(name, item, as_json) as (_, found):
        if found.status == "done":
            found.stage = 0
        found.reopen(reason)


@items.command(epilog=example('loopwarden items note failing-tests test_tax "The rates changed in May"'))
@card_argument
@item_argument
@click.argument("text")
@json_option
def note(name: str, item: str, text: str, as_json: bool) -> None:
    """Add a note to an item."""
    with _editing_item(name, item, as_json) as (_, found):
        found.note(text)


@contextlib.contextmanager
def _editing_state(name: str) -> Iterator["CardState"]:
    from loopwarden.cards.state import write_json

    file = approvals().open(name)
    if not file.card.has_list:
        raise BadInput(f"{file.card.name} is a {file.card.archetype} card, which has no work list")
    with file.locked():
        state = file.load_state()
        state.add_items(file.card.state.items, "the card")
        yield state
        write_json(file.state_file, state)


@contextlib.contextmanager
def _editing_item(name: str, item: str, as_json: bool) -> Iterator[tuple["CardState", "WorkItem"]]:
    """Afterwards, settle the item's questions if its status has changed, and print it."""
    from loopwarden.driver.daemon_api import close_run
    from loopwarden.driver.records import jsonable

    with _editing_state(name) as state:
        if (found := state.item(item)) is None:
            raise BadInput(f"{state.card} has no item {item!r}; `loopwarden items list` shows them")
        before = found.status
        yield state, found
        if before == "in-progress" and found.status != before:
            raise BadInput(
                f"the worktree holds half of this item's work; `loopwarden run {name}` finishes it"
            )
        for question in [each for each in state.questions if each.item == item and found.status != before]:
            client, asked = Client(), question.asked
            client.withdraw_from_inbox(asked.id)
            person = {"actor": "person", "reason": found.notes[-1]}
            client.emit([{"type": "resume", "loop": asked.loop, **person}])
            if asked.loop != state.loop:
                close_run(client, asked.loop, "a person changed its item")
            state.questions.remove(question)
    lines = [f"{found.status}  {found.id}"]
    if found.status == "pending" and before != "pending":
        lines.append(f"It is tried when the card next starts: {shlex.join(['loopwarden', 'run', name])}")
    print_answer(as_json, jsonable(found), "\n".join(lines))
