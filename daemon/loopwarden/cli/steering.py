"""The commands with which a person steers a loop. Each sends the event of its own name."""

import json
import sys
from pathlib import Path
from typing import get_args

import click

from loopwarden.cli import example, json_option, loop_argument, loop_option
from loopwarden.cli.display import print_answer, print_json, print_text, print_verdict
from loopwarden.cli.inbox import answering, result_text
from loopwarden.cli.reports import loop_or_run
from loopwarden.client import Client, LoopRef
from loopwarden.errors import BadInput, UsageError
from loopwarden.model.events import ContractKind, Gate
from loopwarden.model.names import short
from loopwarden.responses import AnswerResultJson, OutcomeJson


def send(loop: LoopRef, type_: str, **fields: object) -> OutcomeJson:
    client = Client()
    event = {"type": type_, "loop": client.loop_name(loop), "actor": "person", "source": "cli", **fields}
    with answering(client):
        return client.emit([event])[0]


def _answer(loop: LoopRef, action: str, reason: str, max_: int | None = None) -> AnswerResultJson:
    with answering(client := Client()):
        # A folder's own contract is never passed over for a run.
        if loop is None and (run := loop_or_run(None)) and not client.check()["contract"]:
            loop = run
        return client.answer_loop(loop, action, reason=reason, max=max_)


def _print_reply(reply: AnswerResultJson, as_json: bool) -> None:
    """The JSON is the event's outcome, with the reply's other keys."""
    outcome = reply["outcome"]
    if as_json:
        print_json({**(outcome or {}), **{key: value for key, value in reply.items() if key != "outcome"}})
    if outcome and (outcome["status"] == "rejected" or not as_json):
        print_result(outcome)
    if not as_json and reply["result"]:
        print_text(result_text(reply))


def _existing(loop: LoopRef) -> str | None:
    """Refuse an unknown loop. A mistyped name would get an OK while the real loop stays stopped."""
    return Client().loop(loop)["loop"] if loop else None


def print_result(outcome: OutcomeJson, as_json: bool = False) -> None:
    """Only a rejected event is an error. With any verdict, the command did what was asked."""
    if as_json:
        print_json(outcome)
    if outcome["status"] == "rejected":
        raise BadInput(outcome["reason"])
    if not as_json:
        print_verdict(outcome["verdict"], f"{short(outcome['loop'] or '-')}  {outcome['reason']}")


@click.command(epilog=example('loopwarden reset --reason "Round the total, not each line"'))
@loop_argument
@click.option("--reason", default="", help="What will be done differently. It must be new.")
@click.option(
    "--how",
    type=click.Choice(["replan", "rollback", "help"]),
    default="replan",
    show_default=True,
    help="The kind of recovery.",
)
@json_option
def reset(loop: LoopRef, reason: str, how: str, as_json: bool) -> None:
    """Recover from a stop, with a new approach."""
    print_result(send(_existing(loop), "reset", reason=reason, how=how), as_json)


@click.command(epilog=example('loopwarden resume acme/shop#7 --reason "The fixture was wrong"'))
@loop_argument
@click.option("--reason", default="", help="A note for the agent; it goes on record.")
@json_option
def resume(loop: LoopRef, reason: str, as_json: bool) -> None:
    """Lift a stop or an escalation. Only a person may.

    It says what runs next. A card goes on by itself; any other run waits until you repeat its command.
    LOOP can be a run. By default it is the current folder's, or its latest run if that is newer.
    """
    _print_reply(_answer(loop, "resume", reason), as_json)


@click.command(epilog=example('loopwarden approve --reason "Push to the branch, not to main"'))
@loop_argument
@click.option("--reason", default="", help="A note for the agent; it goes on record.")
@json_option
def approve(loop: LoopRef, reason: str, as_json: bool) -> None:
    """Open the gate at which a loop waits. Only a person may."""
    _print_reply(_answer(loop, "approve", reason), as_json)


@click.command(epilog=example("loopwarden ack 3f9c1a7e52d04b68"))
@click.argument("notice", metavar="ID")
@click.option("--actor", metavar="NAME", help="Who takes it, for the timeline. By default, you.")
@json_option
def ack(notice: str, actor: str | None, as_json: bool) -> None:
    """Acknowledge a notice.

    A notice that nobody acknowledges can become unattended, and then waits in the inbox until somebody does.
    This lifts no stop. `loopwarden notices --json` and `loopwarden inbox` show the ids.
    """
    event = {"type": "ack", "notice": notice.strip(), "actor": actor or "person", "source": "cli"}
    print_result(Client().emit([event])[0], as_json)


@click.command("open", epilog=example('loopwarden open --goal "The tests pass" --check "pytest -q" --max 3'))
@loop_argument
@click.option("--goal", required=True, help="What the work must achieve.")
@click.option("--check", required=True, metavar="CMD", help="The command that shows whether the goal is met.")
@click.option(
    "--kind",
    type=click.Choice(get_args(ContractKind)),
    default="fix",
    show_default=True,
    help="The kind of loop.",
)
@click.option("--max", type=click.IntRange(1), help="The most iterations. The default depends on --kind.")
@click.option("--minutes", type=click.FloatRange(0), help="A budget of time.")
@click.option("--tokens", type=click.IntRange(0), help="A budget of tokens.")
@click.option("--cost", type=click.FloatRange(0), help="A budget of money.")
@click.option("--allow", type=click.Choice(get_args(Gate)), multiple=True, help="Approve a gate in advance.")
@json_option
def open_(loop: LoopRef, as_json: bool, **contract: object) -> None:
    """Declare a loop's goal and check, which makes its rules strict."""
    budget = {name: contract.pop(name) for name in ("minutes", "tokens", "cost")}
    limited = {name: amount for name, amount in budget.items() if amount is not None} or None
    print_result(send(loop, "open", **contract, budget=limited), as_json)


