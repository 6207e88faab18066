"""How the commands print: JSON for a program, or safe and coloured text for a terminal."""

import json
import os
from collections.abc import Iterable
from datetime import datetime

import click

from loopwarden.model.names import short
from loopwarden.responses import NoticeJson, OutcomeJson

VERDICT_EXIT_CODES = {"ok": 0, "done": 0, "warn": 1, "stop": 2, "escalate": 2}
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


def printable(text: str) -> str:
    """Escape control characters, so that other people's text cannot act on the terminal."""
    return "".join(each if each.isprintable() or each in "\n\t" else repr(each)[1:-1] for each in text)


def print_text(text: str | Iterable[str], err: bool = False) -> None:
    """Print a text, or each of its lines."""
    click.echo(printable(text if isinstance(text, str) else "\n".join(text)), err=err)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_answer(as_json: bool, value: object, text: str | Iterable[str]) -> None:
    """Print ``value`` for a program, or ``text`` for a person."""
    return print_json(value) if as_json else print_text(text)


def print_verdict(verdict: str, text: str, err: bool = False) -> None:
    click.echo(f"{coloured(verdict.upper())}  {printable(text)}", err=err)


def coloured(word: str, width: int = 0) -> str:
    """Colour a verdict, kind or status, and pad it to ``width``."""
    colour = None if os.environ.get("NO_COLOR") else COLOURS.get(word.lower())
    return (click.style(word, fg=colour, bold=True) if colour else word) + " " * (width - len(word))


def clock(time: str) -> str:
    """Show an RFC 3339 time in local time, with its date unless that is today."""
    try:
        moment = datetime.fromisoformat(time).astimezone()
    except (OverflowError, ValueError):
        return time
    return moment.strftime(
        "%H:%M:%S" if moment.date() == datetime.now().astimezone().date() else "%F %H:%M:%S"
    )


def reason_of(outcome: OutcomeJson) -> str:
    return ("denied: " if outcome["deny"] else "") + outcome["reason"]


def print_outcome(outcome: OutcomeJson, as_json: bool) -> None:
    if as_json:
        return print_json(outcome)
    about = f"{short(outcome['loop'] or '-')}  {outcome['type'] or '-'}"
    words = f"{coloured(outcome['status'], 9)} {coloured(outcome['verdict'], 8)}"
    return click.echo(f"{clock(outcome['time'])}  {words} {printable(f'{about}  {reason_of(outcome)}')}")


def print_notice(notice: NoticeJson, as_json: bool = False) -> None:
    import msgspec

    from loopwarden.model.notices import Notice, as_text

    if as_json:
        return print_json(notice)
    kind, _, rest = printable(as_text(msgspec.convert(notice, Notice))).partition(" ")
    return click.echo(f"{clock(notice['time'])}  {coloured(kind)} {rest}\n")
