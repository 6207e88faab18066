"""Finds and reads card files, and records which exact texts this user has approved.

Approvals stay in the state folder, so neither a commit nor someone who shares the store can make a command
run on this machine.
"""

import contextlib
import fcntl
import os
import shlex
import shutil
import time
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TextIO

from msgspec import Struct
from pydantic import ValidationError

from loopwarden.cards.card import Card, contradictions
from loopwarden.cards.state import CardState, load_state, read_json, write_json
from loopwarden.errors import BadInput, Unreachable
from loopwarden.locations import decode_text
from loopwarden.settings import describe_error, dotted_key
from loopwarden.text import explain_toml_error
from loopwarden.workspace.places import Places, real_path

_MAX_BYTES = 2**20
_LOCK_WAIT_SECONDS = 5.0


class BadCard(BadInput):
    def __init__(self, path: Path, problems: Iterable[str]) -> None:
        self.problems = list(problems)
        super().__init__("\n  ".join([f"the card {path} cannot run:", *self.problems]))


class NotApproved(BadInput):
    pass


class CardBusy(Unreachable):
    pass


@dataclass(frozen=True)
class CardFile:
    """A card as read at one moment. This text is what is approved and run, even if the file changes."""

    path: Path
    text: str
    card: Card
    root: Path
    """The top of the card's repository."""
    home: Path
    """The card's folder inside the git folder, where every daemon finds it and no commit includes it."""

    @property
    def digest(self) -> str:
        return sha256(self.text.encode()).hexdigest()

    @property
    def key(self) -> str:
        return key_of(self.path)

    @property
    def folder(self) -> Path:
        return self.root / self.card.isolation.folder

    @property
    def state_file(self) -> Path:
        named = self.card.state.file
        return self.path.parent / os.path.expanduser(named) if named else self.home / "state.json"  # noqa: PTH111

    def load_state(self) -> CardState:
        return load_state(self.state_file, self.card.name)

    def is_running(self) -> bool:
        """Probes with a shared lock. A run's lock is exclusive, so a probe is never mistaken for a run."""
        with self._open_lock() as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a card from overlapping itself. The kernel frees the lock of a process that is killed."""
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        with self._open_lock() as lock:
            while not _try_lock(lock, fcntl.LOCK_EX):
                if self.is_running() or time.monotonic() > deadline:
                    raise CardBusy(f"{self.card.name} is running; try again once it has ended")
                time.sleep(0.001)
            yield

    def _open_lock(self) -> TextIO:
        self.home.mkdir(parents=True, exist_ok=True)
        return (self.home / "lock").open("a+")


def _try_lock(lock: TextIO, mode: int) -> bool:
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def key_of(path: Path) -> str:
    return sha256(os.fsencode(real_path(path))).hexdigest()[:12]


def read_card_text(path: Path) -> str:
    """Line endings are normalised, because git may change them and an approval should survive that."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise BadCard(path, ["it is larger than 1 MB"])
        return decode_text(content)
    except OSError as error:
        raise BadCard(path, [f"cannot read it: {error.strerror}"]) from None
    except UnicodeError:
        raise BadCard(path, ["it is not UTF-8 text"]) from None


def parse_card(text: str, path: Path) -> Card:
    try:
        card = Card.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadCard(path, [f"it is not TOML: {explain_toml_error(error, text)}"]) from None
    except ValidationError as error:
        faults = (f"{dotted_key(each['loc'])}: {describe_error(each, Card)}" for each in error.errors())
        raise BadCard(path, faults) from None
    if problems := list(contradictions(card)):
        raise BadCard(path, problems)
    return card


def read_card(path: Path) -> CardFile:
    path = real_path(path)
    text = read_card_text(path)
    card, place = parse_card(text, path), Places().locate(path)
    if place.git is None:
        raise BadCard(path, ["it is not in a git repository, and a card works on the one that holds it"])
    inside = sha256(os.fsencode(path.relative_to(place.root))).hexdigest()[:8]
    return CardFile(path, text, card, place.root, place.git.own / "loopwarden" / f"{path.stem[:64]}-{inside}")


class Approval(Struct, frozen=True, kw_only=True):
    path: Path
    name: str
    text: str
    time: float
    by: str | None = None
    """Who approved it."""


class Approvals:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir

    def folder(self, path: Path) -> Path:
        """The folder that holds a card's approval and the state of its triggers."""
        return self._state_dir / "cards" / key_of(path)

    def of(self, path: Path) -> Approval | None:
        return _read_approval(self.folder(path) / "approval.json")

    def with_key(self, key: str) -> Approval | None:
        return next((each for each in self.all() if key_of(each.path) == key), None)

    def all(self) -> list[Approval]:
        found = filter(None, map(_read_approval, self._state_dir.glob("cards/*/approval.json")))
        return sorted(found, key=lambda approval: (approval.name, approval.path))

    def grant(self, file: CardFile, by: str | None = None) -> None:
        self._state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        approval = Approval(path=file.path, name=file.card.name, text=file.text, time=time.time(), by=by)
        write_json(self.folder(file.path) / "approval.json", approval)

    def revoke(self, path: Path) -> None:
        if self.of(path) is None:
            raise BadInput(f"{path} is not approved")
        (self.folder(path) / "approval.json").unlink()
        shutil.rmtree(self.folder(path), ignore_errors=True)  # The card's scheduler may still write here.

    def require(self, path: Path, text: str | None = None) -> None:
        """Raises NotApproved unless ``text``, by default the file's current text, is approved."""
        approval, command = self.of(path), f"loopwarden card approve {shlex.quote(str(path))}"
        if approval is None:
            raise NotApproved(f"the card is not approved, so nothing runs; read it, then: {command}")
        if approval.text != (read_card_text(path) if text is None else text):
            raise NotApproved(f"the card has changed since it was approved; read it, then: {command}")

    def locate(self, card: str | Path) -> Path:
        """Finds a card's file, given its path, an approved card's name, or the NAME of `loops/NAME.toml`."""
        if Path(card).is_file():
            return Path(card)
        named = [each.path for each in self.all() if each.name == str(card)]
        if (here := default_path(str(card))).is_file():
            # Another repository's card of that name must not be approved or run in place of this one.
            named = [path for path in named if _repository(path) == _repository(here)] or [here]
        if len(named) > 1:
            raise BadInput(f"several cards are named {card}; give one of: {', '.join(map(str, named))}")
        return named[0] if named else Path(card)

    def open(self, card: str | Path) -> CardFile:
        return read_card(self.locate(card))

    def within(self, folder: Path) -> list[CardFile]:
        """The approved cards of the folder's repository that can still be read."""
        root, files = Places().locate(folder).root, []
        for approval in self.all():
            with contextlib.suppress(BadInput):
                files.append(read_card(approval.path))
        return [file for file in files if file.root == root]


def default_path(name: str) -> Path:
    return Path("loops", f"{name}.toml")


def _repository(file: Path) -> Path:
    """A path that is the same for all the worktrees of a repository."""
    place = Places().locate(real_path(file).parent)
    return real_path(place.git.common) if place.git else place.root


def _read_approval(file: Path) -> Approval | None:
    """A damaged approval counts as none."""
    with contextlib.suppress(BadInput):
        return read_json(file, Approval)
    return None
