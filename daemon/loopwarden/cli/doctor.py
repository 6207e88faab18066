"""``doctor``: proves each link, and says how to mend a broken one."""

import sys
from dataclasses import asdict

import click

from loopwarden.cli.display import coloured
from loopwarden.cli.options import example, json_option, print_json, printable
from loopwarden.errors import BadSettings, Unreachable


@click.command(epilog=example("loopwarden doctor", "loopwarden doctor --peer ci-host:8377"))
@click.option("--send-test", is_flag=True, help="Also send a test notice to every sink.")
@click.option(
    "--peer",
    metavar="ADDRESS|FILE",
    help="A daemon that should share this one's store; by default that of the system's settings file.",
)
@json_option
def doctor(send_test: bool, peer: str | None, as_json: bool) -> None:
    """Prove each link: daemon, store, watches, sinks and each client's hooks.

    It exits 69 if a link is broken, and 78 if the settings are.
    """
    from loopwarden.onboarding.doctor import examine

    links = []
    for link in examine(peer, send_test):
        links.append(link)
        if not as_json:
            click.echo(f"{coloured(link.state, 7)} {printable(f'{link.name:12} {link.detail}')}")
        if not as_json and link.mend:
            click.echo(f"{'':20} {printable(link.mend)}")
    broken = [link.name for link in links if link.state == "broken"]
    if as_json:
        print_json({"ok": not broken, "links": [asdict(link) for link in links]})
    if broken:
        sys.exit(BadSettings.exit_code if broken == ["settings"] else Unreachable.exit_code)
