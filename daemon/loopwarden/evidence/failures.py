"""Turns what a tool wrote into failures that can be compared from run to run."""

from collections.abc import Sequence
from hashlib import blake2b

from loopwarden.evidence.noise import denoise
from loopwarden.evidence.parsers.reading import MAX_FAILURES, ParsedFailure
from loopwarden.evidence.text import hash32
from loopwarden.model.triage import Failed, Pattern, Stage, Triage

MAX_ID = 300
MAX_MESSAGE = 400
_WHOLE_MESSAGES = 30
_READ = 2000
_COMPARED = 1200


def fingerprint(stage: Stage | None, failures: Sequence[Failed]) -> str:
    """Return a hash that is equal for the same failures, whatever their order and noise."""
    parts = sorted({" ".join(denoise(f"{failure.id} :: {failure.message}").split()) for failure in failures})
    return _digest("\n".join((stage or "", *parts)), 8)


def failures_of(findings: Sequence[ParsedFailure], patterns: Sequence[Pattern]) -> list[Failed]:
    """Return one failure for each id, with all of its messages joined."""
    messages: dict[str, set[str]] = {}
    for finding in findings[:MAX_FAILURES]:
        # Noise varies in length, so the message is cut only after the noise is masked.
        message = denoise(_without_user_noise(finding.message[:_READ], patterns))[:_COMPARED].strip()
        messages.setdefault(_cut(finding.id.strip(), MAX_ID), set()).add(message)
    return [
        Failed(name, _cut("\n".join(sorted(filter(None, messages[name]))), MAX_MESSAGE)) for name in messages
    ]


def compact(result: Triage) -> Triage:
    """Replace the messages after the first few by hashes, which are enough to tell failures apart."""
    result.failures[_WHOLE_MESSAGES:] = [
        Failed(failed.id, f"#{hash32(failed.message):06x}"[:7])
        for failed in result.failures[_WHOLE_MESSAGES:]
    ]
    return result


def _cut(text: str, limit: int) -> str:
    """Shorten the text. A digest keeps two texts distinct if they differ only in the part that is cut."""
    return text if len(text) <= limit else f"{text[: limit - 72]} …#{_digest(text, 3)}… {text[-60:]}"


def _digest(text: str, size: int) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=size).hexdigest()


def _without_user_noise(message: str, patterns: Sequence[Pattern]) -> str:
    for pattern in patterns:
        if pattern.noise:
            message = "\n".join(pattern.noise.sub("<noise>", line) for line in message.split("\n"))
    return message
