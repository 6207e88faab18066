"""The commands, and the options that they share. ``main.COMMANDS`` says which module defines each."""

import click

from loopwarden.client import LoopRef, loop_or_folder
from loopwarden.errors import UsageError


def _read_loop(_context: click.Context, _parameter: click.Parameter, text: str | None) -> LoopRef:
    return loop_or_folder(text) if text else None


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON for a program to read.")
mine_option = click.option("--mine", is_flag=True, help="Only your own loops; the `owner` setting names you.")
loop_argument = click.argument("loop", required=False, callback=_read_loop)
loop_option = click.option(
    "--loop", metavar="LOOP", callback=_read_loop, help="By default, the current folder's."
)


def example(*lines: str) -> str:
    """The ``epilog`` of a command's help."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def seconds_in(duration: str, flag: str) -> float:
    from loopwarden.settings.section import parse_duration

    try:
        return parse_duration(duration)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None
