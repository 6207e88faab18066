"""``digest``: the morning summary."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from pathlib import Path

import click

from loopwarden.cli.display import clock, coloured
from loopwarden.cli.options import example, json_option, loop_argument, print_answer, print_json, printable
from loopwarden.client import Client, Json, about
from loopwarden.errors import BadInput
from loopwarden.locations import state_dir
from loopwarden.model.names import short


@click.command(epilog=example("loopwarden report", "loopwarden report acme/shop#7 --prompt | claude -p"))
@loop_argument
@click.option("--prompt", "as_prompt", is_flag=True, help="Print only the text to paste into another model.")
@json_option
def report(loop: str | None, as_prompt: bool, as_json: bool) -> None:
    """Print a loop's escalation package as Markdown.

    It says what is stuck, what was tried and what to do, as of now.
    LOOP can be a run. By default it is the current folder's, or its latest run if that is newer.
    """
    found = Client().get("/v1/report", **_meant(loop))
    if as_json:
        print_json(found)
    else:
        click.echo(found["prompt" if as_prompt else "markdown"], nl=False)


@click.command(epilog=example("loopwarden explain", "loopwarden explain acme/shop#7 --all"))
@loop_argument
@click.option(
    "--all", "everything", is_flag=True, help="Also show calls that were allowed, and every repeat."
)
@json_option
def explain(loop: str | None, everything: bool, as_json: bool) -> None:
    """Show a loop's timeline: what counted, what did not, and why.

    LOOP can be a run. By default it is the current folder's, or its latest run if that is newer.
    """
    found = Client().get("/v1/history", **_meant(loop))
    if as_json:
        print_json(found)
    else:
        click.echo("\n".join(timeline(found["status"], found["records"], everything)))


@click.command(
    epilog=example(
        'loopwarden solve --solution "Round the total, not each line" \\',
        '  --why "Each attempt tuned the rate" --follow-up "Test half-cent prices"',
    )
)
@loop_argument
@click.option("--solution", required=True, metavar="TEXT", help="What fixed it.")
@click.option("--why", default="", metavar="TEXT", help="Why the earlier attempts failed.")
@click.option(
    "--prevention", "--prevent", default="", metavar="TEXT", help="How to keep it from coming back."
)
@click.option("--follow-up", multiple=True, metavar="TEXT", help="Work that is left; each goes to the inbox.")
@click.option("--by", default="", metavar="NAME", help="Who found it.")
@json_option
def solve(loop: str | None, follow_up: tuple[str, ...], as_json: bool, **texts: str) -> None:
    """Record how a loop's failure was solved, for when it comes back.

    It does not lift a stop or an escalation.
    LOOP can be a run. By default it is the current folder's, or its latest run if that is newer.
    """
    account = {name: _valid(text) for name, text in texts.items()}
    solved = Client().post("/v1/solve", account | {"follow_ups": [*map(_valid, follow_up)]}, **_meant(loop))
    lines = [f"Recorded for {short(solved['loop'])}."]
    if not solved["solution"]["confirmed"]:
        lines.append("No passing check confirms it yet, and it will be offered as unconfirmed.")
    if way := {"stop": "reset --reason", "escalate": "resume"}.get(solved["verdict"]):
        lines.append(
            f"The verdict stays `{solved['verdict']}` until the check passes, or `loopwarden {way}`."
        )
    lines += [f"In the inbox as {item['id']}: {item['summary']}" for item in solved["follow_ups"]]
    print_answer(as_json, solved, "\n".join(lines))


def _meant(loop: str | None) -> dict[str, str]:
    """A run has a loop of its own, but is started, and asked after, from the user's folder."""
    query = about(loop)
    if "loop" in query or not (state_dir() / "runs").is_dir():
        return query
    from loopwarden.driver.records import Runs

    runs = Runs(state_dir())
    if not (started := [each for each in runs.within(Path(loop or ".").resolve()) if each.checkpoints]):
        return query
    with contextlib.suppress(BadInput):
        for own in Client().get("/v1/loops", **query)["loops"]:
            newer = datetime.fromisoformat(own["updated"]).timestamp() > started[-1].updated
            if newer or own["verdict"] in ("stop", "escalate"):
                return query
    # Of a work list's items, the one to read about is the one that failed.
    listed = [each for each in started if each.worktree == started[-1].worktree]
    return {"loop": ([each for each in listed if each.verdict != "done"] or listed)[-1].loop}


def _valid(text: str) -> str:
    """A command line can hold bytes that are not UTF-8."""
    return os.fsencode(text).decode(errors="replace")


