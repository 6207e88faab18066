"""``sinks``: where notices go, and what could not be delivered."""

import click

from loopwarden.cli.display import clock
from loopwarden.cli.options import example, json_option, print_answer, print_json, printable
from loopwarden.client import Client, Json
from loopwarden.errors import Unreachable
from loopwarden.model.names import short

_PATIENCE_SECONDS = 3600

sink_argument = click.argument("sink", required=False)
id_option = click.option("--id", "ids", multiple=True, help="Only this notice; can be repeated.")


@click.group(epilog=example("loopwarden sinks list", "loopwarden sinks test team"))
def sinks() -> None:
    """See and test where notices go, and send again what failed."""


@sinks.command("list", epilog=example("loopwarden sinks list"))
@json_option
def list_(as_json: bool) -> None:
    """Show each sink, and how it is doing."""
    answer = Client().get("/v1/sinks")
    if as_json:
        print_json(answer)
        return
    for sink in answer["sinks"]:
        counts = f"{sink['delivered']} delivered, {sink['waiting']} waiting, {sink['kept']} set aside"
        trouble = f"; failing: {printable(sink['error'])}" if sink["error"] else ""
        click.echo(f"{sink['name']} ({sink['kind']}): {counts}{trouble}")
    if not answer["sinks"]:
        click.echo("No sink is set up; add a [sinks.NAME] table to the settings.")


@sinks.command(epilog=example("loopwarden sinks test team"))
@sink_argument
@json_option
def test(sink: str | None, as_json: bool) -> None:
    """Send a test notice to SINK, or to every sink."""
    _show_attempts(Client(timeout=_PATIENCE_SECONDS).post("/v1/sinks/test", {"sink": sink}), as_json)


@sinks.command(epilog=example("loopwarden sinks failed"))
@sink_argument
@json_option
def failed(sink: str | None, as_json: bool) -> None:
    """List what could not be delivered, and was set aside."""
    answer = Client().get("/v1/sinks/failed", sink=sink)
    if as_json:
        print_json(answer)
        return
    for kept in answer["failed"]:
        message = kept["notice"] or kept["outcome"]
        about = f"{message.get('kind', 'outcome')} {short(message['loop'] or '-')}"
        line = f"{clock(kept['published'])}  {kept['sink']}  {kept['id']}  {about}: {kept['cause']}"
        click.echo(printable(line))
    if not answer["failed"]:
        click.echo("Nothing is set aside. `loopwarden sinks list` shows what is still being tried.")


@sinks.command(epilog=example("loopwarden sinks retry team"))
@sink_argument
@id_option
@json_option
def retry(sink: str | None, ids: tuple[str, ...], as_json: bool) -> None:
    """Send again what was set aside. What fails again stays."""
    choice = {"sink": sink, "ids": ids}
    _show_attempts(Client(timeout=_PATIENCE_SECONDS).post("/v1/sinks/retry", choice), as_json)


@sinks.command(epilog=example("loopwarden sinks discard team"))
@click.argument("sink")
@id_option
@json_option
def discard(sink: str, ids: tuple[str, ...], as_json: bool) -> None:
    """Forget what was set aside for SINK."""
    answer = Client(timeout=_PATIENCE_SECONDS).post("/v1/sinks/discard", {"sink": sink, "ids": ids})
    print_answer(as_json, answer, f"Discarded {answer['discarded']}.")


def _show_attempts(answer: Json, as_json: bool) -> None:
    attempts = answer["attempts"]
    lines = [f"{each['sink']}  {each['id']}  {each['error'] or 'delivered'}" for each in attempts]
    print_answer(as_json, answer, "\n".join(lines) or "There is nothing to send.")
    if undelivered := sum(not each["delivered"] for each in attempts):
        raise Unreachable(f"{undelivered} of {len(attempts)} could not be delivered")
