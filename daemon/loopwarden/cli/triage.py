"""``triage``: reads logs and reports, and answers as text, JSON, Markdown or annotations."""

import glob
import json
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from textwrap import indent
from typing import BinaryIO

import click
import msgspec

from loopwarden import locations
from loopwarden.cli import example, json_option
from loopwarden.cli.display import printable
from loopwarden.errors import BadInput, UsageError, explaining_os_errors
from loopwarden.model.triage import LocatedFailure, Pattern, SourcePlace, Triage

_CHUNK = 2**20
_KEPT_CHUNKS = 33
"""How many chunks are kept of each end of the input. Together they exceed the largest readable report."""
_SHOWN_FAILURES = 20
CHECK_FAILED = 4
"""The exit code of ``--fail-on``. Codes 1 to 3 are verdicts, and those from 64 are errors."""

# A runner obeys `::` at the start of a line, and `##[` or another system's `##vso[` anywhere.
_COMMAND = re.compile(r"(^\s*)(?=::)|(#)(?=#\w*\[)", re.MULTILINE)
# Bots react to a mention even in a code block, and GitLab to a quick action or a quotation mark.
_MENTION = re.compile(r"(?<=@)|^(?=[/>])|(?<=``)(?=`)", re.MULTILINE)
_ZERO_WIDTH = "\u200b"
_MOST_ANNOTATIONS = 50
_IN_MESSAGES = "%\n"
_IN_PROPERTIES = "%\n:,"
_HOSTED_WORKSPACE = re.compile(r"^/*(?:(?:home|Users)/runner/work|__w|[A-Z]:/a)/([^/]+)/\1/")
_LIBRARY = re.compile(r"(?:^|/)(?:node_modules|(?:site|dist)-packages|\.venv|\.cargo|internal/test_runner)/")


@click.command(
    epilog=example(
        "pytest | loopwarden triage -",
        "loopwarden triage --json --exit-code 1 job.log",
        "loopwarden triage --format github --fail-on code reports/ 'build/**/TEST-*.xml'",
    )
)
@click.argument("file", metavar="FILE...", nargs=-1, required=True)
@click.option("--exit-code", type=int, help="The exit code of the command that wrote it, if it is known.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "markdown", "github"]),
    help="`markdown` suits a job summary or a comment, and `github` prints annotations.  [default: text]",
)
@click.option(
    "--fail-on",
    type=click.Choice(["code", "any"]),
    help=f"Exit {CHECK_FAILED} unless it is a pass. With `code`, an outage or a flaky test exits 0.",
)
@json_option
def triage(
    file: tuple[str, ...], exit_code: int | None, style: str | None, fail_on: str | None, as_json: bool
) -> None:
    """Say what failed in logs and test reports.

    FILE is a file, a folder, a glob, or - for standard input. Several get one answer. No daemon is needed.
    Without --fail-on, it exits 0 if it could read them all, even if they show failures.
    """
    if as_json and style not in (None, "json"):
        raise UsageError(f"--json and --format {style} exclude each other")
    style = "json" if as_json else style or "text"
    answer, unclear, errors = _read_inputs(file, exit_code, locate=style == "github")
    notes = [f"{name} shows neither a pass nor a failure" for name in unclear] + errors
    if style == "markdown":
        click.echo(_without_commands(_markdown(answer or Triage(), notes)))
    elif style == "github":
        click.echo(_annotations(answer or Triage(), notes))
    elif answer and style == "json":
        click.echo(re.sub(r"#(?=#\w*\[)", r"\\u0023", json.dumps(msgspec.to_builtins(answer))))
    elif answer and not (answer.refused and answer.result == "unknown" and not answer.passed):
        lines = [*_triage_lines(answer), *(f"\n{note}" for note in notes[: len(unclear)])]
        click.echo(_without_commands(printable("\n".join(lines))))
    if errors or answer is None:
        raise BadInput(re.sub(r"#(?=#\w*\[)", "# ", "; ".join(errors).replace("\n", " ")))
    is_excused = fail_on == "code" and answer.category in ("infrastructure", "flaky") and not unclear
    if fail_on and answer.result != "pass" and not (is_excused and answer.result == "fail"):
        sys.exit(CHECK_FAILED)


