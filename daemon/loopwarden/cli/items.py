"""``items``: a card's work list."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

from loopwarden.cli.cards import approvals, card_argument
from loopwarden.cli.options import example, json_option, print_answer
from loopwarden.client import Client
from loopwarden.errors import BadInput
from loopwarden.text import decode, unix_newlines

if TYPE_CHECKING:
    from loopwarden.cards.state import CardState, Item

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
def list_(name: str, status: str | None, as_json: bool) -> None:
    """List the items, each with its latest note; for a discovery card, the findings."""
    from loopwarden.cards.state import load_state
    from loopwarden.driver.records import jsonable

    file = approvals().open(name)
    state = load_state(file.state_file, file.card.name)
    state.enlist(list(file.card.state.items), "the card")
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
    with _state_of(name) as state:
        added = [item.id for item in state.enlist(lines, "the command line")]
    print_answer(as_json, {"added": added}, f"{len(added)} added; {state.tally()}")


@items.command(epilog=example('loopwarden items done failing-tests test_tax --reason "Mended by hand"'))
@card_argument
@item_argument
@reason_option
@json_option
def done(name: str, item: str, reason: str, as_json: bool) -> None:
    """Mark an item as done. Only a person may."""
    from loopwarden.cards.state import Done

    def change(state: "CardState", found: "Item") -> None:
        found.status = "done"
        found.note(f"a person marked it done: {reason}".removesuffix(": "))
        state.done.append(Done(item=found.id))

    _change(name, item, change, as_json)


@items.command(
    epilog=example('loopwarden items block failing-tests test_tax --reason "Waits for the new rates"')
)
@card_argument
@item_argument
@reason_option
@json_option
def block(name: str, item: str, reason: str, as_json: bool) -> None:
    """Keep the loop away from an item. Only a person may."""

    def change(_state: "CardState", found: "Item") -> None:
        found.status = "blocked"
        found.note(f"a person blocked it: {reason}".removesuffix(": "))

    _change(name, item, change, as_json)


@items.command(epilog=example('loopwarden items retry failing-tests test_tax --reason "Use the new rates"'))
@card_argument
@item_argument
@reason_option
@json_option
def retry(name: str, item: str, reason: str, as_json: bool) -> None:
    """Make an item pending again; the agent reads the reason. Only a person may."""
    from loopwarden.cards.answers import reopen

    def change(_state: "CardState", found: "Item") -> None:
        found.stage *= found.status != "done"
        reopen(found, reason)

    _change(name, item, change, as_json)


@items.command(epilog=example('loopwarden items note failing-tests test_tax "The rates changed in May"'))
@card_argument
@item_argument
@click.argument("text")
@json_option
def note(name: str, item: str, text: str, as_json: bool) -> None:
    """Add a note to an item."""
    _change(name, item, lambda _state, found: found.note(text), as_json)


@contextlib.contextmanager
def _state_of(name: str) -> Iterator["CardState"]:
    from loopwarden.cards.documents import write_json
    from loopwarden.cards.state import load_state

    file = approvals().open(name)
    if not file.card.has_list:
        raise BadInput(f"{file.card.name} is a {file.card.archetype} card, which has no work list")
    with file.held():
        state = load_state(file.state_file, file.card.name)
        state.enlist(list(file.card.state.items), "the card")
        yield state
        write_json(file.state_file, state)


def _change(name: str, item: str, change: Callable[["CardState", "Item"], None], as_json: bool) -> None:
    from loopwarden.driver.records import jsonable

    with _state_of(name) as state:
        if (found := state.item(item)) is None:
            raise BadInput(f"{state.card} has no item {item!r}; `loopwarden items list` shows them")
        before = found.status
        change(state, found)
        if before == "in-progress" != found.status:
            raise BadInput(
                f"the worktree holds half of this item's work; `loopwarden run {name}` finishes it"
            )
        for question in [each for each in state.questions if each.item == item and found.status != before]:
            client, asked = Client(), question.asked
            client.post(f"/v1/inbox/{asked.id}/withdraw")
            client.emit(
                [{"type": "resume", "loop": asked.loop, "actor": "person", "reason": found.notes[-1]}]
            )
            state.questions.remove(question)
    print_answer(as_json, jsonable(found), f"{found.status}  {found.id}")
