"""Where each card stands: those that are approved, and those in a repository that could be."""

import contextlib
from pathlib import Path

from msgspec import Struct

from loopwarden.cards.approvals import Approvals
from loopwarden.cards.reading import read_card, text_of
from loopwarden.cards.state import load_state
from loopwarden.cards.wording import trigger_of
from loopwarden.errors import BadInput
from loopwarden.workspace.git import fields, try_git
from loopwarden.workspace.places import Places


class CardStatus(Struct, kw_only=True):
    name: str
    path: Path
    approval: str
    """``approved``, ``unapproved`` or ``changed``."""
    status: str
    summary: str = ""
    archetype: str | None = None
    trigger: str | None = None
    state_file: Path | None = None


def statuses(approvals: Approvals, folder: Path) -> list[CardStatus]:
    paths = dict.fromkeys(
        [*(each.path for each in approvals.all()), *_cards_in(Places().locate(folder).root)]
    )
    return [_status(approvals, path) for path in paths]


def _cards_in(root: Path) -> list[Path]:
    names = try_git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.toml") or ""
    cards = []
    for path in (root / name for name in fields(names)):
        with contextlib.suppress(BadInput):
            if any(line.lstrip().startswith("archetype") for line in text_of(path).splitlines()):
                cards.append(path.resolve())
    return cards


def _status(approvals: Approvals, path: Path) -> CardStatus:
    approval = approvals.of(path)
    found = CardStatus(
        name=approval.name if approval else path.stem,
        path=path,
        approval="changed" if approval else "unapproved",
        status="broken",
    )
    try:
        file = read_card(path)
        if approval and approval.text == file.text:
            found.approval = "approved"
        state = load_state(file.state_file, file.card.name)
    except BadInput as error:
        found.summary = str(error)
        return found
    cut_short = state.status == "running" or state.attempt is not None
    at_work = file.home.exists() and file.is_at_work()
    found.status = "running" if at_work else "interrupted" if cut_short else state.status
    found.name, found.archetype, found.trigger = file.card.name, file.card.archetype, trigger_of(file.card)
    found.summary, found.state_file = state.summary, file.state_file
    return found
