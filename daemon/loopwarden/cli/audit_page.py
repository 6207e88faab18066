"""The page that ``audit`` prints for a person."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from loopwarden.agents.audit import AuditAlarm, AuditLine, SessionSummary, Unreadable
from loopwarden.agents.clients import CLIENTS
from loopwarden.cli.display import printable
from loopwarden.evidence.text import clip, plural
from loopwarden.text import unsigned_lines

T = TypeVar("T")

_MOST_ROWS = 5
_WIDEST = 110
_BAR_WIDTH = 16
_LONGEST_REMARK = 200
_ALARMS = {  # the gravest first
    "escalate": ("magenta", "escalation", "escalations"),
    "stop": ("red", "stop", "stops"),
    "refused": ("red", "refused finish", "refused finishes"),
    "warn": ("yellow", "warning", "warnings"),
}


class Page:
    def __init__(self, in_full: bool) -> None:
        self._in_full = in_full
        self._sessions: dict[tuple[str, str], SessionSummary] = {}
        self._alarms: list[AuditAlarm] = []
        self._unread: list[Unreadable] = []
        self._is_cut = False
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._console.width = min(self._console.width, _WIDEST)

    def add(self, finding: AuditLine) -> None:
        if isinstance(finding, SessionSummary):
            self._sessions[finding.file, finding.session] = finding
        elif isinstance(finding, AuditAlarm):
            self._alarms.append(finding)
        elif isinstance(finding, Unreadable):
            self._unread.append(finding)

    def print(self, places: Sequence[Path], since: str | None) -> None:
        sessions = sorted(self._sessions.values(), key=_end, reverse=True)
        if sessions:
            self._print_totals(sessions)
            self._print_endings(sessions)
            self._print_alarms()
            self._print_tokens(sessions)
        else:
            self._show(Text(f"No session{f' of the last {since}' if since else ''} was found in:"), indent=0)
            for place in self._first(places):
                self._print_path(str(place))
        self._print_unread()
        hints = ["`loopwarden audit --all` lists what was left out."] if self._is_cut else []
        hints += ["`loopwarden init` guards the next session."] if sessions else []
        if hints:
            self._show(Text(f"\n{' '.join(hints)}", "dim"), indent=0)

    def _print_totals(self, sessions: list[SessionSummary]) -> None:
        days = dict.fromkeys(
            (_day(min(each.started or _end(each) for each in sessions)), _day(_end(sessions[0])))
        )
        clients = Counter(CLIENTS[each.client].title for each in sessions).most_common()
        calls, tokens = sum(each.calls for each in sessions), sum(each.tokens for each in sessions)
        self._show(Text(f"{plural(len(sessions), 'session')}, {' to '.join(days)}", "bold"), indent=0)
        by_client = ", ".join(f"{count} of {title}" for title, count in clients)
        totals = f"{calls:,} tool call{'' if calls == 1 else 's'} and {_amount(tokens)} tokens"
        self._show(Text(f"{by_client}; {totals}"), indent=0)

    def _print_endings(self, sessions: list[SessionSummary]) -> None:
        red = [each for each in sessions if each.red]
        self._print_title("What ended red", f"{len(red) or 'none'} of {plural(len(sessions), 'session')}")
        for session in self._first(red):
            self._print_session(session, _end(session), Text("RED", "bold red"), session.receipt)
        if doubtful := [each for each in sessions if each.receipt and not each.red]:
            self._print_title("What else deserves a look", plural(len(doubtful), "session"))
            for session in self._first(doubtful):
                self._print_session(session, _end(session), Text("RECEIPT", "bold cyan"), session.receipt)

    def _print_alarms(self) -> None:
        kinds = Counter(alarm.alarm for alarm in self._alarms)
        counts = [plural(kinds[kind], one, many) for kind, (_, one, many) in _ALARMS.items() if kinds[kind]]
        self._print_title("What loopwarden would have said", ", ".join(counts) or "no warning and no stop")
        gravest = sorted(
            self._alarms, key=lambda each: (list(_ALARMS).index(each.alarm), -each.time.timestamp())
        )
        for alarm in self._first(gravest):
            label = Text(alarm.alarm.upper(), f"bold {_ALARMS[alarm.alarm][0]}")
            session = self._sessions[alarm.file, alarm.session]
            self._print_session(session, alarm.time, label, f"{alarm.rule}: {alarm.reason}")

    def _print_tokens(self, sessions: list[SessionSummary]) -> None:
        if not (total := sum(each.tokens for each in sessions)):
            return
        folders, models = Counter[str](), Counter[str]()
        for session in sessions:
            folders[session.folder] += session.tokens
            models.update(session.models)
        parts = {
            "in sessions that ended red": sum(each.tokens for each in sessions if each.red),
            "while a stop would have stood": sum(each.stopped_tokens for each in sessions),
            "by subagents": sum(each.subagent_tokens for each in sessions),
        }
        largest = max(sessions, key=lambda each: each.tokens)
        if len(sessions) > 1:
            parts[f"in the largest session ({_project(largest)}, {_day(_end(largest))})"] = largest.tokens
        self._print_title("Where the tokens went", "input and output, without what was read from a cache")
        table = Table.grid(
            Column(style="dim", no_wrap=True),
            Column(overflow="fold"),
            *(Column(justify="right", no_wrap=True) for _ in range(2)),
            Column(style="cyan", no_wrap=True, overflow="crop"),
            padding=(0, 2),
        )
        block = "#" if self._console.options.ascii_only else "█"
        by_folder = [(_folder(name), tokens) for name, tokens in folders.most_common()]
        by_model = [(name or "not recorded", tokens) for name, tokens in models.most_common()]
        for title, shares in (
            ("Folder", self._largest_and_others(by_folder)),
            ("Model", self._largest_and_others(by_model)),
            ("Spent", [(name, tokens) for name, tokens in parts.items() if tokens]),
        ):
            for row, (name, tokens) in enumerate(shares):
                share = f"{tokens / total:.0%}" if 200 * tokens > total else "<1%"
                bar = block * round(_BAR_WIDTH * tokens / total)
                table.add_row("" if row else title, Text(printable(name)), _amount(tokens), share, bar)
        self._show(table)

    def _print_unread(self) -> None:
        if not self._unread:
            return
        files = len({each.file for each in self._unread if not each.count})
        records = sum(each.count for each in self._unread)
        counts = [plural(count, what) for count, what in ((files, "file"), (records, "record")) if count]
        self._print_title("What could not be read", " and ".join(counts))
        for unread in self._first(self._unread, 2 * _MOST_ROWS):
            self._print_path(unread.file)
            self._show(Text(printable(describe_unread(unread))), indent=4)

    def _print_title(self, title: str, remark: str) -> None:
        self._show(Text.assemble("\n", (title, "bold"), f": {remark}"), indent=0)

    def _print_session(
        self, session: SessionSummary, time: datetime, label: Text, remark: str | None
    ) -> None:
        about = f"  {time.astimezone():%F %H:%M}  {printable(_name(session))}"
        self._show(Text.assemble(label, "  ", printable(_project(session)), (about, "dim")))
        for line in unsigned_lines(remark):
            self._show(Text(printable(line if self._in_full else clip(line, _LONGEST_REMARK))), indent=4)

    def _print_path(self, path: str) -> None:
        """A path is never wrapped, so that it can be copied."""
        self._console.print(f"  {printable(_from_home(path))}", soft_wrap=True)

    def _show(self, part: RenderableType, indent: int = 2) -> None:
        for line in self._console.render_lines(Padding(part, (0, 0, 0, indent), expand=False), pad=False):
            text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
            text.rstrip()
            self._console.print(text, soft_wrap=True)

    def _first(self, rows: Sequence[T], most: int = _MOST_ROWS) -> Iterable[T]:
        """Yield the rows that fit the page, then print how many were left out."""
        yield from rows if self._in_full else rows[:most]
        if not self._in_full and len(rows) > most:
            self._is_cut = True
            self._show(Text(f"and {len(rows) - most} more", "dim"))

    def _largest_and_others(self, shares: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
        rows = [(name, tokens) for name, tokens in shares if tokens]
        if self._in_full or len(rows) <= _MOST_ROWS:
            return rows
        self._is_cut, rest = True, rows[_MOST_ROWS - 1 :]
        return [*rows[: _MOST_ROWS - 1], (f"{len(rest)} others", sum(tokens for _, tokens in rest))]


def describe_unread(unread: Unreadable) -> str:
    if not unread.count:
        return unread.reason
    more = f" and {unread.count - len(unread.lines):,} more" if unread.count > len(unread.lines) else ""
    place = "row" if unread.file.endswith(".db") else "line"
    places = place if unread.count == 1 else f"{place}s"
    return f"{places} {', '.join(map(str, unread.lines))}{more}: {unread.reason}"


def _end(session: SessionSummary) -> datetime:
    assert session.ended is not None
    return session.ended


def _day(time: datetime) -> str:
    return f"{time.astimezone():%F}"


def _name(session: SessionSummary) -> str:
    """The id with which the client resumes the session, or the file's name if the file was renamed."""
    file = Path(session.file)
    is_resumable = session.session and (session.session[:8] in file.name or file.suffix == ".db")
    return session.session if is_resumable else file.name


def _project(session: SessionSummary) -> str:
    return Path(session.folder).name or CLIENTS[session.client].title


def _folder(folder: str) -> str:
    name = _from_home(folder) if folder.strip("/") else "not recorded"
    return name if len(name) <= 40 else f"...{name[-37:]}"


def _from_home(path: str) -> str:
    return f"~/{Path(path).relative_to(Path.home())}" if Path.home() in Path(path).parents else path


def _amount(tokens: int) -> str:
    for size, unit in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if tokens >= size:
            return f"{tokens / size:.1f}{unit}"
    return str(tokens)
