"""``review``: the look back over a card or a run."""

from pathlib import Path

import click

from loopwarden.cli.options import example, json_option, print_answer
from loopwarden.client import Client
from loopwarden.locations import state_dir


@click.command(epilog=example("loopwarden review", "loopwarden review loops/type-errors.toml"))
@click.argument("subject", required=False, metavar="[CARD | RUN]")
@json_option
def review(subject: str | None, as_json: bool) -> None:
    """Look back over a card or a run, and propose the card's next version.

    By default it takes what ran last in this repository.
    """
    import msgspec

    from loopwarden.cards.approvals import Approvals
    from loopwarden.cards.review import latest_card, look_back, review_report, state_of_run
    from loopwarden.cards.state import Counters, load_state
    from loopwarden.driver.records import Runs, jsonable

    approvals, runs = Approvals(state_dir()), Runs(state_dir())
    if subject is None:
        file = latest_card(approvals, runs, Path.cwd())
    else:
        is_card = subject.endswith(".toml") or approvals.locate(subject).is_file()
        file = approvals.open(subject) if is_card else None
    if file:
        found = look_back(load_state(file.state_file, file.card.name), file.card)
    else:
        record, client = runs.find(subject, Path.cwd()), Client()
        spent = msgspec.convert(client.get("/v1/spent", loop=record.loop), Counters)
        found = look_back(
            state_of_run(record, client.get("/v1/check", loop=record.loop)["summary"], spent), None
        )
    print_answer(as_json, jsonable(found), review_report(found))
