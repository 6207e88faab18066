"""Decides which of the daemons that share a Redis runs a card for one wake."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from loopwarden.cards.files import CardFile
from loopwarden.cards.state import Wake
from loopwarden.engine.consumers import LEASE_SECONDS, RENEW_SECONDS
from loopwarden.engine.inbox import item_id
from loopwarden.engine.publish import retry_while_down
from loopwarden.store.protocol import Conflict, Store, StoreDown, Transaction, Write
from loopwarden.workspace.git import try_git
from loopwarden.workspace.places import Places

_HEAD_START_SECONDS = 5.0
_CLAIM_TTL = 90 * 86400.0


class _ClaimRecord(Struct):
    holder: str = ""
    """The daemon and checkout that made the last claim."""
    until: float = 0.0
    """When that claim lapses, or when it ended."""
    served: float = 0.0
    """Every wake up to this time has had its run."""


class WakeClaim:
    """One daemon's claim on a wake. Unless it is renewed, it lapses and another daemon takes the wake."""

    def __init__(self, store: Store, holder: str, names: Sequence[str], wake: Wake) -> None:
        """The claim is made under all of ``names`` at once, so daemons that share any one of them compete."""
        self._store = store
        self._holder = holder
        self._keys = [f"card-claim:{item_id(name, wake.cause, wake.loop, wake.change)}" for name in names]
        self._time = 1.0 if wake.change else wake.time  # A change has no time that the daemons agree on.
        self.served_elsewhere: float | None = None
        """If another daemon has run this wake, the time up to which it has run them all."""

    async def take(self) -> bool:
        def is_free(record: _ClaimRecord, now: float) -> bool:
            if record.holder in ("", self._holder):
                return True
            if record.served >= self._time:
                self.served_elsewhere = record.served
                return False
            # The last holder has a head start, because the card's state is in its checkout.
            return now >= max(record.until, self._time) + _HEAD_START_SECONDS

        return await self._write(is_free, LEASE_SECONDS)

    async def renew_until_lost(self) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            with suppress(StoreDown):
                if not await self._write(self._is_held, LEASE_SECONDS):
                    return

    async def end(self, served: bool, next_due: float = 0.0) -> None:
        """Unless the wake was ``served``, another daemon may still run it."""
        until = max(self._time, next_due - 0.001) if served else 0.0
        await retry_while_down(lambda: self._write(self._is_held, 0, until))

    def _is_held(self, record: _ClaimRecord, _now: float) -> bool:
        return record.holder in ("", self._holder)

    async def _write(
        self, allows: Callable[[_ClaimRecord, float], bool], seconds: float, served: float = 0.0
    ) -> bool:
        while True:
            loaded, now = await self._store.load(self._keys), await self._store.now()
            records = [
                msgspec.json.decode(loaded.body_of(key) or b"{}", type=_ClaimRecord) for key in self._keys
            ]
            if not all(allows(record, now) for record in records):
                return False
            new = _ClaimRecord(self._holder, now + seconds, max(served, *(each.served for each in records)))
            writes = dict.fromkeys(self._keys, Write(msgspec.json.encode(new), _CLAIM_TTL))
            with suppress(Conflict):
                await self._store.commit(
                    Transaction({key: loaded.version_of(key) for key in self._keys}, writes)
                )
                return True


def shared_names(file: CardFile, wake: Wake) -> list[str]:
    """The names by which other checkouts know this card: its path in each of the repository's remotes."""
    homes = [each.lower() for each in Places().locate(file.path).repositories()]
    if not homes:
        homes = (try_git(file.root, "rev-list", "--max-parents=0", "HEAD") or "").split() or [str(file.root)]
        homes += [file.digest] if wake.loop else []  # The same text for the same notice is the same work.
    # A self-paced card starts again with each new version.
    version = file.digest if wake.cause == "self-paced" else ""
    return [f"{home} {file.path.relative_to(file.root)} {version}" for home in homes]
