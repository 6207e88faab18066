"""Follows a repository through renames and transfers, by the id that its forge gives it.

A repository's loops stay under the first name that loopwarden saw, its *home*, so that their histories,
escalations and comments stay whole. Events are moved to the home, and API calls use the current name.
"""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.forges.translation import RepositoryIdentity, Translated
from loopwarden.model.forge_state import NAMES_PREFIX, RepositoryAlias, RepositoryNames, alias_key
from loopwarden.model.names import ForgeName, forge_name
from loopwarden.store.protocol import Conflict, Snapshot, Transaction, Write

_MOST_NAMES = 8
_LIFETIME = 10 * 365 * 86400.0
"""An escalated loop is kept this long, and must still be found under its repository's new name."""


async def note_identity(runtime: Runtime, source: str, identity: RepositoryIdentity) -> str:
    """Records what a repository is called now, and returns its home."""
    name, store = identity.name, runtime.store
    id_key = alias_key(name if identity.id is None else f"{name.partition('/')[0]}#{identity.id}")
    while True:
        found = await store.load([id_key, NAMES_PREFIX + name])
        home = _home_in(found, id_key) or _home_for_new(identity, _names_in(found, name))
        loaded = found if home == name else await store.load([NAMES_PREFIX + home])
        old = _names_in(loaded, home)
        former = [each for each in old.names if each != name] if old else []
        known = runtime.settings.webhooks.get(old.source) if old else None
        reporter = old.source if old and known and known.has_credentials else source
        new = RepositoryNames([*former, name][-_MOST_NAMES:], reporter)
        if new == old and found.body_of(id_key):
            return home
        alias = Write(msgspec.json.encode(RepositoryAlias(home)), _LIFETIME)
        writes = {id_key: alias, alias_key(name): alias}
        writes[NAMES_PREFIX + home] = Write(msgspec.json.encode(new), _LIFETIME)
        versions = {
            id_key: found.version_of(id_key),
            NAMES_PREFIX + home: loaded.version_of(NAMES_PREFIX + home),
        }
        with suppress(Conflict):
            await store.commit(Transaction(versions, writes, even_if_full=True))
            return home


def moved_home(items: Iterable[Translated], home: str) -> list[Translated]:
    """Puts what a forge reported of one repository under that repository's home."""
    return [
        replace(item, loop=str(where._replace(repository=home)))
        if (where := forge_name(item.loop or "")) and where.repository != home
        else item
        for item in items
    ]


async def on_forge(runtime: Runtime, loop: str) -> ForgeName:
    """Returns a loop's pull request or branch under its repository's current name, for a call to the API."""
    if (where := forge_name(loop)) is None:
        raise BadInput(f"{loop} is not on a forge")
    return where._replace(repository=(await runtime.reader.repository_names(where.repository))[-1])


def _home_for_new(identity: RepositoryIdentity, holder: RepositoryNames | None) -> str:
    """A new repository can take the name that another gave up. It must not get that one's loops."""
    given_up = holder is not None and holder.names[-1] != identity.name
    return f"{identity.name}~{identity.id}" if given_up else identity.name


def _home_in(found: Snapshot, key: str) -> str | None:
    return msgspec.json.decode(body, type=RepositoryAlias).home if (body := found.body_of(key)) else None


def _names_in(found: Snapshot, home: str) -> RepositoryNames | None:
    body = found.body_of(NAMES_PREFIX + home)
    return msgspec.json.decode(body, type=RepositoryNames) if body else None
