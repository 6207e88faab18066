"""``sinks``: where notices go, and what could not be delivered."""

import click

from loopwarden.cli import example, json_option
from loopwarden.cli.display import clock, print_answer
from loopwarden.client import Client
from loopwarden.errors import Unreachable
from loopwarden.model.names import short
from loopwarden.responses import DeliveryJson

_DELIVERY_SECONDS = 3600

sink_argument = click.argument("sink", required=False)
id_option = click.option("--id", "ids", multiple=True, help="Only this notice; can be repeated.")


@click.group(epilog=example("loopwarden sinks list", "loopwarden sinks test team"))
def sinks() -> None:
    """List and test sinks, and resend failed notices."""


@sinks.command("list", epilog=example("loopwarden sinks list"))
@json_option
def list_(as_json: bool) -> None:
    """Show each sink, and how it is doing."""
    found, lines = Client().sinks(), []
    for sink in found:
        counts = f"{sink['delivered']} delivered, {sink['waiting']} waiting, {sink['kept']} set aside"
        trouble = f"; failing: {sink['error']}" if sink["error"] else ""
        lines.append(f"{sink['name']} ({sink['kind']}): {counts}{trouble}")
    nothing = "No sink is set up; add a [sinks.NAME] table to the settings."
    print_answer(as_json, {"sinks": found}, lines or nothing)


@sinks.command(epilog=example("loopwarden sinks test team"))
@sink_argument
@json_option
def test(sink: str | None, as_json: bool) -> None:
    """Send a test notice to SINK, or to every sink."""
    _show_attempts(Client(timeout=_DELIVERY_SECONDS).test_sinks(sink), as_json)


@sinks.command(epilog=example("loopwarden sinks failed"))
@sink_argument
@json_option
def failed(sink: str | None, as_json: bool) -> None:
    """List the notices that were set aside because they could not be delivered."""
    letters, lines = Client().dead_letters(sink), []
    for each in letters:
        notice, message = each["notice"], each["notice"] or each["outcome"]
        about = f"{notice['kind'] if notice else 'outcome'} {short((message and message['loop']) or '-')}"
        lines.append(f"{clock(each['published'])}  {each['sink']}  {each['id']}  {about}: {each['cause']}")
    nothing = "Nothing is set aside. `loopwarden sinks list` shows what is still being tried."
    print_answer(as_json, {"failed": letters}, lines or nothing)


@sinks.command(epilog=example("loopwarden sinks retry team"))
@sink_argument
@id_option
@json_option
def retry(sink: str | None, ids: tuple[str, ...], as_json: bool) -> None:
    """Resend the notices that were set aside. Those that fail again are kept."""
    _show_attempts(Client(timeout=_DELIVERY_SECONDS).retry_dead_letters(sink, ids), as_json)


@sinks.command(epilog=example("loopwarden sinks discard team"))
@click.argument("sink")
@id_option
@json_option
def discard(sink: str, ids: tuple[str, ...], as_json: bool) -> None:
    """Delete the notices that were set aside for SINK."""
    count = Client(timeout=_DELIVERY_SECONDS).discard_dead_letters(sink, ids)
    print_answer(as_json, {"discarded": count}, f"Discarded {count}.")


def _show_attempts(attempts: list[DeliveryJson], as_json: bool) -> None:
    lines = [f"{each['sink']}  {each['id']}  {each['error'] or 'delivered'}" for each in attempts]
    print_answer(as_json, {"attempts": attempts}, lines or "There is nothing to send.")
    if undelivered := sum(not each["delivered"] for each in attempts):
        raise Unreachable(f"{undelivered} of {len(attempts)} could not be delivered")