def _read_inputs(
    names: Sequence[str], exit_code: int | None, *, locate: bool
) -> tuple[Triage | None, list[str], list[str]]:
    """Give one answer, the files that show no result, and the errors of those that could not be read."""
    from loopwarden.evidence.triage import combined
    from loopwarden.evidence.triage import triage as read_output

    read = partial(read_output, patterns=_own_patterns(), locate=locate)
    files, errors = _files_named(names)
    is_alone = len(files) == 1 and not errors
    answers, unclear, last = [], [], b""
    for name, in_folder in files:
        try:
            with explaining_os_errors(f"cannot read {name}"), click.open_file(name, "rb") as stream:
                output = _both_ends(stream)  # type: ignore[arg-type]
        except BadInput as error:
            errors.append(str(error))
            continue
        # A failing exit code belongs to one of several files, and nothing says to which.
        answer = read(output, exit_code=exit_code if is_alone or not exit_code else None)
        if answer.refused:
            errors.append(f"refused: {answer.refused}" if is_alone else f"refused {name}: {answer.refused}")
        elif in_folder and not is_alone and _is_unrelated(name, output, answer):
            continue
        elif answer.result == "unknown" and answer.passed != 0 and not is_alone:
            unclear.append(name)
        answers.append(answer)
        last = output
    if exit_code and not is_alone and not errors and all(each.result != "fail" for each in answers):
        answers[-1:] = [read(last, exit_code=exit_code)]
    if errors and not answers:
        return None, unclear, errors
    if len(answers) == 1 and (is_alone or not errors):
        return answers[0], unclear, errors
    whole = combined(answers, doubtful=bool(unclear or errors))
    whole.cut_short |= whole.result == "fail" and bool(unclear or errors)
    return whole, unclear, errors


def _own_patterns() -> Sequence[Pattern]:
    """Loading the settings takes longer than all the rest, so it is done only if they may hold a pattern."""
    written = locations.read_config(file) if (file := locations.config_file()) else {}
    variables = [name for name in os.environ if name.upper().startswith("LOOPWARDEN_TRIAGE")]
    # A misspelt table of patterns must still be refused, and not be passed over in silence.
    misspelt = [table for table in written.values() if isinstance(table, dict) and "patterns" in table]
    if not (variables or misspelt or {"triage", "patterns"} & set(written)):
        return ()
    from loopwarden.settings import load_settings

    return load_settings().triage.compiled()


def _files_named(names: Sequence[str]) -> tuple[list[tuple[str, bool]], list[str]]:
    """Give each file once, with whether only a folder led to it, and an error for each name without any."""
    from loopwarden.evidence.archives import may_hold_results

    files: dict[str, tuple[str, bool]] = {}
    errors: list[str] = []

    def report(error: OSError) -> None:
        errors.append(f"cannot read {error.filename}: {error.strerror}")

    for name in names:
        is_glob = not os.path.lexists(name) and re.search(r"[*?[]", name)
        paths = sorted(glob.glob(name, recursive=True)) if is_glob else [name]  # noqa: PTH207
        found = []
        for path in paths:
            if path == "-" or not Path(path).is_dir():
                found.append((path, False))
                continue
            for folder, folders, inside in os.walk(path, onerror=report):
                folders[:] = sorted(each for each in folders if each[0] != "." and each != "node_modules")
                named = (Path(folder, each) for each in sorted(inside) if may_hold_results(each))
                # Reading a pipe would wait for ever. A link that leads nowhere is kept, to be reported.
                found += [(str(each), True) for each in named if each.is_file() or not each.exists()]
        if not found:
            errors.append(f"{name} holds no log or report" if paths else f"no file matches {name}")
        for path, in_folder in found:
            key = os.path.realpath(path)
            files[key] = path, in_folder and files.get(key, (path, True))[1]
    return list(files.values()), errors


