"""A loop's history as ``explain`` shows it."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from loopwarden.cli.display import clock, coloured
from loopwarden.cli.options import printable
from loopwarden.client import Json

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
