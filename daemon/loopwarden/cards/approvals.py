"""Which cards this user has approved, word for word.

Approvals stay in the state folder: nobody who shares the store, and no commit, can make a command run here.
"""

import contextlib
import shlex
import shutil
import time
from pathlib import Path

from msgspec import Struct

from loopwarden.cards.documents import read_json, write_json
from loopwarden.cards.reading import CardFile, key_of, read_card, text_of
from loopwarden.errors import BadInput
from loopwarden.workspace.places import Places


class NotApproved(BadInput):
    pass


class Approval(Struct, frozen=True, kw_only=True):
    path: Path
    name: str
    text: str
    time: float


class Approvals:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir

    def folder(self, path: Path) -> Path:
        """For the card's approval, and for what the daemon keeps about its triggers."""
        return self._state_dir / "cards" / key_of(path)

    def of(self, path: Path) -> Approval | None:
        """A damaged approval is none."""
        with contextlib.suppress(BadInput):
            return read_json(self.folder(path) / "approval.json", Approval)
        return None

    def all(self) -> list[Approval]:
        found = []
        for file in self._state_dir.glob("cards/*/approval.json"):
            with contextlib.suppress(BadInput):
                found.append(read_json(file, Approval))
        return sorted(filter(None, found), key=lambda approval: (approval.name, approval.path))

    def grant(self, file: CardFile) -> None:
        self._state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        approval = Approval(path=file.path, name=file.card.name, text=file.text, time=time.time())
        write_json(self.folder(file.path) / "approval.json", approval)

    def revoke(self, path: Path) -> None:
        if self.of(path) is None:
            raise BadInput(f"{path} is not approved")
        shutil.rmtree(self.folder(path))

    def require(self, path: Path, text: str | None = None) -> None:
        """Of that text, or else of the file as it is now."""
        approval, command = self.of(path), f"loopwarden card approve {shlex.quote(str(path))}"
        if approval is None:
            raise NotApproved(f"the card is not approved, so nothing runs; read it, then: {command}")
        if approval.text != (text_of(path) if text is None else text):
            raise NotApproved(f"the card has changed since it was approved; read it, then: {command}")

    def locate(self, card: str | Path) -> Path:
        """A card's file, from its path or from the name of an approved one."""
        named = [] if Path(card).is_file() else [each.path for each in self.all() if each.name == str(card)]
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