def _is_unrelated(name: str, output: bytes, answer: Triage) -> bool:
    """True if a file in a folder is something else, such as notes or a whole coverage report."""
    from xml.parsers import expat

    from loopwarden.evidence.archives import RESULT_SUFFIXES
    from loopwarden.evidence.completeness import marks_a_failure

    suffix = Path(name).suffix.lower()
    if answer.tool or suffix not in (".xml", ".json"):
        return not answer.tool and answer.result == "unknown" and suffix not in RESULT_SUFFIXES
    try:
        expat.ParserCreate().Parse(output, True) if suffix == ".xml" else json.loads(output)
    except (expat.ExpatError, LookupError, ValueError, RecursionError):
        return False
    return not marks_a_failure(output)


def _both_ends(stream: BinaryIO) -> bytes:
    """Read the start and the end of a stream, so that memory stays bounded."""
    chunks = iter(partial(stream.read, _CHUNK), b"")
    head = list(islice(chunks, _KEPT_CHUNKS))
    return b"".join((*head, *deque(chunks, maxlen=_KEPT_CHUNKS)))


def _headline(answer: Triage) -> str:
    counts = {kind: getattr(answer, kind) for kind in ("failed", "passed", "skipped", "deselected")}
    none_ran = ["no test ran"] if answer.result == "unknown" and answer.passed == 0 else []
    counted = ", ".join(none_ran + [f"{count} {kind}" for kind, count in counts.items() if count])
    return "  ".join(filter(None, (answer.result.upper(), answer.tool or "no known tool", counted)))


def _triage_lines(answer: Triage) -> Iterator[str]:
    yield _headline(answer)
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


def _without_commands(text: str) -> str:
    """Put a zero-width space into whatever a CI runner would obey."""
    return _COMMAND.sub(rf"\1\2{_ZERO_WIDTH}", text)


def _markdown(answer: Triage, notes: list[str]) -> str:
    """All text that comes from a log or a file's name is in code blocks."""
    from loopwarden.evidence.quoting import prose

    def block(text: str) -> str:
        return f"```text\n{_MENTION.sub(_ZERO_WIDTH, printable(text)[:4000])}\n```"

    headline = _headline(answer).replace("  ", ": ", 1).replace("  ", ", ")
    parts = [f"### {_MENTION.sub(_ZERO_WIDTH, prose(headline))}"]
    if answer.result == "fail":
        stage = f"Stage: {answer.stage}. " if answer.stage else ""
        parts.append(f"{stage}Category: {answer.category}. Fingerprint: `{answer.fingerprint}`.")
    if answer.cut_short or answer.truncated:
        parts.append("The output is incomplete, or was read in part, so more may fail than is shown.")
    if notes:
        parts += ["**These inputs rule out a pass**", block("\n".join(notes))]
    if answer.failures:
        shown = answer.failures
        parts.append("**Failures**")
        parts += (
            block(f"{each.id}\n{indent(each.message, '    ')}".rstrip()) for each in shown[:_SHOWN_FAILURES]
        )
        parts += [f"{len(shown) - _SHOWN_FAILURES} more are not shown."] * (len(shown) > _SHOWN_FAILURES)
    if answer.flaky:
        parts += ["**Failed, and passed when run again**", block("\n".join(answer.flaky))]
    if answer.excerpt and answer.result != "pass":
        parts += ["<details><summary>Excerpt</summary>", block(answer.excerpt), "</details>"]
    return "\n\n".join(parts) + "\n"


