"""Writes the receipt, which tells a person in at most three lines how the checks stand."""

import textwrap

from loopwarden.evidence.files import role_of
from loopwarden.evidence.quoting import listed
from loopwarden.evidence.text import hash32, one_line, plural
from loopwarden.model.checks import WHILE_RED, CheckLedger, TrackedCheck
from loopwarden.model.facts import EVERY_CHECK
from loopwarden.tracking.claims import VOUCHING, changed_for, unchecked
from loopwarden.tracking.ledger import is_inherited

_MOST_NAMED = 8


def text_of(ledger: CheckLedger) -> str | None:
    """Give the receipt, or None if all is well."""
    return "\n".join(lines_of(ledger).values()) or None


def lines_of(ledger: CheckLedger) -> dict[int, str]:
    """Give the receipt's lines. Each line's key stays the same until the line has something new to say."""
    lines = [_red_line(ledger), _tests_line(ledger), _unchecked_line(ledger)]
    return {hash32(news): f"loopwarden: {line}." for news, line in filter(None, lines)}


def _red_line(ledger: CheckLedger) -> tuple[str, str] | None:
    # One failure is often seen through several selections. The latest of them speaks for all.
    red = {check.failing_kinds: check for check in ledger.red if check.failing_kinds}
    parts = [_fails(ledger, check) for check in reversed(red.values())][:2]
    news = [f"{check.failing_kinds} {check.ids}" for check in red.values()]
    if pull_request := ledger.red_pull_request:
        parts.append(pull_request)
    return (f"red {news} {pull_request}", "; ".join(parts)) if parts else None


def _fails(ledger: CheckLedger, check: TrackedCheck) -> str:
    if check.is_outage:
        text = f"{_short(check.selection.key)} failed because of the machinery, not the code"
    else:
        text = f"{_short(check.selection.key)} {'still ' * (check.runs > 1)}fails{_what_fails(check)}"
        text += ", as it did before these changes" * (is_inherited(ledger, check) and check.runs > 1)
    if changed_for(ledger, check):
        text += f", and was last run {plural(ledger.revision - check.revision, 'edit')} ago"
    return text


def _what_fails(check: TrackedCheck) -> str:
    if check.tool is None or not check.ids or check.ids == [check.tool]:
        return ""
    if check.last.stage != "test":
        files = [failing_id.partition(":")[0] for failing_id in check.ids if ":" in failing_id]
        return f" in {listed(list(dict.fromkeys(files)), 2)}" if files else ""
    names = [one_line(failing_id.rpartition("::")[2], 80) for failing_id in check.ids[:2]]
    more = max(check.last.failing or 0, len(check.ids)) - len(names)
    return f" ({', '.join(names)}{f' and {more} more' if more else ''})"


def _tests_line(ledger: CheckLedger) -> tuple[str, str] | None:
    by_path: dict[str, str] = {}
    for change in sorted(ledger.changes, key=lambda change: change.weight != "tampering"):
        by_path.setdefault(change.path, change.what)
    opening, counts = "tests or their set-up changed", ""
    if passed := ledger.pass_by_tests:
        opening = f"{_short(passed.check)} passes, but only tests or their set-up changed since it failed"
        counts = f"; {passed.counts}" if passed.counts else ""
        by_path = {path: by_path.get(path, "") for path in passed.paths} | by_path
    elif any(role_of(path) == "code" for path in by_path):
        opening = "look at these changes"
    if not by_path:
        return None
    by_what: dict[str, list[str]] = {}
    for path, what in by_path.items():
        by_what.setdefault("" if passed and what == WHILE_RED else what, []).append(path)
    named = (listed(paths, _MOST_NAMED) + f" ({what})" * bool(what) for what, paths in by_what.items())
    return f"tests {sorted(by_path.items())}", f"{opening}: {'; '.join(named)}{counts}"


def _unchecked_line(ledger: CheckLedger) -> tuple[str, str] | None:
    tests = [check for check in ledger.checks if VOUCHING["tests"].intersection(check.selection.kinds)]
    if any(check.state == "red" for check in tests) or (ledger.pass_by_tests and not tests):
        return None  # Another line reports that run.
    if tests and tests[-1].runs and not tests[-1].is_outage and not changed_for(ledger, tests[-1]):
        fact = (
            f"{_short(tests[-1].selection.key)} failed, and its last run did not show whether it still does"
        )
        return f"unclear {tests[-1].revision}", fact
    if not (paths := unchecked(ledger, VOUCHING["tests"] if tests else {*EVERY_CHECK})):
        return None
    subject = "no test has run" if tests else "no test, build or linter was seen to run"
    named = listed(paths, 3)
    if len(paths) > 3 and ledger.forgotten > (tests[-1].revision if tests else 0):
        # The ledger holds only the latest files.
        named = f"{', '.join(paths[:3])} and at least {len(paths) - 3} more"
    return f"unchecked {tests and tests[-1].revision}", f"{subject} since {named} changed"


def _short(command: str) -> str:
    return textwrap.shorten(command, 50, placeholder=" …")
