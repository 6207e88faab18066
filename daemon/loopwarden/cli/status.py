"""``status``, ``receipt``, ``dashboard``, ``outcomes`` and ``notices``: how loops stand now."""

import time
from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from loopwarden.cli import example, json_option, loop_argument, mine_option
from loopwarden.cli.display import (
    COLOURS,
    clock,
    print_answer,
    print_json,
    print_notice,
    print_outcome,
    printable,
)
from loopwarden.client import Client, LoopRef
from loopwarden.evidence.quoting import spent
from loopwarden.model.names import short
from loopwarden.model.parts import title_of
from loopwarden.responses import DaemonJson, LoopJson
from loopwarden.text import unsigned_lines

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

_URGENCY = ("escalate", "stop", "warn", "ok", "done")
_REFRESH_SECONDS = 1.0
_MOST_LOOPS = 100
_MOST_FILES = 10
_MOST_FAILURES = 50
_MOST_DAYS = 7


@click.command(epilog=example("loopwarden status", "loopwarden status shop@fix-cart --json"))
@loop_argument
@click.option("--watch", "live", is_flag=True, help="Keep it up to date until Ctrl-C.")
@click.option("--all", "in_full", is_flag=True, help=f"List every loop, not only the first {_MOST_LOOPS}.")
@mine_option
@json_option
def status(loop: LoopRef, live: bool, mine: bool, as_json: bool, in_full: bool = False) -> None:
    """Show the loops, those that need a person first; or one in detail."""
    client = Client()

    def fetch() -> list[LoopJson]:
        loops = [client.loop(loop)] if loop else client.loops(mine=mine)
        loops.sort(key=lambda each: each["updated"], reverse=True)
        return sorted(loops, key=lambda each: _URGENCY.index(each["verdict"]))

    if as_json:
        shown = None
        while shown is None or live:
            answer = {"loops": fetch(), "faults": client.daemon().get("faults", [])}
            if answer != shown:
                print_json(shown := answer)
            time.sleep(_REFRESH_SECONDS if live else 0)
        return

    from rich.console import Console, Group
    from rich.live import Live

    def view() -> "RenderableType":
        loops = sorted(fetch(), key=lambda each: (_URGENCY.index(each["verdict"]), not each.get("red")))
        rows = len(loops) if in_full else _MOST_LOOPS
        table = _detail(loops[0]) if loop else _table(loops, mine, rows)
        notes = [*_left_out(loops[rows:], mine), *_false_alarms(loops), *_daemon_warnings(client.daemon())]
        return Group(table, *notes)

    console = Console()
    if not live:
        if not console.is_terminal:
            console.width = 1000
        with console.capture() as drawn:
            console.print(view())
        click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))
        return
    with Live(view(), console=console, auto_refresh=False) as screen:
        while True:
            time.sleep(_REFRESH_SECONDS)
            screen.update(view(), refresh=True)


@click.command(epilog=example("loopwarden receipt", "loopwarden receipt shop@fix-cart --json"))
@loop_argument
@json_option
def receipt(loop: LoopRef, as_json: bool) -> None:
    """Say how the checks really stand: red, out of date, or passing by changed tests.

    Without LOOP, it is this folder's. A receipt is no verdict, so the exit code is 0 whatever it says.
    """
    found = Client().receipt(loop)
    nothing = "nothing to report" if found["seen"] else "no work has been seen here"
    print_answer(as_json, found, found["receipt"] or f"{short(found['loop'])}: {nothing}.")


def _text(words: object, style: str = "") -> "Text":
    from rich.text import Text

    return Text(printable(str(words)), style)


def _verdict(loop: LoopJson) -> "Text":
    if loop["verdict"] in ("ok", "warn") and _ended_run(loop):  # Either word would suggest that work goes on.
        return _text("ended", "bold")
    return _text(loop["verdict"], f"bold {COLOURS[loop['verdict']]}")


def _table(loops: list[LoopJson], mine: bool, rows: int) -> "RenderableType":
    from rich.table import Column, Table

    if not loops and mine:
        return _text("No loop is yours. If your forge login is not your user name, set `owner` to it.")
    if not loops:
        return _text(
            "No loops yet. One appears with the first edit that a hook or a watch sees.\n"
            "`loopwarden init` sets those up, and `loopwarden demo` shows an example."
        )
    shows_spend = any(map(_spent, loops[:rows]))
    shows_owners = len({loop.get("owner") for loop in loops} - {None}) > 1
    table = Table(
        Column("LOOP", overflow="fold"),
        *[Column("OWNER", overflow="fold")] * shows_owners,
        Column("VERDICT", no_wrap=True),
        Column("ITER", justify="right", no_wrap=True),
        Column("EDITS", justify="right", no_wrap=True),
        *[Column("SPENT", overflow="fold")] * shows_spend,
        Column("LAST", justify="right", no_wrap=True),
        Column("WHY", overflow="fold"),
        box=None,
        pad_edge=False,
    )
    names = Counter(loop["short"] for loop in loops)
    for loop in loops[:rows]:
        finding = f"{loop['rule']}: {loop['summary']}" if loop["rule"] else ""
        unnamed = "a check fails" if loop.get("red") else ""
        failing = f"{count} failing" if (count := _count_failing(loop)) else unnamed
        why = "\n".join(filter(None, [finding or _ended_run(loop), _receipt(loop)])) or failing
        name = loop["short"] if names[loop["short"]] == 1 else loop["loop"]
        most_edits = max(_edits(loop).values(), default=0)
        owner = [_text(loop.get("owner") or "-")] * shows_owners
        counts = [_iterations(loop), str(most_edits), *[_spent(loop) or "-"] * shows_spend]
        table.add_row(_text(name), *owner, _verdict(loop), *counts, _age(loop["updated"]), _text(why))
    return table


