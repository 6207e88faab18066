"""``emit`` and ``replay``: a file of events in, one outcome for each out."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from loopwarden.cli.display import print_notice, print_outcome
from loopwarden.cli.options import example, json_option
from loopwarden.client import Client
from loopwarden.errors import BadInput

_LONG_FILE_BYTES = 2 * 2**20


@click.command(
    epilog=example("""echo '{"type": "edit", "loop": "shop", "path": "cart.py"}' | loopwarden emit""")
)
@click.argument("file", default="-")
@json_option
def emit(file: str, as_json: bool) -> None:
    """Send events to the daemon, and print the outcome of each.

    FILE holds JSON Lines, one event or an array of events. It is standard input if it is - or left out.
    """
    from loopwarden.cli.lines import batches

    client = Client()
    with _opened(file) as events:
        for lines in batches(events):
            for outcome in client.post("/v1/events", b"\n".join(lines), format="jsonl")["outcomes"]:
                print_outcome(outcome, as_json)


@click.command(epilog=example("LOOP_HARD_THRESHOLD=12 loopwarden replay events.jsonl"))
@click.argument("file")
@json_option
def replay(file: str, as_json: bool) -> None:
    """Judge a file of events with no daemon and no side effect, to try settings.

    FILE holds what `emit` takes; - is standard input.
    """
    import msgspec

    from loopwarden.cli.lines import batches
    from loopwarden.engine.replay import Replay
    from loopwarden.model.parsing import parse_event
    from loopwarden.settings import load_settings

    engine = Replay(load_settings())
    with _opened(file) as events, _progress(events) as watched:
        for lines in batches(watched):
            for decision in engine.play([parse_event(line) for line in lines]):
                if as_json:
                    click.echo(msgspec.json.Encoder().encode_lines(decision.outcomes), nl=False)
                    continue
                notices = {notice.id: notice for notice in decision.notices}
                for outcome in decision.outcomes:
                    print_outcome(msgspec.to_builtins(outcome), as_json)
                    if outcome.notice in notices:
                        print_notice(msgspec.to_builtins(notices[outcome.notice]))


@contextmanager
def _opened(file: str) -> Iterator[io.BufferedReader]:
    try:
        events = os.fdopen(0, "rb", closefd=False) if file == "-" else Path(file).open("rb")  # noqa: SIM115
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from None
    with events:
        yield events


@contextmanager
def _progress(events: io.BufferedReader) -> Iterator[io.BufferedIOBase]:
    """A bar for a long file, unless the outcomes themselves are scrolling by."""
    about = os.fstat(events.fileno())
    is_long = stat.S_ISREG(about.st_mode) and about.st_size > _LONG_FILE_BYTES
    if not (is_long and sys.stderr.isatty() and not sys.stdout.isatty()):
        yield events
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield io.BufferedReader(bar.wrap_file(events, about.st_size, description="Replaying"))  # type: ignore[type-var]
