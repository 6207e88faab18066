"""Which daemon has which sinks, and through which consumer group each is fed.

Sinks with the same name and settings share a group, so each notice goes out once. A sink whose settings
change keeps its group, so that mending a wrong address delivers what was waiting.
"""

import os
import socket
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import pbkdf2_hmac
from uuid import uuid4

import msgspec
from msgspec import Struct

from loopwarden.settings.sink_section import SinkSection

GROUP_PREFIX = "sink:"


class Subscription(Struct, kw_only=True):
    """One sink of one daemon."""

    site: str
    sink: str
    fingerprint: str
    streams: list[str]
    expires: float
    group: str = ""


class Roster(Struct):
    seats: list[Subscription] = []

    def groups_of(self, site: str) -> dict[str, str]:
        return {seat.sink: seat.group for seat in self.seats if seat.site == site}

    def feeds(self, stream: str, group: str) -> bool:
        return any(seat.group == group and stream in seat.streams for seat in self.seats)


def enrol(roster: Roster, site: str, wanted: Sequence[Subscription], now: float) -> Roster:
    """The roster with ``wanted`` as all the seats of this site. A seat that has a group keeps it."""
    others = [seat for seat in roster.seats if seat.site != site and seat.expires > now]
    former = roster.groups_of(site)
    seated = [
        msgspec.structs.replace(seat, group=seat.group or _group(seat, others, former)) for seat in wanted
    ]
    return Roster([*others, *seated])


def _group(seat: Subscription, others: Sequence[Subscription], former: Mapping[str, str]) -> str:
    for other in others:
        if (other.sink, other.fingerprint) == (seat.sink, seat.fingerprint):
            return other.group
    if (group := former.get(seat.sink)) and all(other.group != group for other in others):
        return group
    return f"{GROUP_PREFIX}{seat.sink}:{uuid4().hex[:12]}"


def sink_of(group: str) -> str:
    return group.split(":")[1]


def fingerprint(name: str, settings: SinkSection) -> str:
    values = settings.model_dump(mode="json", exclude_unset=True, exclude={"timeout", "retry_for"})
    for key in settings.secrets():
        if (secret := getattr(settings, key)) is not None:
            values[key] = secret.get_secret_value()
    place = [socket.gethostname(), os.getuid()] if settings.is_local else []
    # A slow hash, since it is stored and the settings can hold a mail password.
    return _slow_hash(msgspec.json.encode([values, place], order="sorted"), name)


@lru_cache(maxsize=256)
def _slow_hash(content: bytes, salt: str) -> str:
    return pbkdf2_hmac("sha256", content, salt.encode(), 50_000).hex()
