"""``digest``: the morning summary."""

import click

from loopwarden.cli.options import example, json_option, print_answer
from loopwarden.client import Client


@click.command(epilog=example("loopwarden digest --since 12h"))
@click.option("--since", default="12h", show_default=True, metavar="DURATION", help="Such as 90m, 12h or 7d.")
@json_option
def digest(since: str, as_json: bool) -> None:
    """Sum up what needs you, and what happened while you were away.

    Escalations and the inbox are listed however old they are.
    """
    found = Client().get("/v1/digest", since=since)
    print_answer(as_json, found["digest"], found["text"])