@click.command(epilog=example('loopwarden extend --max 8 --reason "Each round fixes one more"'))
@loop_argument
@click.option("--max", "max_", type=click.IntRange(1), required=True, help="The new maximum.")
@click.option("--reason", default="", help="Why more iterations are allowed. It is required.")
@json_option
def extend(loop: LoopRef, max_: int, reason: str, as_json: bool) -> None:
    """Raise a loop's maximum of iterations. Only a person may."""
    _print_reply(_answer(loop, "extend", reason, max_), as_json)


@click.command(
    epilog=example(
        'loopwarden attempt --approach "Round each line" --result fail --learning "Lines are exact"'
    )
)
@loop_argument
@click.option("--approach", required=True, help="What was tried.")
@click.option("--hypothesis", default="", help="Why it should have worked.")
@click.option("--result", type=click.Choice(["pass", "fail", "partial"]), required=True, help="How it ended.")
@click.option("--learning", default="", help="What it showed.")
@json_option
def attempt(loop: LoopRef, as_json: bool, **entry: str) -> None:
    """Add an entry to a loop's attempt log."""
    print_result(send(loop, "attempt", **entry), as_json)


@click.group(
    epilog=example('loopwarden known add tests/test_pay.py::test_legacy --reason "Needs the old service"')
)
def known() -> None:
    """Manage the failing tests that every rule ignores."""


@known.command("add", epilog=example('loopwarden known add --reason "Red before the work began"'))
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--reason", default="", help="Why they may keep failing.")
@loop_option
@json_option
def add_known(ids: tuple[str, ...], reason: str, loop: LoopRef, as_json: bool) -> None:
    """Have every rule ignore these failing tests.

    With no ID, it adds all that fail now. An ID that ends in * stands for all that start with it.
    """
    status = Client().check(loop)
    if not (added := ids or status["failing"]):
        raise BadInput(f"nothing fails in {status['short']}; name the ids to add")
    failures = list(dict.fromkeys([*status["known"], *added]))
    _set_known(status["loop"], failures, reason or "added by a person", as_json)


@known.command("remove", epilog=example("loopwarden known remove tests/test_pay.py::test_legacy"))
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--reason", default="", help="Why they count again.")
@loop_option
@json_option
def remove_known(ids: tuple[str, ...], reason: str, loop: LoopRef, as_json: bool) -> None:
    """Have the rules count these failing tests again."""
    status = Client().check(loop)
    if unlisted := [each for each in ids if each not in status["known"]]:
        raise BadInput(f"not known in {status['short']}: {', '.join(unlisted)}")
    failures = [each for each in status["known"] if each not in ids]
    _set_known(status["loop"], failures, reason or "removed by a person", as_json)


def _set_known(loop: str, failures: list[str], reason: str, as_json: bool) -> None:
    print_result(send(loop, "known", failures=failures, reason=reason), as_json)


@known.command("list", epilog=example("loopwarden known list"))
@loop_option
@json_option
def list_known(loop: LoopRef, as_json: bool) -> None:
    """List the known failures."""
    status = Client().check(loop)
    lines = status["known"] or f"{status['short']} has no known failures."
    print_answer(as_json, {"loop": status["loop"], "known": status["known"]}, lines)


@click.command(
    epilog=example(
        'loopwarden wrong --reason "It is one long rename"', "loopwarden wrong --export alarm.jsonl"
    )
)
@loop_argument
@click.option("--reason", default="", help="Why the alarm was false.")
@click.option(
    "--export",
    "file",
    metavar="[FILE]",
    is_flag=False,
    flag_value="-",
    help="Also write the events that led to it, for `replay`; with no FILE, to standard output.",
)
@json_option
def wrong(loop: LoopRef, reason: str, file: str | None, as_json: bool) -> None:
    """Lift a false alarm, and keep its rule quiet for the episode. Only a person may."""
    if file == "-" and as_json:
        raise UsageError("--json and --export would both write to standard output; give --export a FILE")
    status = Client().loop(loop)
    if file is not None:
        _export(status["loop"], file)
    if not status["rule"]:
        if file is not None:
            return  # The alarm was lifted earlier.
        raise BadInput(
            f"{status['short']} has no warning, stop or escalation; `loopwarden status` lists all loops"
        )
    reply = _answer(status["loop"], "wrong", reason)
    if (outcome := reply["outcome"]) and outcome["status"] != "counted":
        raise BadInput(outcome["reason"])
    if file != "-":
        _print_reply(reply, as_json)
    else:
        print_text(result_text(reply), err=True)


def _export(loop: str, file: str) -> None:
    lines = Client().export_alarm(loop)
    text = "".join(f"{json.dumps(line)}\n" for line in lines)
    if file == "-":
        sys.stdout.write(text)
    else:
        try:
            Path(file).write_text(text)
        except OSError as error:
            raise BadInput(f"cannot write {file}: {error.strerror}; the alarm was not lifted") from None
    note = "The export has excerpts of code and output, with secrets masked. Read it before you share it."
    if not lines[0]["reproduces"]:
        note += (
            " Its replay gives another verdict: the limits have changed since, or its first events are gone."
        )
    click.echo(note, err=True)