def _detail(loop: LoopJson) -> "RenderableType":
    from rich.table import Column, Table

    edits = _edits(loop).most_common(_MOST_FILES)
    failing = loop["failing"][:_MOST_FAILURES]
    if more := _count_failing(loop) - len(failing):
        failing.append(f"and {more} more" if failing else f"{more}, none of them named")
    days = [f"{day}  {spent(**spend)}" for day, spend in loop.get("spend_by_day", {}).items()][-_MOST_DAYS:]
    rows = {
        "Rule": loop["rule"],
        "Why": loop["summary"],
        "Run": _ended_run(loop),
        "Receipt": _receipt(loop),
        "Kind": loop["kind"],
        "Owner": loop.get("owner"),
        "Goal": (loop["contract"] or {}).get("goal"),
        "Iterations": _iterations(loop),
        "Spent": "\n".join(filter(None, [_spent(loop), *days])),
        "Edits": "\n".join(f"{count:3}  {path}" for path, count in edits),
        "Failing": "\n".join(failing),
        "Known": "\n".join(loop["known"]),
        "Last event": f"{_age(loop['updated'])} ago",
        "Address": loop["url"],
        "Report": loop["report"],
        "Next": loop["next"],
    }
    table = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    table.add_row("Loop", _text(loop["loop"]))
    table.add_row("Verdict", _verdict(loop))
    for title, value in rows.items():
        if value:
            table.add_row(title, _text(value))
    return table


def _left_out(loops: list[LoopJson], mine: bool) -> list["Text"]:
    counts = Counter(loop["verdict"] for loop in loops)
    listed = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    command = f"loopwarden status --all{' --mine' * mine}"
    return [_text(f"And {len(loops):,} more ({listed}). `{command}` lists them all.")] if loops else []


def _false_alarms(loops: list[LoopJson]) -> list["Text"]:
    counts = Counter[str]()
    for loop in loops:
        counts.update(loop.get("wrong", {}))  # A daemon of an older release sends fewer keys.
    listed = ", ".join(f"{rule} {count}" for rule, count in counts.most_common())
    return [_text(f"Called wrong: {listed}", "dim")] if counts else []


def _daemon_warnings(daemon: DaemonJson) -> list["Text"]:
    warnings = [
        f"{title_of(name)}: {health['detail']}"
        for name, health in daemon["health"].items()
        if not health["ok"]
    ]
    warnings += [
        f"{title_of(fault['part'])} on {fault['site']}: {fault['detail']}"
        for fault in daemon.get("faults", ())
        if fault["site"] != daemon["site"]
    ]
    if daemon["paused"] or daemon["mode"] == "observe":
        warnings.append(f"{'Paused' if daemon['paused'] else 'Observe mode'}: nothing is denied.")
    return [_text(f"! {warning}", "yellow") for warning in warnings]


def _edits(loop: LoopJson) -> Counter[str]:
    """The counts that the verdict goes by."""
    metered = {path: meter["count"] for path, meter in loop.get("edit_meters", {}).items()}
    return Counter(loop["edits"] | metered)


def _ended_run(loop: LoopJson) -> str:
    run = loop.get("run")
    return run["summary"] if run and run["state"] not in ("running", "done") else ""


def _count_failing(loop: LoopJson) -> int:
    return loop.get("failing_count", len(loop["failing"]))


def _receipt(loop: LoopJson) -> str:
    return "\n".join(unsigned_lines(loop.get("receipt")))


def _spent(loop: LoopJson) -> str:
    has_spent = loop.get("tokens") or loop.get("cost")
    return spent(loop["tokens"], loop["cost"], loop["unpriced_tokens"]) if has_spent else ""


def _iterations(loop: LoopJson) -> str:
    return f"{loop['iterations']}/{loop['contract']['max']}" if loop["contract"] else str(loop["iterations"])


def _age(moment: str) -> str:
    seconds = max(0, int((datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()))
    size, unit = next(each for each in ((86400, "d"), (3600, "h"), (60, "m"), (0, "s")) if seconds >= each[0])
    return f"{seconds // (size or 1)}{unit}"


@click.command(epilog=example("loopwarden dashboard"))
@json_option
def dashboard(as_json: bool) -> None:
    """Print a link that signs in to the dashboard.

    Without `http.listen`, the daemon opens a port on 127.0.0.1 for it, and again after a restart.
    """
    link = Client().dashboard_link()
    if as_json:
        print_json(link)
    else:
        click.echo(link["url"])
        click.echo(f"The link signs in whoever opens it until {clock(link['expires'])}.", err=True)


follow_option = click.option("--follow", "-f", is_flag=True, help="Go on as new ones come.")


@click.command(epilog=example("loopwarden outcomes shop@fix-cart --follow"))
@loop_argument
@follow_option
@json_option
def outcomes(loop: LoopRef, follow: bool, as_json: bool) -> None:
    """List what became of each event, of all loops or of one."""
    for outcome in Client().outcomes(loop, follow=follow):
        print_outcome(outcome, as_json)


@click.command(epilog=example("loopwarden notices --follow"))
@loop_argument
@follow_option
@json_option
def notices(loop: LoopRef, follow: bool, as_json: bool) -> None:
    """List the notices that were published, of all loops or of one."""
    for notice in Client().notices(loop, follow=follow):
        print_notice(notice, as_json)
