"""How verdicts, outcomes and times look in a terminal."""

import os
from datetime import datetime

import click

from loopwarden.cli.options import print_json, printable
from loopwarden.client import Json
from loopwarden.model.names import short

COLOURS = {
    "ok": "green",
    "done": "green",
    "resolved": "green",
    "warn": "yellow",
    "health": "yellow",
    "stop": "red",
    "failure": "red",
    "rejected": "red",
    "broken": "red",
    "escalate": "magenta",
    "feedback": "cyan",
}


def coloured(word: str, width: int = 0) -> str:
    """A verdict, a kind or a status, in any case."""
    colour = None if os.environ.get("NO_COLOR") else COLOURS.get(word.lower())
    return (click.style(word, fg=colour, bold=True) if colour else word) + " " * (width - len(word))


def clock(time: str) -> str:
    """An RFC 3339 time, as the local clock shows it."""
    try:
        moment = datetime.fromisoformat(time).astimezone()
    except (OverflowError, ValueError):
        return time
    return moment.strftime(
        "%H:%M:%S" if moment.date() == datetime.now().astimezone().date() else "%F %H:%M:%S"
    )


def print_outcome(outcome: Json, as_json: bool) -> None:
    if as_json:
        return print_json(outcome)
    about = f"{short(outcome['loop'] or '-')}  {outcome['type'] or '-'}"
    reason = ("denied: " if outcome["deny"] else "") + outcome["reason"]
    words = f"{coloured(outcome['status'], 9)} {coloured(outcome['verdict'], 8)}"
    return click.echo(f"{clock(outcome['time'])}  {words} {printable(f'{about}  {reason}')}")


def print_notice(notice: Json, as_json: bool = False) -> None:
    import msgspec

    from loopwarden.model.notices import Notice, as_text

    if as_json:
        return print_json(notice)
    kind, _, rest = printable(as_text(msgspec.convert(notice, Notice))).partition(" ")
    return click.echo(f"{clock(notice['time'])}  {coloured(kind)} {rest}\n")
