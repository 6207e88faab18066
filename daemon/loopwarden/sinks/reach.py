"""Whether anyone would hear of an escalation, or of a fault in the daemon."""

from loopwarden.settings import Settings

# Nobody is told of a line in a file, and a forge hears only of its own pull requests.
_SILENT_KINDS = {"file", "forge"}


def reaches_a_person(settings: Settings, kind: str = "escalate") -> bool:
    return any(
        sink.kind not in _SILENT_KINDS and (sink.kinds is None or kind in sink.kinds)
        for sink in settings.sinks.values()
    )
