"""``outcomes`` and ``notices``: what is retained, oldest first."""

import click

from loopwarden.cli.display import print_notice, print_outcome
from loopwarden.cli.options import example, json_option, loop_argument
from loopwarden.client import Client, only

follow_option = click.option("--follow", "-f", is_flag=True, help="Go on as new ones come.")


@click.command(epilog=example("loopwarden outcomes shop@fix-cart --follow"))
@loop_argument
@follow_option
@json_option
def outcomes(loop: str | None, follow: bool, as_json: bool) -> None:
    """List what became of each event, of all loops or of one."""
    for outcome in Client().lines("/v1/outcomes", **only(loop), follow=follow, format="jsonl"):
        print_outcome(outcome, as_json)


@click.command(epilog=example("loopwarden notices --follow"))
@loop_argument
@follow_option
@json_option
def notices(loop: str | None, follow: bool, as_json: bool) -> None:
    """List the notices that were published, of all loops or of one."""
    for notice in Client().lines("/v1/notices", **only(loop), follow=follow, format="jsonl"):
        print_notice(notice, as_json)
