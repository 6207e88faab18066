"""What has been asked of collaborators about each loop."""

from msgspec import Struct

from loopwarden.engine.runtime import Runtime
from loopwarden.engine.shelf import Shelf
from loopwarden.reports.package import Consultation, Failure


class Question(Struct, kw_only=True):
    """What a request needs until it is closed."""

    site: str
    """The daemon that asks."""
    prompt: str
    report: str
    fallback: str | None = None
    failure: Failure | None = None
    files: list[str] = []
    starts: int = 0


class Ledger(Struct):
    consultations: list[Consultation] = []
    """Oldest first. Only the last can be open."""
    question: Question | None = None


def ledgers(runtime: Runtime) -> Shelf[Ledger]:
    return Shelf(runtime.store, "consultations", Ledger, runtime.settings.retention.loops)
