"""What triage costs: time and memory on large outputs, how time grows with size, and short ordinary output.

Usage: python benchmarks/triage.py [MEGABYTES]

Each large case is the whole `loopwarden triage` command, start-up included. Times are processor time.
Exits 1 if a case takes over 5 s or 300 MB, or if four times the text takes over eight times as long.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from loopwarden.evidence.triage import triage

MB = 2**20
SECONDS, MEMORY_MB, GROWTH = 5, 300, 8
ENDING = "\nFAILED tests/test_cart.py::test_total - assert 41 == 42\n1 failed, 9 passed in 0.05s\n"
CASE = '<testcase classname="shop.CartTest" name="test{n}" time="0.01"/>\n'
# Each: what comes first, the part that is repeated (with {n} for its number), and what comes last.
CASES = {
    "CI log": (
        "",
        "2026-01-05T09:00:00.1234567Z \x1b[32m✔\x1b[0m tests/test_{n}.py::test_a PASSED 🎉\r\n",
        ENDING,
    ),
    "every line a failure": (
        "",
        "FAILED tests/test_{n}.py::test_a - assert {n} == 0x7f4ae0463490 in 0.3s\n",
        ENDING,
    ),
    "every line an error": ("", "src/cart{n}.c:3:12: error: 'discount' undeclared, token=abc{n}\n", ""),
    "no known tool": ("", "step {n}: could not open the error log, password prompt refused\n", ""),
    "one huge line": ("", "error: token {n} failed at /tmp/a/b ", ""),
    "one huge word": ("", "a1" * 20, ""),
    "empty lines": ("", "\n" * 40, ENDING),
    "XML, one huge value": (
        '<testsuite><testcase name="a"><failure message="',
        "word " * 8,
        '"/></testcase></testsuite>',
    ),
    "SARIF": (
        '{"version": "2.1.0", "runs": [{"tool": {}, "results": [',
        '{{"ruleId": "F401", "level": "error", "message": {{"text": "`a{n}` is not used"}}, "locations":'
        ' [{{"physicalLocation": {{"artifactLocation": {{"uri": "shop/cart{n}.py"}}}}}}]}},\n',
        "{}]}]}",
    ),
    "JUnit XML": (
        "<testsuite>",
        CASE,
        '<testcase name="total"><failure message="41"/></testcase></testsuite>',
    ),
}


def in_process(text: bytes | str, repeats: int = 1, **options: bool) -> float:
    started = time.process_time()
    for _ in range(repeats):
        triage(text, exit_code=1, **options)
    return (time.process_time() - started) / repeats


def whole_command(file: Path) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    command = [sys.executable, "-m", "loopwarden", "triage", "--json", "--exit-code", "1", str(file)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (MB if sys.platform == "darwin" else 1024)


def write(file: Path, case: str, size: int) -> None:
    # In pieces: on Linux a child's peak memory starts at its parent's.
    head, part, tail = CASES[case]
    block = "".join(part.format(n=n) for n in range(2000)).encode()
    with file.open("wb") as stream:
        stream.writelines((head.encode(), *[block] * (size // len(block) + 1), tail.encode()))


def main() -> None:
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    with tempfile.TemporaryDirectory() as folder:
        file, commands = Path(folder, "output"), {}
        for case in CASES:
            write(file, case, size * MB)
            commands[case] = whole_command(file)
        print(f"{'':22}{size:>5} MB   memory   4 MB / 1 MB")
        missed = False
        for case, (seconds, memory) in commands.items():
            times = []
            for megabytes in (1, 1, 4):  # The first run warms up.
                write(file, case, megabytes * MB)
                times.append(in_process(file.read_bytes()))
            print(f"{case:22}{seconds:6.2f} s {memory:5.0f} MB {times[2] / times[1]:8.1f}")
            missed |= seconds > SECONDS or memory > MEMORY_MB or times[2] / times[1] > GROWTH
    listing = "README.md\nshop/cart.py\nshop/price.py\ntests/test_cart.py\n"
    print(f"a short listing: {in_process(listing, 20_000, fallback=False) * 1e6:.0f} µs")
    sys.exit(missed)


if __name__ == "__main__":
    main()