_SUBJECTS = ("path", "command", "name", "approach", "goal", "text", "body", "sha", "schedule")
_FAILURES = 3
_INDENT = " " * 4


def timeline(status: Json, records: list[Json], everything: bool) -> Iterator[str]:
    shown = [record for record in records if everything or not _is_routine(record)]
    verdict, failure = ("ok", None), None
    for _, group in groupby(shown, key=id if everything else _gist):
        record, *repeats = group
        yield _row(record, len(repeats))
        facts, outcome = record.get("facts") or {}, record["outcome"]
        if (read := facts.get("triage")) and read["result"] == "fail":
            yield from _failure(read, same=bool(failure) and read["fingerprint"] == failure)
            failure = read["fingerprint"]
        for each in facts.get("tampering", []):
            yield _INDENT + _line(f"| would weaken a check ({each['kind']}): {each['path']}: {each['line']}")
        if verdict != (verdict := (outcome["verdict"], outcome["rule"])):
            yield f"{_INDENT}=> {_verdict(*verdict)}"
    yield ""
    yield from _totals(status, records, hidden=len(records) - len(shown))


def _is_routine(record: Json) -> bool:
    outcome = record["outcome"]
    plain = outcome["status"] == "counted" and not (outcome["deny"] or outcome["notice"])
    return bool(plain and outcome["type"] in ("intent", "turn") and outcome["verdict"] == "ok")


def _gist(record: Json) -> object:
    outcome = record["outcome"]
    told = [outcome[key] for key in ("type", "status", "verdict", "rule", "reason", "deny")]
    return told, _subject(record), (record.get("facts") or {}).get("triage")


def _subject(record: Json) -> str:
    event = record.get("event") or {}
    subject = next((event[key][: 7 if key == "sha" else 80] for key in _SUBJECTS if event.get(key)), "")
    if event.get("type") in ("check", "log") and event.get("sha"):
        return f"{event.get('name', 'check')} on {event['sha'][:7]}"
    return str(subject)


def _row(record: Json, repeats: int) -> str:
    outcome, subject = record["outcome"], _subject(record)
    reason = ("denied: " if outcome["deny"] else "") + outcome["reason"]
    said = all(part in reason for part in subject.split(" on "))
    words = reason if said else f"{subject}: {reason}"
    times = f"  (x{repeats + 1})" if repeats else ""
    kind = _line(outcome["type"] or "-")
    return f"{clock(outcome['time'])}  {coloured(outcome['status'], 9)} {kind:8} {_line(words)}{times}"


def _failure(read: Json, same: bool) -> Iterator[str]:
    if same:
        yield f"{_INDENT}| the same failure"
        return
    about = [read["tool"], read["stage"] and f"{read['stage']} stage", read["category"], read["fingerprint"]]
    if known := [each for each in about if each and each != "unknown"]:
        yield _INDENT + _line(f"| {', '.join(known)}")
    for each in read["failures"][:_FAILURES]:
        yield _INDENT + _line(f"| {each['id']}: {each['message']}".removesuffix(": "))
    if (more := len(read["failures"]) - _FAILURES) > 0:
        yield f"{_INDENT}| and {more} more"


def _totals(status: Json, records: list[Json], hidden: int) -> Iterator[str]:
    statuses = Counter(record["outcome"]["status"] for record in records)
    counts = ", ".join(f"{count} {name}" for name, count in statuses.most_common()) or "none"
    yield f"Events: {counts}" + (f"; --all also shows {hidden} allowed calls and turns" if hidden else "")
    if edits := Counter[str](status["edits"]).most_common(5):
        listed = ", ".join(f"{path} {count}" for path, count in edits)
        yield _line(f"Counted edits since {clock(status['episode_started'])}: {listed}")
    standing = _line(f"{status['short']}: {status['summary']}".removesuffix(": "))
    yield f"{_verdict(status['verdict'], status['rule'])}  {standing}"


def _verdict(verdict: str, rule: str | None) -> str:
    return coloured(verdict.upper()) + (f" ({rule})" if rule else "")


def _line(text: str) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= 240 else f"{line[:239]}…"


@click.command(epilog=example("loopwarden digest --since 12h"))
@click.option("--since", default="12h", show_default=True, metavar="DURATION", help="Such as 90m, 12h or 7d.")
@json_option
def digest(since: str, as_json: bool) -> None:
    """Sum up what needs you, and what happened while you were away.

    Escalations and the inbox are listed however old they are.
    """
    found = Client().get("/v1/digest", since=since)
    print_answer(as_json, found["digest"], found["text"])
