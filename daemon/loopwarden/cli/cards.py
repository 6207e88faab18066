"""``card``: write, check and approve Loop Cards."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopwarden.cli.options import example, json_option, print_answer, print_json
from loopwarden.client import Client
from loopwarden.errors import BadInput
from loopwarden.locations import shipped, state_dir

if TYPE_CHECKING:
    from loopwarden.cards.approvals import Approvals

EXAMPLES = {
    "convergence": "green-tests",
    "burn-down": "failing-tests",
    "discovery": "nightly-ci-triage",
    "pipeline": "type-and-document",
    "watch": "red-pull-request",
}
card_argument = click.argument("name", metavar="CARD")


def approvals() -> "Approvals":
    from loopwarden.cards.approvals import Approvals

    return Approvals(state_dir())


@click.group(
    epilog=example("loopwarden card new loops/green.toml", "loopwarden card approve loops/green.toml")
)
def card() -> None:
    """Write, check and approve Loop Cards.

    CARD is a card's file, or the name of an approved card.
    """


@card.command(epilog=example("loopwarden card new flaky-tests --archetype burn-down"))
@click.argument("name", metavar="NAME | FILE")
@click.option("--archetype", type=click.Choice(list(EXAMPLES)), default="convergence", show_default=True)
@json_option
def new(name: str, archetype: str, as_json: bool) -> None:
    """Start a card from its archetype's example; NAME stands for loops/NAME.toml."""
    path = Path(name) if name.endswith(".toml") else Path("loops", f"{name}.toml")
    title = re.sub(r"[^\w.-]+", "-", path.stem).strip("_.-")[:64] or "card"
    text = (shipped("config") / "cards" / f"{EXAMPLES[archetype]}.toml").read_text()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x") as file:
            file.write(text.replace(f'name = "{EXAMPLES[archetype]}"', f'name = "{title}"', 1))
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    print_answer(
        as_json,
        {"path": str(path), "name": title},
        f"Wrote {path}. Make it yours, then: loopwarden card check {shlex.quote(str(path))}",
    )


@card.command(epilog=example("loopwarden card check loops/green.toml"))
@card_argument
@json_option
def check(name: str, as_json: bool) -> None:
    """Find what is missing or not runnable, and run nothing."""
    from loopwarden.cards.checking import examine
    from loopwarden.cards.reading import BadCard
    from loopwarden.cards.wording import card_report
    from loopwarden.settings import load_settings

    try:
        file = approvals().open(name)
        warnings = examine(file, load_settings()).warnings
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
    from loopwarden.cards.checking import examine
    from loopwarden.cards.triggers import arm
    from loopwarden.cards.wording import card_report
    from loopwarden.settings import load_settings

    approved, client = approvals(), Client()
    file = approved.open(name)
    warnings, manual = examine(file, load_settings()).warnings, file.card.trigger.kind == "manual"
    if not manual:
        client.get("/v1/daemon")
    if (earlier := approved.of(file.path)) is None or earlier.text != file.text:
        approved.grant(file)
        arm(file.path, file.card.trigger, approved.folder(file.path))
    if client.running():
        client.post("/v1/cards/refresh")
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
        client.post("/v1/cards/refresh")
    print_answer(
        as_json,
        {"path": str(path), "approval": "unapproved"},
        f"{path} is no longer approved. Its state file stays.",
    )


@card.command("list", epilog=example("loopwarden card list"))
@json_option
def list_(as_json: bool) -> None:
    """List the approved cards, and the others in this repository."""
    from loopwarden.cards.listing import statuses
    from loopwarden.driver.records import jsonable

    cards = statuses(approvals(), Path.cwd())
    blocks = []
    for each in cards:
        facts = ", ".join(filter(None, [each.archetype, each.trigger, each.approval, each.status]))
        blocks.append(
            "\n  ".join([f"{each.name}  ({facts})", str(each.path), *each.summary.splitlines()[:4]])
        )
    text = "\n".join(blocks) or "There is no card; `loopwarden card new NAME` writes one."
    print_answer(as_json, {"cards": jsonable(cards)}, text)


@card.command(epilog=example("loopwarden card prompt loops/green.toml | my-harness"))
@card_argument
@json_option
def prompt(name: str, as_json: bool) -> None:
    """Print the loop prompt, to drive the loop with a harness of your own."""
    from loopwarden.cards.state import load_state
    from loopwarden.cards.wording import loop_prompt

    file = approvals().open(name)
    text = loop_prompt(file, load_state(file.state_file, file.card.name))
    print_answer(as_json, {"prompt": text}, text)
