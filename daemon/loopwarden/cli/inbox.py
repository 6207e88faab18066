"""``inbox``: what waits for a person."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

import click

from loopwarden.cli import example, json_option, mine_option
from loopwarden.cli.display import clock, print_answer, printable
from loopwarden.client import Client
from loopwarden.errors import BadInput, Unreachable
from loopwarden.model.names import short
from loopwarden.responses import AnsweredItemJson, AnswerResultJson, InboxItemJson

_LINES_IN_A_LIST = 8
_ACTION_HELP = {
    "approve": "Let a gate, a pilot or a finished change through.",
    "retry": "Have a blocked item, a refused change or a failed `on_success` tried again.",
    "dismiss": "Take an item off the list. This refuses a change and stops a pilot's card; it lifts no halt.",
    "resume": "Lift a stop or an escalation, or take up an interrupted card.",
    "extend": "Give a loop that ran out of iterations a higher maximum, and let it go on.",
}


@contextmanager
def answering(client: Client) -> Iterator[None]:
    """Surrounds a person's command. If no reply comes, the daemon may have acted on it even so."""
    if not client.running():
        client.ping()
    try:
        yield
    except Unreachable as error:
        raise Unreachable(
            f"it is unknown whether this was done, or will be: {error}. "
            "Look at `loopwarden inbox` and `loopwarden status` before you give it again"
        ) from None


def result_text(reply: AnsweredItemJson | AnswerResultJson) -> str:
    return "\n  ".join(filter(None, [reply["result"], reply["command"]]))


@click.group(invoke_without_command=True, epilog=example("loopwarden inbox", "loopwarden inbox approve 3f9c"))
@mine_option
@json_option
@click.pass_context
def inbox(context: click.Context, mine: bool, as_json: bool) -> None:
    """List what waits for a person: escalations, blocked items, gates and pilots."""
    if context.invoked_subcommand is None:
        context.invoke(list_, mine=mine, as_json=as_json)
    elif mine:
        context.default_map = {"list": {"mine": True}}


@inbox.command("list", epilog=example("loopwarden inbox list --json"))
@mine_option
@json_option
def list_(mine: bool, as_json: bool) -> None:
    """List what waits, oldest first."""
    items = Client().inbox(mine=mine)
    blocks = [_as_text(item, _LINES_IN_A_LIST) for item in items]
    print_answer(as_json, {"items": items}, "\n\n".join(blocks) or "Nothing waits for you.")


@inbox.command(epilog=example("loopwarden inbox show 3f9c"))
@click.argument("item", metavar="ID")
@json_option
def show(item: str, as_json: bool) -> None:
    """Show one item with all of its evidence."""
    matches = [each for each in Client().inbox() if each["id"].startswith(item)]
    if len(matches) != 1:
        raise BadInput(f"{item!r} fits {len(matches) or 'no'} waiting items; `loopwarden inbox` lists them")
    print_answer(as_json, matches[0], _as_text(matches[0], None))


def _as_text(item: InboxItemJson, most: int | None) -> str:
    evidence = "\n".join(item["evidence"]).splitlines()
    lines = [f"{item['id']}  {item['kind'].upper()}  {short(item['loop'])}  {clock(item['time'])}"]
    body = [item["summary"], *(f"| {line}" for line in evidence[:most])]
    if most and len(evidence) > most:
        body.append(f"{len(evidence) - most} more lines: loopwarden inbox show {item['id']}")
    if owner := item.get("loop_owner"):
        body.append(f"Owner: {owner}")
    if item["report"]:
        body.append(f"Report: {item['report']}")
    if held := item.get("held"):
        body += [held, *([f"  {item['command']}"] if item["command"] else [])]
    body.append(f"Next: loopwarden inbox {'|'.join(item['actions'])} {item['id']}")
    for offer in item.get("offers", ()):
        label = "" if offer["label"].lower() == offer["action"] else f"{offer['label']}: "
        body.append(f"  {offer['action']:8} {label}{offer['effect']}")
    return printable("\n".join([*lines, textwrap.indent("\n".join(body), "  ")]))


def _add_action(action: str, help_text: str) -> None:
    extends = action == "extend"
    recorded = "required" if extends else "put on record"
    shown = f'loopwarden inbox {action} 3f9c{" --max 8" * extends} --reason "The fixture is mended"'

    @click.argument("item", metavar="ID")
    @click.option("--reason", default="", help=f"A note for the agent that goes on; it is {recorded}.")
    @json_option
    def act(item: str, as_json: bool, reason: str, max: int | None = None) -> None:
        if not item:
            raise BadInput("name an item; `loopwarden inbox` lists them")
        with answering(client := Client()):
            answered = client.answer_inbox(item, action, reason=reason, max=max)
        print_answer(as_json, answered, f"{answered['id']}  {action}: {result_text(answered)}")

    maximum = click.option("--max", type=click.IntRange(1), required=True, help="The new maximum.")
    inbox.command(action, help=help_text, epilog=example(shown))(maximum(act) if extends else act)


for _action, _help_text in _ACTION_HELP.items():
    _add_action(_action, _help_text)
