"""Pausing and stopping the daemon."""

import time

import click

from loopwarden import locations, system_daemon
from loopwarden.autostart import UNIT, has_a_daemon
from loopwarden.cli.display import clock
from loopwarden.cli.options import example, json_option, print_answer
from loopwarden.client import Client
from loopwarden.errors import Unreachable, UsageError

_PATIENCE_SECONDS = 60


@click.command(epilog=example("loopwarden pause --for 2h"))
@click.option("--for", "length", metavar="DURATION", help="Such as 20m or 2h; by default until `unpause`.")
@json_option
def pause(length: str | None, as_json: bool) -> None:
    """Deny nothing for a while. Loops are still judged, and notices still go out."""
    answer = Client().post("/v1/pause", {"length": length})
    until = clock(answer["paused_until"]) if answer["paused_until"] else "`loopwarden unpause`"
    print_answer(as_json, answer, f"Paused: nothing is denied until {until}.")


@click.command(epilog=example("loopwarden unpause"))
@json_option
def unpause(as_json: bool) -> None:
    """End a pause."""
    answer = Client().post("/v1/unpause")
    print_answer(as_json, answer, "The pause is over.")


@click.command(epilog=example("loopwarden shutdown"))
@json_option
def shutdown(as_json: bool) -> None:
    """Stop the daemon cleanly, and wait until it has.

    Agents' hooks do not start it again; any other command that needs it does.
    """
    client = Client(autostart=False)
    was_running, asked = has_a_daemon(client.state_dir), False
    if not was_running and system_daemon.is_meant(client.state_dir):
        raise UsageError(f"loopwarden is a system service here; stop it with `sudo systemctl stop {UNIT}`")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while has_a_daemon(client.state_dir):
        if not asked and client.running():
            client.post("/v1/shutdown")
            asked = True
        if time.monotonic() > deadline:
            raise Unreachable(f"the daemon has not stopped after {_PATIENCE_SECONDS} s")
        time.sleep(0.02)
    if client.state_dir.is_dir():
        locations.shutdown_marker(client.state_dir).touch()
    text = "The daemon has stopped." if was_running else "No daemon was running."
    print_answer(as_json, {"stopped": was_running}, text)
