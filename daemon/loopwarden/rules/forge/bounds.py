"""Keeps what a forge loop stores small, whatever its events hold."""

from hashlib import blake2b

from msgspec.json import encode
from msgspec.structs import replace

from loopwarden.model.triage import Failed, Triage

_EXCERPT = 1200
_ID = 160
_MESSAGE = 120


def key(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=5).hexdigest()


def size(value: object) -> int:
    return len(encode(value))


def clip(text: str, limit: int) -> str:
    """At most ``limit`` bytes once stored. Texts that differ only in what is cut stay different."""
    kept = text[:limit].encode(errors="replace").decode()
    if kept == text and size(kept) - 2 <= limit:
        return text
    room = limit - 14
    while (stored := size(kept) - 2) > room:
        kept = kept[: len(kept) * room // stored]
    return f"{kept}…#{key(text)}"


def commit_key(sha: str) -> str:
    return key(sha.lower())


def compact(triage: Triage, room: int) -> Triage:
    """As many failures as fit; ``truncated`` says that there were more."""
    kept: list[Failed] = []
    for failure in sorted(triage.failures, key=lambda failure: failure.id):
        short = Failed(clip_id(failure.id), clip(failure.message, _MESSAGE))
        room -= size(short)
        if room < 0:
            break
        kept.append(short)
    return replace(
        triage,
        tool=triage.tool and clip(triage.tool, 40),
        failures=kept,
        failed=max(triage.failed or 0, len(triage.failures)),
        excerpt=clip(triage.excerpt, _EXCERPT),
        truncated=len(kept) < len(triage.failures),
        flaky=[],
        refused=None,
    )


def clip_id(test: str) -> str:
    return clip(test, _ID)
