"""The way into the dashboard."""

import click

from loopwarden.cli.display import clock
from loopwarden.cli.options import example, json_option, print_json
from loopwarden.client import Client


@click.command(epilog=example("loopwarden dashboard"))
@json_option
def dashboard(as_json: bool) -> None:
    """Print a link that signs in to the dashboard.

    Without `http.listen`, the daemon opens a port on 127.0.0.1 for it, until it stops.
    """
    link = Client().post("/v1/dashboard/link")
    if as_json:
        print_json(link)
    else:
        click.echo(link["url"])
        click.echo(f"The link signs in whoever opens it until {clock(link['expires'])}.", err=True)
