"""``emit`` and ``replay``: a file of events in, one outcome for each out."""

import io
import json
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopwarden.cli import example, json_option
from loopwarden.cli.display import print_notice, print_outcome, print_text
from loopwarden.client import Client
from loopwarden.errors import BadInput, explaining_os_errors
from loopwarden.model.parsing import MAX_EVENT_BYTES, events_in, opens_document, parse_event
from loopwarden.text import decode_lines

if TYPE_CHECKING:
    from loopwarden.rules.decide import Decision

_CHUNK_BYTES = 1 << 20
_EVENTS_AT_ONCE = 500
_LONGEST_DOCUMENT = 4 * MAX_EVENT_BYTES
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
    client = Client()
    with _opened(file) as events:
        for lines in batches(events):
            for outcome in client.emit_lines(lines):
                print_outcome(outcome, as_json)


@click.command(epilog=example("LOOP_HARD_THRESHOLD=12 loopwarden replay events.jsonl"))
@click.argument("file")
@click.option(
    "--rules",
    type=click.Path(exists=True, path_type=Path),
    metavar="FILE",
    help="Apply this .loopwarden.toml to every loop.",
)
@json_option
def replay(file: str, rules: Path | None, as_json: bool) -> None:
    """Judge a file of events with no daemon, to try settings.

    FILE holds what `emit` takes, or what `wrong --export` wrote; - is standard input.
    """
    import msgspec

    with _opened(file) as events, _progress(events) as watched:
        for decision in _decisions(batches(watched), rules):
            if as_json:
                click.echo(msgspec.json.Encoder().encode_lines(decision.outcomes), nl=False)
                continue
            notices = {notice.id: notice for notice in decision.notices}
            for outcome in decision.outcomes:
                print_outcome(msgspec.to_builtins(outcome), as_json)
                if outcome.notice in notices:
                    print_notice(msgspec.to_builtins(notices[outcome.notice]))


def _decisions(batches: Iterator[list[bytes]], rules_file: Path | None) -> "Iterator[Decision]":
    from loopwarden.engine.replay import Replay
    from loopwarden.reports.exports import header_in, play_export, read_export
    from loopwarden.settings import load_settings
    from loopwarden.workspace.repository_rules import RepositoryRules, read_rules

    def warn(_: Path, fault: str | None) -> None:
        if fault:
            print_text(fault, err=True)

    settings, rules = load_settings(), read_rules(rules_file) if rules_file else None
    if not (first := next(batches, None)):
        return
    if header := header_in(first[0]):
        rest = chain(first[1:], chain.from_iterable(batches))
        yield from play_export(header, read_export(header, rest), settings, rules)
        return
    engine = Replay(
        settings, rules.for_all(settings.rules) if rules else RepositoryRules(settings, warn).for_loops
    )
    for lines in chain([first], batches):
        yield from engine.play([parse_event(line) for line in lines])


@contextmanager
def _opened(file: str) -> Iterator[io.BufferedReader]:
    with explaining_os_errors(f"cannot read {file}"):
        events = os.fdopen(0, "rb", closefd=False) if file == "-" else Path(file).open("rb")  # noqa: SIM115
    with events:
        yield events


@contextmanager
def _progress(events: io.BufferedReader) -> Iterator[io.BufferedIOBase]:
    """Show a progress bar for a long file, unless the outcomes are scrolling by."""
    about = os.fstat(events.fileno())
    is_long = stat.S_ISREG(about.st_mode) and about.st_size > _LONG_FILE_BYTES
    if not (is_long and sys.stderr.isatty() and not sys.stdout.isatty()):
        yield events
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield io.BufferedReader(bar.wrap_file(events, about.st_size, description="Replaying"))  # type: ignore[type-var]


def batches(file: io.BufferedIOBase) -> Iterator[list[bytes]]:
    """Yield batches of events, each event as one line. JSON Lines are passed on as soon as they arrive."""
    groups = decode_lines(iter(lambda: file.read1(_CHUNK_BYTES), b""), _LONGEST_DOCUMENT)
    first = next((lines for lines in groups if any(map(str.strip, lines))), [""])
    groups = chain([first], groups)
    if opens_document(next(filter(str.strip, first), "")):
        groups = iter([_events_of_document(groups)])
    for lines in groups:
        # An event past the limit is rejected for its size, so the rest of it need not be sent.
        events = [event[: MAX_EVENT_BYTES + 1] for line in lines if (event := line.encode().strip())]
        yield from _in_batches(events)


def _events_of_document(groups: Iterable[list[str]]) -> list[str]:
    document = bytearray()
    for lines in groups:
        document += "\n".join([*lines, ""]).encode()
        if len(document) > _LONGEST_DOCUMENT:
            limit = _LONGEST_DOCUMENT // 2**20
            raise BadInput(f"this JSON document is larger than {limit} MB; write one event on each line")
    events = [event.decode() for event in events_in(bytes(document))]
    if len(events) == 1 and (events[0].startswith("[") or "\n" in events[0]):
        try:
            json.loads(events[0])
        except (ValueError, RecursionError) as error:
            raise BadInput(f"the file is not valid JSON, so no event was read: {error}") from None
    return [event.replace("\n", " ") for event in events]


def _in_batches(events: list[bytes]) -> Iterator[list[bytes]]:
    """Split events into batches that each fit in one request."""
    batch: list[bytes] = []
    size = 0
    for event in events:
        if batch and (len(batch) == _EVENTS_AT_ONCE or size + len(event) > MAX_EVENT_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(event)
        size += len(event)
    if batch:
        yield batch
