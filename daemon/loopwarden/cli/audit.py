"""``audit``: what loopwarden would have said in past sessions."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path

import click

from loopwarden.cli import example, json_option, seconds_in
from loopwarden.cli.display import print_text

_REDRAW_SECONDS = 0.2


@click.command(
    epilog=example(
        "loopwarden audit --since 30d", "loopwarden audit --events session.jsonl | loopwarden replay -"
    )
)
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path, readable=False))
@click.option("--since", metavar="DURATION", help="Report only this much of the past, such as 12h or 30d.")
@click.option("--all", "in_full", is_flag=True, help="List everything, not only what fits a page.")
@click.option("--events", "as_events", is_flag=True, help="Print the sessions' events, for `replay`.")
@json_option
def audit(paths: tuple[Path, ...], since: str | None, in_full: bool, as_events: bool, as_json: bool) -> None:
    """Show what loopwarden would have said in your past sessions.

    It reads the sessions that Claude Code, Codex, Gemini CLI and opencode keep on this machine, or those
    in each PATH, which is a transcript or a folder. It needs no daemon, and writes and sends nothing.
    """
    import msgspec

    from loopwarden.agents.audit import Audit
    from loopwarden.agents.transcripts import default_paths, find_sessions
    from loopwarden.agents.transcripts.reader import ReadProgress
    from loopwarden.cli.audit_page import Page, describe_unread
    from loopwarden.evidence.secrets import masked
    from loopwarden.settings import load_settings

    reading, start = ReadProgress(), _start_of(since)
    auditor, page = Audit(load_settings(), start, reading), Page(in_full)
    places = list(paths) or default_paths()
    # A bar would garble lines that scroll by on the same terminal.
    with _progress(sys.stderr.isatty() and not ((as_json or as_events) and sys.stdout.isatty())) as begin:
        sessions = find_sessions(places, start, reading, named=bool(paths))
        reading.advance = begin(len(sessions), sum(each.total_size for each in sessions))
        if as_events:
            for event in auditor.events(sessions):
                click.echo(msgspec.json.encode(masked(event)))
        else:
            with closing(auditor.findings(sessions)) as findings:
                for finding in findings:
                    if as_json:
                        click.echo(msgspec.json.encode(finding))
                    else:
                        page.add(finding)
    for unread in auditor.unreadable():
        print_text(f"loopwarden: {unread.file}: {describe_unread(unread)}", err=True)
    if not (as_json or as_events):
        page.print(places, since)


def _start_of(since: str | None) -> datetime:
    start = 0.0 if since is None else time.time() - seconds_in(since, "--since")
    return datetime.fromtimestamp(max(0.0, start), UTC)


@contextmanager
def _progress(is_shown: bool) -> Iterator[Callable[[int, int], Callable[[int], None]]]:
    """Yield ``begin(sessions, bytes)``, which returns the function that advances the progress bar."""
    from rich import progress
    from rich.console import Console

    from loopwarden.evidence.text import plural

    bar = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        auto_refresh=False,  # That would take a thread, and the workers are forked.
    )
    task = bar.add_task("Finding sessions", total=None)

    drawn = 0.0

    def advance(read: int) -> None:
        nonlocal drawn
        bar.advance(task, read)
        if is_shown and time.monotonic() - drawn > _REDRAW_SECONDS:
            drawn = time.monotonic()
            bar.refresh()

    def begin(sessions: int, size: int) -> Callable[[int], None]:
        bar.update(task, description=f"Reading {plural(sessions, 'session')}", total=size, refresh=is_shown)
        return advance

    with bar if is_shown else nullcontext():
        yield begin
