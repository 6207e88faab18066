"""Options, output and exit codes that commands share."""

import json

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON for a program to read.")
loop_argument = click.argument("loop", required=False)

VERDICT_EXIT_CODES = {"ok": 0, "done": 0, "warn": 1, "stop": 2, "escalate": 2}


def example(*lines: str) -> str:
    """The ``epilog`` of a command's help."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_answer(as_json: bool, value: object, text: str) -> None:
    """A command's answer: ``value`` for a program, or ``text`` for a person."""
    click.echo(json.dumps(value) if as_json else printable(text))


def printable(text: str) -> str:
    """Other people's text, with nothing in it that a terminal would act on."""
    return "".join(each if each.isprintable() or each in "\n\t" else repr(each)[1:-1] for each in text)
