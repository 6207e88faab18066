"""``loopwarden triage``: what a log, a check's output or a test report says."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import click
import msgspec

from loopwarden.cli.options import example, json_option, print_json, printable
from loopwarden.errors import BadInput
from loopwarden.model.triage import Triage

_CHUNK = 2**20
_KEPT_CHUNKS = 33
"""Of each end of the input; together more than the largest report that is read."""
_SHOWN_FAILURES = 20


@click.command(
    epilog=example("pytest | loopwarden triage -", "loopwarden triage --json --exit-code 1 job.log")
)
@click.argument("file")
@click.option("--exit-code", type=int, help="The exit code of the command that wrote it, if it is known.")
@json_option
def triage(file: str, exit_code: int | None, as_json: bool) -> None:
    """Say what failed in a log, a check's output or a test report.

    FILE can be - for standard input. No daemon is needed.
    Exits 0 whenever FILE could be read, whatever it says.
    """
    from loopwarden.evidence.triage import triage as read_output
    from loopwarden.settings.loading import load_settings

    patterns = load_settings().triage.compiled()
    try:
        with click.open_file(file, "rb") as stream:
            output = _both_ends(stream)  # type: ignore[arg-type]
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from error
    answer = read_output(output, exit_code=exit_code, patterns=patterns)
    if as_json:
        print_json(msgspec.to_builtins(answer))
    if answer.refused:
        raise BadInput(f"refused: {answer.refused}")
    if not as_json:
        click.echo(printable("\n".join(_described(answer))))


def _both_ends(stream: BinaryIO) -> bytes:
    """Memory stays bounded, however long the input."""
    chunks = iter(partial(stream.read, _CHUNK), b"")
    head = [chunk for _, chunk in zip(range(_KEPT_CHUNKS), chunks, strict=False)]
    tail = deque(chunks, maxlen=_KEPT_CHUNKS) if len(head) == _KEPT_CHUNKS else ()
    return b"".join((*head, *tail))


def _described(answer: Triage) -> Iterator[str]:
    counts = [(answer.failed, "failed"), (answer.passed, "passed"), (answer.skipped, "skipped")]
    counted = ", ".join(
        f"{count} {word}" for count, word in [*counts, (answer.deselected, "deselected")] if count
    )
    if answer.result == "unknown" and answer.passed == 0:
        counted = ", ".join(filter(None, ("no test ran", counted)))
    yield "  ".join(filter(None, (answer.result.upper(), answer.tool or "no known tool", counted)))
    facts = {
        "stage": answer.stage if answer.result == "fail" else None,
        "category": answer.category if answer.category != "unknown" else None,
        "flaky": ", ".join(answer.flaky),
        "fingerprint": answer.fingerprint,
        "read": "in part: the head, the tail and some failures between them" if answer.truncated else None,
    }
    yield from (f"  {name:12} {value}" for name, value in facts.items() if value)
    if answer.failures:
        yield "\nFailures"
    for failure in answer.failures[:_SHOWN_FAILURES]:
        yield f"  {failure.id}"
        yield from (f"      {line}" for line in failure.message.splitlines()[:3])
    if len(answer.failures) > _SHOWN_FAILURES:
        yield f"  and {len(answer.failures) - _SHOWN_FAILURES} more; --json lists them"
    if answer.excerpt and answer.result != "pass":
        yield "\nExcerpt"
        yield from (f"  {line}" for line in answer.excerpt.split("\n"))
