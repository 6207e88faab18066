"""A night's work on a made-up project, as events that end at the present moment."""

import hashlib
from datetime import UTC, datetime, timedelta

FORGE = "git.example.com/acme"
ROUNDING = f"{FORGE}/shop#482"
COUPONS = "dev@studio:fix-coupons:/src/shop"
MIGRATION = "migrate-invoices"
COVERAGE = "raise-coverage"
RELEASE = "release-notes"

FAILURES = {
    "tests/test_cart.py::test_total_with_vat": "assert Decimal('107.09') == Decimal('107.10')",
    "tests/test_cart.py::test_split_payment": "assert Decimal('0.01') == 0",
    "tests/test_invoice.py::test_line_sum": "assert Decimal('59.98') == Decimal('59.97')",
    "tests/test_invoice.py::test_credit_note": "assert Decimal('-19.98') == Decimal('-19.99')",
    "tests/test_refund.py::test_partial": "TypeError: unsupported operand type(s) for *",
    "tests/test_refund.py::test_yen": "assert Decimal('1200.00') == 1200",
    "tests/test_export.py::test_csv_amounts": "assert '12.5' == '12.50'",
}
TOTALS = [
    "return sum(line.net * (1 + rate) for line in lines)",
    "return sum(line.net * (1 + Decimal(rate)) for line in lines)",
    "return sum(round(line.net * (1 + Decimal(rate)), 2) for line in lines)",
    "return round(sum(line.net for line in lines) * (1 + Decimal(rate)), 2)",
    "return to_cents(sum(line.net for line in lines) * (1 + Decimal(rate)))",
    "return to_cents(sum(gross(line, rate) for line in lines), ROUND_HALF_EVEN)",
]
BROKEN_BUILD = """\
==================================== ERRORS ====================================
________________________ ERROR collecting test_cart.py _________________________
E   SyntaxError: invalid syntax
=========================== short test summary info ============================
ERROR test_cart.py
!!!!!!!!!!!!!!!!!!!! Interrupted: 1 error during collection !!!!!!!!!!!!!!!!!!!!
1 error in 0.10s
"""
SYNTAX_ERROR = """\
cart.py:1: error: invalid syntax  [syntax]
Found 1 error in 1 file (errors prevented further checking)
"""


def mypy_run(errors):
    lines = [
        f'cart.py:{line}: error: Name "x{line}" is not defined  [name-defined]' for line in range(errors)
    ]
    return "\n".join([*lines, f"Found {errors} errors in 1 file (checked 3 source files)\n"])


def pytest_run(failing, drift=0):
    chosen = list(FAILURES.items())[:failing]
    lines = [f"FAILED {name} - {message.replace('.09', f'.0{9 - drift}')}" for name, message in chosen]
    counts = f"{failing} failed, {214 - failing} passed" if failing else "214 passed"
    return "\n".join(["===== short test summary info =====", *lines, f"{counts} in 8.41s\n"])


class Shift:
    """One loop's events, from some hours ago."""

    def __init__(self, loop, hours_ago, actor="claude-code"):
        self.loop, self.actor, self.events = loop, actor, []
        self.now = datetime.now(UTC) - timedelta(hours=hours_ago)

    def add(self, kind, minutes=2, /, **fields):
        self.now += timedelta(minutes=minutes)
        base = {"type": kind, "loop": self.loop, "actor": self.actor, "time": self.now.isoformat()}
        self.events.append(base | fields)
        return self

    def edit(self, path, old, new):
        return self.add(
            "edit", path=path, old=f"    {old}\n", new=f"    {new}\n", source=f"hook:{self.actor}"
        )

    def check(self, failing, drift=0, **fields):
        result = "fail" if failing else "pass"
        return self.add("check", 3, name="tests", result=result, output=pytest_run(failing, drift), **fields)


def pull_request(loop, hours_ago, branch, failing, merged=False):
    shift = Shift(loop, hours_ago)
    url = "https://" + loop.replace("#", "/pulls/")
    for step, count in enumerate(failing):
        sha = hashlib.sha1(f"{loop}{step}".encode()).hexdigest()
        diff = (
            "--- a/shop/cart.py\n+++ b/shop/cart.py\n@@ -41,3 +41,3 @@ def total(lines, country):\n"
            f"     rate = vat_rate(country)\n-    {TOTALS[step]}\n+    {TOTALS[step + 1]}\n \n"
        )
        shift.add("commit", 11, sha=sha, branch=branch, base="main", agent=True, diff=diff, url=url)
        shift.check(count, step, sha=sha, actor="ci")
    return (
        shift.add("close", 25, merged=True, actor="maintainer") if merged else shift.add("tick", 6, actor="")
    )


