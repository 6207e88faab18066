"""``wrong``: a person says that an alarm was false."""

import json
import sys
from pathlib import Path
from typing import get_args

import click

from loopwarden.cli.display import coloured
from loopwarden.cli.options import example, json_option, loop_argument, print_answer, print_json, printable
from loopwarden.client import Client, Json, about
from loopwarden.errors import BadInput, UsageError
from loopwarden.model.events import ContractKind, Gate
from loopwarden.model.names import short

loop_option = click.option("--loop", metavar="LOOP", help="By default, the current folder's.")


def send(loop: str | None, type_: str, **fields: object) -> Json:
    client = Client()
    event = {"type": type_, "loop": client.loop_name(loop), "actor": "person", "source": "cli", **fields}
    return dict(client.emit([event])[0])


def _existing(loop: str | None) -> str | None:
    """A mistyped name would otherwise get a loop of its own, and an OK, while the real one stays stopped."""
    return Client().get("/v1/loops", **about(loop))["loops"][0]["loop"] if loop else None


def show(outcome: Json, as_json: bool = False) -> None:
    """A rejected event is an error; the verdict is not, since the command did what was asked."""
    if as_json:
        print_json(outcome)
    if outcome["status"] == "rejected":
        raise BadInput(outcome["reason"])
    if not as_json:
        line = printable(f"{short(outcome['loop'])}  {outcome['reason']}")
        click.echo(f"{coloured(outcome['verdict'].upper())}  {line}")


@click.command(epilog=example('loopwarden reset --reason "Round the total, not each line"'))
@loop_argument
@click.option("--reason", default="", help="What will be done differently. It must be new.")
@click.option("--how", type=click.Choice(["replan", "rollback", "help"]), default="replan", show_default=True)
@json_option
def reset(loop: str | None, reason: str, how: str, as_json: bool) -> None:
    """Recover from a stop, with a new approach."""
    show(send(_existing(loop), "reset", reason=reason, how=how), as_json)


@click.command(epilog=example('loopwarden resume acme/shop#7 --reason "The fixture was wrong"'))
@loop_argument
@click.option("--reason", default="", help="Why the work may go on.")
@json_option
def resume(loop: str | None, reason: str, as_json: bool) -> None:
    """Lift an escalation. Only a person may."""
    show(send(_existing(loop), "resume", reason=reason), as_json)


@click.command("open", epilog=example('loopwarden open --goal "The tests pass" --check "pytest -q" --max 3'))
@loop_argument
@click.option("--goal", required=True, help="What done looks like.")
@click.option("--check", required=True, metavar="CMD", help="The command that tells.")
@click.option("--kind", type=click.Choice(get_args(ContractKind)), default="fix", show_default=True)
@click.option("--max", "max_", type=click.IntRange(1), help="Iterations; the default depends on the kind.")
@click.option("--minutes", type=click.FloatRange(0), help="A budget of time.")
@click.option("--tokens", type=click.IntRange(0), help="A budget of tokens.")
@click.option("--cost", type=click.FloatRange(0), help="A budget of money.")
@click.option("--allow", type=click.Choice(get_args(Gate)), multiple=True, help="Approve a gate in advance.")
@json_option
def open_(
    loop: str | None,
    goal: str,
    check: str,
    kind: str,
    max_: int | None,
    allow: tuple[str, ...],
    as_json: bool,
    **budget: float | None,
) -> None:
    """Declare a loop's contract, which makes its rules strict."""
    limited = {name: amount for name, amount in budget.items() if amount is not None} or None
    show(
        send(loop, "open", goal=goal, check=check, kind=kind, max=max_, budget=limited, allow=allow), as_json
    )


@click.command(epilog=example('loopwarden extend --max 8 --reason "Each round fixes one more"'))
@loop_argument
@click.option("--max", "max_", type=click.IntRange(1), required=True, help="The new maximum.")
@click.option("--reason", default="", help="Why; it goes on record.")
@json_option
def extend(loop: str | None, max_: int, reason: str, as_json: bool) -> None:
    """Raise a loop's maximum of iterations. Only a person may."""
    show(send(_existing(loop), "extend", max=max_, reason=reason), as_json)


