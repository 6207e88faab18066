"""Reads a card's file, and says where everything that belongs to it is kept."""

import contextlib
import fcntl
import os
import time
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TextIO

from pydantic import ValidationError

from loopwarden.cards.card import Card
from loopwarden.cards.coherence import contradictions
from loopwarden.errors import BadInput, Unreachable
from loopwarden.locations import decode_text
from loopwarden.settings.loading import describe_error, dotted_key
from loopwarden.text import explain_toml_error
from loopwarden.workspace.places import Places, real_path

_LARGEST = 2**20
_LONGEST_LOOK_SECONDS = 5.0


class BadCard(BadInput):
    def __init__(self, path: Path, problems: Iterable[str]) -> None:
        self.problems = list(problems)
        super().__init__("\n  ".join([f"the card {path} cannot run:", *self.problems]))


class AtWork(Unreachable):
    pass


@dataclass(frozen=True)
class CardFile:
    """A card as it was read once. What is approved, and what runs, is this text and no later one."""

    path: Path
    text: str
    card: Card
    root: Path
    """The top of its repository."""
    home: Path
    """In the git folder, where every daemon that has the repository finds it and no commit does."""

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

    def is_at_work(self) -> bool:
        """A look shares the lock and a run has it alone, so that neither is taken for the other."""
        with self._lock() as lock:
            return not _takes(lock, fcntl.LOCK_SH)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """A card never overlaps itself. The kernel frees the lock of a process that is killed."""
        deadline = time.monotonic() + _LONGEST_LOOK_SECONDS
        with self._lock() as lock:
            while not _takes(lock, fcntl.LOCK_EX):
                if self.is_at_work() or time.monotonic() > deadline:
                    raise AtWork(f"{self.card.name} is running; try again once it has ended")
                time.sleep(0.001)
            yield

    def _lock(self) -> TextIO:
        self.home.mkdir(parents=True, exist_ok=True)
        return (self.home / "lock").open("a+")


def _takes(lock: TextIO, mode: int) -> bool:
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def key_of(path: Path) -> str:
    return sha256(os.fsencode(real_path(path))).hexdigest()[:12]


def text_of(path: Path) -> str:
    """Line ends are git's to change, so they are no part of the content."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST + 1)
        if len(content) > _LARGEST:
            raise BadCard(path, ["it is larger than 1 MB"])
        return decode_text(content)
    except OSError as error:
        raise BadCard(path, [f"cannot read it: {error.strerror}"]) from None
    except UnicodeError:
        raise BadCard(path, ["it is not UTF-8 text"]) from None


def parse(text: str, path: Path) -> Card:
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


def read_card(path: Path, text: str | None = None) -> CardFile:
    path = real_path(path)
    text = text_of(path) if text is None else text
    card, place = parse(text, path), Places().locate(path)
    if place.git is None:
        raise BadCard(path, ["it is not in a git repository, and a card works on the one that holds it"])
    inside = sha256(os.fsencode(path.relative_to(place.root))).hexdigest()[:8]
    return CardFile(path, text, card, place.root, place.git.own / "loopwarden" / f"{path.stem[:64]}-{inside}")
