"""Tells a story of a repository to the real decision function."""

from datetime import UTC, datetime, timedelta
from hashlib import sha1

import msgspec

from loopwarden.engine.intake import admit
from loopwarden.model.events import Event
from loopwarden.model.forge_state import RepositoryState
from loopwarden.model.history import ResultPage
from loopwarden.model.limits import ForgeLimits, Limits
from loopwarden.model.loop import Loop
from loopwarden.model.policy import Policy
from loopwarden.rules.decide import decide

REPOSITORY = "forge.example/acme/shop"
DISK_FULL = (
    "tar: cache.tgz: Cannot write: No space left on device\n##[error]Process completed with exit code 2."
)


def failing(*tests, got=41):
    lines = [f"FAILED tests/test_cart.py::test_{test} - assert {got} == 42" for test in tests]
    heading = "=========== short test summary info ==========="
    return "\n".join([heading, *lines, f"{len(tests)} failed, {20 - len(tests)} passed in 1.20s"])


def sha(number):
    return sha1(str(number).encode()).hexdigest()


class Story:
    """Events go to ``at``, and are about the last commit pushed, unless they say otherwise."""

    def __init__(self, source="", enforce=True, **limits):
        self.policy = Policy(Limits(forge=ForgeLimits(**limits)), enforce=enforce)
        self.source, self.at, self.pushes = source, "#7", 0
        self.time = datetime(2026, 1, 5, 9, tzinfo=UTC)
        self.documents, self.seen = {}, set()
        self.outcomes, self.notices, self.tasks = [], [], []

    def take(self, item):
        self.time += timedelta(seconds=1)
        inputs = [admit(item, f"e{len(self.outcomes)}", self.time)]
        while (decision := decide(self.documents, self.seen, inputs, self.policy)).missing:
            self.documents |= dict.fromkeys(decision.missing)
        if decision.crashes:
            raise decision.crashes[0]
        self.documents |= decision.documents
        self.seen |= decision.marks
        self.outcomes += decision.outcomes
        self.notices += decision.notices
        self.tasks += [job.task for job in decision.jobs]
        return decision.outcomes[0]

    def send(self, kind, at=None, **fields):
        event = {"type": kind, "loop": REPOSITORY + (at or self.at), "source": self.source, **fields}
        return self.take(msgspec.convert(event, Event))

    def push(self, **fields):
        self.pushes += 1
        details = {"actor": "ada", "branch": "fix", "base": "main", "agent": True}
        return self.send("commit", **{**details, "sha": sha(self.pushes), **fields})

    def check(self, result, output="", name="tests", **fields):
        return self.send(
            "check", **{"sha": sha(self.pushes), **fields}, name=name, result=result, output=output
        )

    def red(self, *tests, got=41, **fields):
        self.push(**fields)
        return self.check("fail", failing(*tests, got=got))

    def wait(self, minutes):
        self.time += timedelta(minutes=minutes)
        return self.send("tick")

    def loop(self, at=None):
        return msgspec.json.decode(self.documents[f"loop:{REPOSITORY}{at or self.at}"], type=Loop)

    def state(self):
        kinds = {"loop": Loop, "repository": RepositoryState, "results": ResultPage}
        stored = ((name, body) for name, body in self.documents.items() if body)
        return {
            name: msgspec.json.decode(body, type=kinds.get(name.partition(":")[0], dict))
            for name, body in stored
        }

    def said(self, kind):
        return [notice for notice in self.notices if notice.kind == kind]

    def asked(self, kind):
        return [task for task in self.tasks if isinstance(task, kind)]

    @property
    def stands(self):
        standing = self.loop().standing
        return f"{standing.verdict} {standing.rule}" if standing.rule else str(standing.verdict)