@click.command(
    epilog=example(
        'loopwarden attempt --approach "Round each line" --result fail --learning "Lines are exact"'
    )
)
@loop_argument
@click.option("--approach", required=True, help="What was tried.")
@click.option("--hypothesis", default="", help="Why it should have worked.")
@click.option("--result", type=click.Choice(["pass", "fail", "partial"]), required=True)
@click.option("--learning", default="", help="What it showed.")
@json_option
def attempt(loop: str | None, as_json: bool, **entry: str) -> None:
    """Add an entry to a loop's attempt log."""
    show(send(loop, "attempt", **entry), as_json)


@click.group(
    epilog=example('loopwarden known add tests/test_pay.py::test_legacy --reason "Needs the old service"')
)
def known() -> None:
    """Set the failing tests that are nobody's task here."""


@known.command("add", epilog=example('loopwarden known add --reason "Red before the work began"'))
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--reason", default="", help="Why they are nobody's task.")
@loop_option
@json_option
def add_known(ids: tuple[str, ...], reason: str, loop: str | None, as_json: bool) -> None:
    """Have every rule leave these out; with no ID, all that fail now."""
    standing = _standing(loop)
    if not (added := ids or standing["failing"]):
        raise BadInput(f"nothing fails in {standing['short']}; name the ids to add")
    failures = list(dict.fromkeys([*standing["known"], *added]))
    show(send(standing["loop"], "known", failures=failures, reason=reason or "added by a person"), as_json)


@known.command("remove", epilog=example("loopwarden known remove tests/test_pay.py::test_legacy"))
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--reason", default="", help="Why they count again.")
@loop_option
@json_option
def remove_known(ids: tuple[str, ...], reason: str, loop: str | None, as_json: bool) -> None:
    """Have these count again."""
    standing = _standing(loop)
    if strangers := [each for each in ids if each not in standing["known"]]:
        raise BadInput(f"not known in {standing['short']}: {', '.join(strangers)}")
    failures = [each for each in standing["known"] if each not in ids]
    show(send(standing["loop"], "known", failures=failures, reason=reason or "removed by a person"), as_json)


@known.command("list", epilog=example("loopwarden known list"))
@loop_option
@json_option
def list_known(loop: str | None, as_json: bool) -> None:
    """List the known failures."""
    standing = _standing(loop)
    print_answer(
        as_json,
        {"loop": standing["loop"], "known": standing["known"]},
        "\n".join(standing["known"]) or f"{standing['short']} has no known failures.",
    )


def _standing(loop: str | None) -> Json:
    standing: Json = Client().get("/v1/check", **about(loop))
    return standing


@click.command(
    epilog=example(
        'loopwarden wrong --reason "It is one long rename"', "loopwarden wrong --export alarm.jsonl"
    )
)
@loop_argument
@click.option("--reason", default="", help="Why the alarm was false.")
@click.option(
    "--export",
    "file",
    metavar="[FILE]",
    is_flag=False,
    flag_value="-",
    help="Also write the events that led to it, for `replay`; with no FILE, to standard output.",
)
@json_option
def wrong(loop: str | None, reason: str, file: str | None, as_json: bool) -> None:
    """Lift a false alarm, and keep its rule quiet for the episode. Only a person may."""
    if file == "-" and as_json:
        raise UsageError("--json and --export would both write to standard output; give --export a FILE")
    standing = Client().get("/v1/loops", **about(loop))["loops"][0]
    if file is not None:
        _export(standing["loop"], file)
    if not standing["rule"]:
        if file is not None:
            return  # the alarm was lifted earlier
        raise BadInput(
            f"{standing['short']} has no warning, stop or escalation; `loopwarden status` lists all loops"
        )
    outcome = send(standing["loop"], "wrong", reason=reason)
    if outcome["status"] != "counted":
        raise BadInput(outcome["reason"])
    if file != "-":
        show(outcome, as_json)
    else:
        click.echo(printable(outcome["reason"]), err=True)


def _export(loop: str, file: str) -> None:
    lines = Client().get("/v1/alarm", loop=loop)["lines"]
    text = "".join(f"{json.dumps(line)}\n" for line in lines)
    if file == "-":
        sys.stdout.write(text)
    else:
        try:
            Path(file).write_text(text)
        except OSError as error:
            raise BadInput(f"cannot write {file}: {error.strerror}; the alarm was not lifted") from None
    note = "The export has excerpts of code and output, with secrets masked. Read it before you share it."
    if not lines[0]["reproduces"]:
        note += (
            " Its replay gives another verdict: the limits have changed since, or its first events are gone."
        )
    click.echo(note, err=True)
