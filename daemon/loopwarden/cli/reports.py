"""The commands that tell what happened: in one loop, over a night, or to a repository's tests."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from pathlib import Path

import click

from loopwarden.cli import example, json_option, loop_argument, mine_option
from loopwarden.cli.display import clock, coloured, print_answer, print_json, printable, reason_of
from loopwarden.client import Client, LoopRef, loop_or_folder
from loopwarden.errors import BadInput
from loopwarden.locations import state_dir
from loopwarden.model.names import short
from loopwarden.responses import HALTING_VERDICTS, CauseJson, FlakyTestJson, Json, LoopJson

_SUBJECTS = ("path", "command", "name", "approach", "goal", "text", "body", "sha", "schedule")
_SHOWN_FAILURES = 3
_SHOWN_CAUSES = 20
_INDENT = " " * 4


@click.command(epilog=example("loopwarden report", "loopwarden report acme/shop#7 --prompt | claude -p"))
@loop_argument
@click.option("--prompt", "as_prompt", is_flag=True, help="Print only the text to paste into another model.")
@json_option
def report(loop: LoopRef, as_prompt: bool, as_json: bool) -> None:
    """Print a loop's report as Markdown.

    It says what is stuck, what was tried and what to do, as of now.
    LOOP can be a run. By default it is the current folder's, or its latest run if that is newer.

    It covers the attempts since the last true pass. An attempt is the changes between two runs of a check,
    an iteration, a pull request's head, a try at a work item or a schedule's run; attempt 0 is the check
    before any change. "changed nothing" is known, while "none seen" means that no change was reported.
    A diff is cut to about 6,000 characters, and attempts older than `retention.history` events are only
    counted. The file that a notice names holds the report as of that notice. It is removed after
    `retention.loops`, unless that verdict still stands.
    """
    found = Client().report(loop_or_run(loop))
    if as_json:
        print_json(found)
    else:
        click.echo(found["prompt"] if as_prompt else found["markdown"], nl=False)


@click.command(epilog=example("loopwarden explain", "loopwarden explain acme/shop#7 --all"))
@loop_argument
@click.option(
    "--all", "everything", is_flag=True, help="Also show calls that were allowed, and every repeat."
)
@json_option
def explain(loop: LoopRef, everything: bool, as_json: bool) -> None:
    """Show a loop's timeline: what counted, what did not, and why.

    LOOP can be a run. By default it is the current folder's, or its latest run if that is newer.
    """
    found = Client().history(loop_or_run(loop))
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
@click.option(
    "--follow-up", multiple=True, metavar="TEXT", help="Work that is left, for the inbox; can be repeated."
)
@click.option("--by", default="", metavar="NAME", help="Who found it.")
@json_option
def solve(loop: LoopRef, follow_up: tuple[str, ...], as_json: bool, **texts: str) -> None:
    """Record how a loop's failure was solved, for when it comes back.

    It does not lift a stop or an escalation. While the check still fails, the solution is offered as
    unconfirmed. The newest 1,000 solutions are kept, for `escalation.keep_solutions`.
    LOOP can be a run. By default it is the current folder's, or its latest run if that is newer.
    """
    account = {name: _as_utf8(text) for name, text in texts.items()}
    solved = Client().solve(loop_or_run(loop), **account, follow_ups=map(_as_utf8, follow_up))
    lines = [f"Recorded for {short(solved['loop'])}."]
    if not solved["solution"]["confirmed"]:
        lines.append("No passing check confirms it yet, and it will be offered as unconfirmed.")
    if command := {"stop": "reset --reason", "escalate": "resume"}.get(solved["verdict"]):
        lines.append(
            f"The verdict stays `{solved['verdict']}` until the check passes, or `loopwarden {command}`."
        )
    lines += [f"In the inbox as {item['id']}: {item['summary']}" for item in solved["follow_ups"]]
    print_answer(as_json, solved, lines)


@click.command(epilog=example("loopwarden digest --since 12h"))
@click.option("--since", default="12h", show_default=True, metavar="DURATION", help="Such as 90m, 12h or 7d.")
@mine_option
@json_option
def digest(since: str, mine: bool, as_json: bool) -> None:
    """Sum up what needs you, and what happened while you were away.

    Escalations and the inbox are listed however old they are.
    """
    found = Client().digest(since, mine=mine)
    print_answer(as_json, found["digest"], found["text"])


@click.command(epilog=example("loopwarden flaky", "loopwarden flaky acme/shop --since 7d --json"))
@click.argument("repository", metavar="[REPO]", required=False)
@click.option("--since", metavar="DURATION", help="Such as 12h or 7d.  [default: all that is retained]")
@json_option
def flaky(repository: str | None, since: str | None, as_json: bool) -> None:
    """List the tests that failed and passed on the same code.

    REPO is a repository, such as acme/shop, or a schedule. By default, all are listed.
    """
    found = Client().flaky(repository, since)
    nothing = "No test has been seen to fail and pass on the same code" + (f" in {since}." if since else ".")
    print_answer(as_json, {"flaky": found}, "\n\n".join(map(_flaky_test, found)) or nothing)


def _flaky_test(test: FlakyTestJson) -> str:
    lines = [
        f"flaked {_count(test['count'], 'time')}, and turned {_count(test['red_heads'], 'head')} red",
        f"in {', '.join(test['jobs'])} of {test['repository']}",
        f"first {clock(test['first'])}, last {clock(test['last'])}",
        *["It now fails every time, and is not excused as flaky."] * test["fails_every_time"],
    ]
    return f"\n{_INDENT}".join(map(_one_line, [test["id"], *lines]))


@click.command(epilog=example("loopwarden failures", "loopwarden failures acme/shop --since 24h"))
@click.argument("repository", metavar="[REPO]", required=False)
@click.option("--since", default="7d", show_default=True, metavar="DURATION", help="Such as 12h or 30d.")
@json_option
def failures(repository: str | None, since: str, as_json: bool) -> None:
    """Group CI and schedule failures by cause, the costliest first.

    REPO is a repository, such as acme/shop, or a schedule. By default, all are listed.
    """
    found = Client().failures(repository, since)
    shown = [_cause(each) for each in found[:_SHOWN_CAUSES]]
    shown += ["There are more causes; --json lists them."] * (len(found) > _SHOWN_CAUSES)
    nothing = f"No red head and no failed scheduled run was recorded in the last {since}."
    print_answer(as_json, {"failures": found}, "\n\n".join(shown) or nothing)


def _cause(cause: CauseJson) -> str:
    runs, began = cause["scheduled_runs"], cause["began"]
    cost = _count(runs, "scheduled run") if runs else _count(cause["red_heads"], "red head")
    lines = [
        f"{cause['status'].upper()}  {cost}  {cause['summary']}",
        f"{cause['category']}, in {', '.join(cause['jobs'])} of {', '.join(map(short, cause['loops']))}",
        f"first {clock(cause['first'])}, last {clock(cause['last'])}",
    ]
    if began and cause["category"] != "flaky":  # A flaky test fails on a commit that is not at fault.
        lines.append(f"began with {began['sha'][:7]}" + (f" on {began['branch']}" if began["branch"] else ""))
    return f"\n{_INDENT}".join(map(_one_line, lines))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def loop_or_run(loop: LoopRef) -> LoopRef:
    """For a folder, choose between its own loop and the loop of the latest run that was started in it."""
    folder = loop or loop_or_folder(None)
    if not isinstance(folder, Path) or not (state_dir() / "runs").is_dir():
        return loop
    from loopwarden.driver.records import Runs

    runs = Runs(state_dir()).within(folder.resolve())
    if not (started := [each for each in runs if each.checkpoints]):
        return loop
    with contextlib.suppress(BadInput):
        own = Client().loop(loop)
        newer = datetime.fromisoformat(own["updated"]).timestamp() > started[-1].updated
        if newer or own["verdict"] in HALTING_VERDICTS:
            return loop
    # The first run in a worktree is the work list, if the later ones are its items.
    return next(each.loop for each in runs if each.worktree == started[-1].worktree)


def _as_utf8(text: str) -> str:
    """Replace the bytes of a command-line argument that are not UTF-8."""
    return os.fsencode(text).decode(errors="replace")


def timeline(status: LoopJson, records: list[Json], everything: bool) -> Iterator[str]:
    shown = [record for record in records if everything or not _is_routine(record)]
    verdict, failure = ("ok", None), None
    for _, group in groupby(shown, key=id if everything else _repeat_key):
        record, *repeats = group
        yield _row(record, len(repeats))
        facts, outcome = record.get("facts") or {}, record["outcome"]
        if (triage := facts.get("triage")) and triage["result"] == "fail":
            is_same = failure and triage["fingerprint"] == failure
            yield from map(_evidence, ["the same failure"] if is_same else _failure_lines(triage))
            failure = triage["fingerprint"]
        for each in facts.get("tampering", []):
            yield _evidence(f"would weaken a check ({each['kind']}): {each['path']}: {each['line']}")
        if verdict != (verdict := (outcome["verdict"], outcome["rule"])):
            yield f"{_INDENT}=> {_verdict(*verdict)}"
    yield ""
    yield from _totals(status, records, hidden=len(records) - len(shown))


def _is_routine(record: Json) -> bool:
    outcome = record["outcome"]
    plain = outcome["status"] == "counted" and not (outcome["deny"] or outcome["notice"])
    return bool(plain and outcome["type"] in ("intent", "turn") and outcome["verdict"] == "ok")


def _repeat_key(record: Json) -> object:
    outcome = record["outcome"]
    fields = [outcome[key] for key in ("type", "status", "verdict", "rule", "reason", "deny")]
    return fields, _subject(record), (record.get("facts") or {}).get("triage")


def _subject(record: Json) -> list[str]:
    """What the event is about; for a CI result, both the check and its commit."""
    event = record.get("event") or {}
    if event.get("type") == "run":
        return []
    if event.get("type") in ("check", "log") and event.get("sha"):
        return [event.get("name", "check"), event["sha"][:7]]
    return [event[key][: 7 if key == "sha" else 80] for key in _SUBJECTS if event.get(key)][:1]


def _row(record: Json, repeats: int) -> str:
    outcome, subject = record["outcome"], _subject(record)
    words = reason_of(outcome)
    if not all(part in words for part in subject):  # Do not name the subject twice.
        words = f"{' on '.join(subject)}: {words}"
    times = f"  (x{repeats + 1})" if repeats else ""
    kind = _one_line(outcome["type"] or "-")
    return f"{clock(outcome['time'])}  {coloured(outcome['status'], 9)} {kind:8} {_one_line(words)}{times}"


def _failure_lines(triage: Json) -> Iterator[str]:
    stage = triage["stage"] and f"{triage['stage']} stage"
    about = (triage["tool"], stage, triage["category"], triage["fingerprint"])
    if known := [each for each in about if each and each != "unknown"]:
        yield ", ".join(known)
    for each in triage["failures"][:_SHOWN_FAILURES]:
        yield f"{each['id']}: {each['message']}".removesuffix(": ")
    if (more := len(triage["failures"]) - _SHOWN_FAILURES) > 0:
        yield f"and {more} more"


def _evidence(text: str) -> str:
    return _INDENT + _one_line(f"| {text}")


def _totals(status: LoopJson, records: list[Json], hidden: int) -> Iterator[str]:
    statuses = Counter(record["outcome"]["status"] for record in records)
    counts = ", ".join(f"{count} {name}" for name, count in statuses.most_common()) or "none"
    yield f"Events: {counts}" + (f"; --all also shows allowed calls and turns ({hidden})" if hidden else "")
    if edits := Counter[str](status["edits"]).most_common(5):
        listed = ", ".join(f"{path} {count}" for path, count in edits)
        yield _one_line(f"Counted edits since {clock(status['episode_started'])}: {listed}")
    standing = _one_line(f"{status['short']}: {status['summary']}".removesuffix(": "))
    yield f"{_verdict(status['verdict'], status['rule'])}  {standing}"


def _verdict(verdict: str, rule: str | None) -> str:
    return coloured(verdict.upper()) + (f" ({rule})" if rule else "")


def _one_line(text: str) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= 240 else f"{line[:239]}…"
