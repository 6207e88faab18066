"""``wrong``: a person says that an alarm was false."""

import json
import sys
from pathlib import Path

import click

from loopwarden.cli.options import example, json_option, loop_argument, printable
from loopwarden.cli.steering import send, show
from loopwarden.client import Client, about
from loopwarden.errors import BadInput, UsageError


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