def _annotations(answer: Triage, notes: list[str]) -> str:
    checkout = _Checkout()
    failures = answer.located or [LocatedFailure(each.id, each.message, []) for each in answer.failures]
    lines = []
    for failure in failures[:_MOST_ANNOTATIONS]:
        place = checkout.find(failure)
        where = {"file": place.path, "line": place.line} if place else {}
        lines.append(_annotation("error", failure.message or failure.id, **where, title=failure.id))
    lines += (_annotation("error", note, title="loopwarden triage") for note in notes[:_MOST_ANNOTATIONS])
    flaky = answer.flaky[:_MOST_ANNOTATIONS]
    lines += (_annotation("warning", "It failed, and passed when run again.", title=test) for test in flaky)
    if answer.result == "unknown" and not notes:
        lines.append(
            _annotation(
                "warning", "The output shows neither a pass nor a failure.", title="loopwarden triage"
            )
        )
    return "\n".join(
        [*dict.fromkeys(lines), _without_commands(printable(" ".join(_headline(answer).split())))]
    )


def _annotation(level: str, message: str, **properties: object) -> str:
    """Write a workflow command, escaped as GitHub's runner unescapes it."""

    def escaped(text: str, special: str) -> str:
        return "".join(
            f"%{ord(each):02X}" if each in special else each for each in _without_commands(printable(text))
        )

    named = ",".join(
        f"{name}={escaped(str(value), _IN_PROPERTIES)}" for name, value in properties.items() if value
    )
    return f"::{level} {named}::{escaped(message, _IN_MESSAGES)}"


class _Checkout:
    """Turns the paths in a log into paths from the top of the repository, which an annotation needs."""

    def __init__(self) -> None:
        self._top = Path(os.environ.get("GITHUB_WORKSPACE") or Path.cwd()).resolve()

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for folder, folders, names in os.walk(self._top):
            folders[:] = [each for each in folders if each[0] != "." and not _LIBRARY.match(f"{each}/")]
            start = Path(folder).relative_to(self._top)
            for name in names:
                files[name].append((start / name).as_posix())
        return files

    def find(self, failure: LocatedFailure) -> SourcePlace | None:
        """Prefer a file that is here. If there is no checkout, believe a relative path."""
        spelt = (
            SourcePlace(each.path.replace("\\", "/").removeprefix("file://"), each.line)
            for each in failure.places
        )
        places = [each for each in spelt if not _LIBRARY.search(each.path)]
        for place in places:
            if path := self._path_of(place.path, failure.id):
                return SourcePlace(path, place.line)
        for place in places:
            path = _HOSTED_WORKSPACE.sub("", place.path.removeprefix(f"{self._top}/")).removeprefix("./")
            if path.startswith("/") and path.endswith("/" + failure.id.partition(":")[0]):
                path = failure.id.partition(":")[0]
            is_file = place.line or "/" in path or failure.id.startswith(f"{path}:")
            if is_file and not re.match(r"[/<]|\w:|\.\./", path):
                return SourcePlace(path, place.line)
        return None

    def _path_of(self, spelt: str, failure_id: str) -> str | None:
        """A tool may give only a file's name, or its path on another machine."""
        here = Path(os.path.normpath(Path.cwd() / spelt))
        if here.is_relative_to(self._top) and os.path.isfile(here):  # noqa: PTH113 (it may be too long a name)
            return here.relative_to(self._top).as_posix()
        spelt = "/" + spelt.removeprefix("./")
        namesakes = self._files_by_name.get(spelt.rpartition("/")[2], [])
        found = [path for path in namesakes if f"/{path}".endswith(spelt)]
        found = found or sorted((path for path in namesakes if spelt.endswith(f"/{path}")), key=len)[-1:]
        if len(found) > 1:  # The id of a test in Go or Java names its package.
            words = set(re.findall(r"\w+", failure_id))
            found = [path for path in found if Path(path).parent.name in words]
        return found[0] if len(found) == 1 else None
