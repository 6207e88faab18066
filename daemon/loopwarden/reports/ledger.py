"""What has been asked of collaborators about each loop."""

from msgspec import Struct

from loopwarden.engine.documents import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.model.report import Consultation, ReportFailure


class OpenQuestion(Struct, kw_only=True):
    """What a request needs until it is closed."""

    site: str
    """The daemon that asks."""
    prompt: str
    report: str
    fallback: str | None = None
    failure: ReportFailure | None = None
    files: list[str] = []
    starts: int = 0


class OpenQuestions(Struct):
    consultations: list[Consultation] = []
    """Oldest first. Only the last can be open."""
    question: OpenQuestion | None = None


def ledgers(runtime: Runtime) -> Collection[OpenQuestions]:
    return Collection(runtime.store, "consultations", OpenQuestions, runtime.settings.retention.loops)
