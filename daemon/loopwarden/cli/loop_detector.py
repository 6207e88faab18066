"""The ``loop-detector`` program, for those who know the shell script of that name."""

from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

import click

from loopwarden.cli import example
from loopwarden.cli.edits import check_loop, track_file
from loopwarden.cli.main import config_option, run


@click.command(
    "loop-detector",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=example("loop-detector --track shop/cart.py", "loop-detector", "loop-detector --reset"),
)
@click.option(
    "--track", "file", metavar="FILE", type=click.Path(path_type=Path), help="Count an edit of FILE."
)
@click.option("--reset", is_flag=True, help="Start every counter again.")
@config_option
def program(file: Path | None, reset: bool) -> None:
    """Check the current folder's loop: exits 0 to go on, 1 for a warning, 2 for a stop."""
    if file and reset:
        raise click.UsageError("Give --track or --reset, not both.")
    if file:
        track_file(file)
    if not reset:
        check_loop(None)
    from loopwarden.cli.steering import print_result, send

    # This reset is a person's, so it is a `resume`: it lifts anything, and uses up no recovery.
    print_result(send(None, "resume", reason=f"loop-detector --reset at {datetime.now(UTC):%F %T}"))


def main() -> NoReturn:
    run(program)