def migration():
    shift = Shift(MIGRATION, 5.2, "codex")
    shift.add("open", goal="Invoices add up in Decimal", check="pytest -q", max=5).check(7)
    others = [
        ["shop/money.py", "shop/invoice.py"],
        ["shop/money.py"],
        ["shop/invoice.py"],
        ["shop/money.py"],
        [],
    ]
    for step, failing in enumerate([5, 3, 2, 2, 2]):
        for path in others[step]:
            shift.edit(path, f"PLACES = {step + 1}", f"PLACES = {step + 2}")
        shift.edit("shop/cart.py", TOTALS[step], TOTALS[step + 1]).check(failing, step)
    return shift


def coupons():
    shift = Shift(COUPONS, 1.9)
    run = {"command": "pytest -q", "exit_code": 1}
    shift.add("command", output=pytest_run(2), **run)
    for step in range(9):
        if step in (1, 3, 4):
            shift.edit("shop/money.py", f"PLACES = {step}", f"PLACES = {step + 1}")
        if step == 2:
            shift.edit("shop/cart.py", TOTALS[0], TOTALS[1])
        shift.edit("shop/coupons.py", f"cut = share(total, {step})", f"cut = share(total, {step + 1})")
        shift.add("command", 1, output=pytest_run(2, step + 1), **run)
    return shift


def coverage():
    shift = Shift(COVERAGE, 0.6, "gemini-cli")
    shift.add("open", goal="Branch coverage is 90%", check="make coverage", kind="refine", max=8)
    for step, score in enumerate([61, 70.5, 78, 83]):
        shift.edit(f"tests/test_part_{step}.py", "pass", f"assert parse(SAMPLES[{step}])")
        shift.add("check", 5, name="coverage", result="partial", score=score)
    return shift


def nightly(name, hours_ago, results):
    shift = Shift(f"schedule:{name}", hours_ago, "")
    for failing in results:
        shift.add("tick", 57, schedule=name).check(failing)
    return shift


def bare_edits(loop, hours_ago, *paths):
    shift = Shift(loop, hours_ago)
    for path in paths:
        shift.add("edit", 1, path=path)
    return shift


def many_failing(count, file="tests/test_ledger.py"):
    """In colour, as a terminal gets it."""
    lines = [f"\x1b[31mFAILED\x1b[0m {file}::test_row_{row:03} - assert {row} == -1" for row in range(count)]
    return "\n".join(
        ["===== short test summary info =====", *lines, f"\x1b[31m{count} failed\x1b[0m in 2s\n"]
    )


def spending(loop, owner, *turns):
    """Each turn is its age in hours, its tokens, and its cost or 0."""
    shifts = (
        Shift(loop, age).add("turn", 0, tokens=tokens, cost=cost, owner=owner) for age, tokens, cost in turns
    )
    return [event for shift in shifts for event in shift.events]


def flake(loop, hours_ago):
    """A test fails on one commit, and passes when its job is run again."""
    sha = hashlib.sha1(loop.encode()).hexdigest()
    shift = Shift(loop, hours_ago).add("commit", sha=sha, branch=f"topic-{sha[:4]}", base="main")
    return shift.check(1, sha=sha, run=1, actor="ci").check(0, sha=sha, run=2, actor="ci").events


def night():
    release = Shift(RELEASE, 3.1).add("open", goal="The notes for 4.2 are written", check="make docs")
    shifts = [
        pull_request(ROUNDING, 8.4, "claude/vat-rounding", [7, 4, 3, 2, 2]),
        pull_request(f"{FORGE}/shop#479", 11.3, "claude/export", [3, 1, 0], merged=True),
        pull_request(f"{FORGE}/billing#131", 9.6, "codex/refunds", [2, 0], merged=True),
        pull_request(f"{FORGE}/billing#134", 2.7, "codex/credit-notes", [4, 0]),
        migration(),
        coupons(),
        coverage(),
        release.add("intent", 9, command="git push origin main"),
        nightly("smoke", 7.3, [0, 1, 0, 0, 0, 0, 0]),
        bare_edits("dev@studio:dark-mode:/src/storefront", 0.5, *["src/theme.css"] * 6, "src/App.tsx"),
        bare_edits("dev@studio:main:/src/handbook", 0.1, "setup.md", "faq.md"),
    ]
    return sorted((event for shift in shifts for event in shift.events), key=lambda event: event["time"])
