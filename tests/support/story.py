"""Tells the rules a story, one event at a time, through stored bytes as the engine does."""

from datetime import UTC, datetime, timedelta

from loopwarden.engine.intake import admit
from loopwarden.model.limits import Limits
from loopwarden.model.parsing import convert_event
from loopwarden.model.policy import Policy
from loopwarden.rules.decide import decide, documents_for
from loopwarden.tracking.documents import Documents

START = datetime(2026, 1, 5, 9, tzinfo=UTC)
SKIPPING = """\
diff --git a/tests/test_cart.py b/tests/test_cart.py
--- a/tests/test_cart.py
+++ b/tests/test_cart.py
@@ -1,1 +1,2 @@
+@pytest.mark.skip
 def test_total():
"""


def pytest_output(failing=(), passed=10, value=41, skipped=0):
    lines = [f"FAILED tests/test_cart.py::test_{name} - assert {value} == 42" for name in failing]
    counts = {"failed": len(lines), "passed": passed, "skipped": skipped}
    summary = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    heading = ["=========== short test summary info ==========="] if lines else []
    return "\n".join([*heading, *lines, f"{summary} in 0.12s\n"])


class Story:
    def __init__(self, name="shop", enforce=True, **limits):
        self.name, self.now = name, START
        self.policy = Policy(limits=Limits(**limits), enforce=enforce)
        self.documents, self.seen, self.notices = {}, set(), []
        self.told = self.version = 0

    @property
    def loop(self):
        return Documents(self.documents).loop(self.name)

    @property
    def standing(self):
        return self.loop.standing.verdict, self.loop.standing.rule

    def decide(self, inputs):
        wanted = documents_for(inputs)
        while wanted:
            self.documents = dict.fromkeys(wanted) | self.documents
            decision = decide(self.documents, self.seen, inputs, self.policy)
            wanted = decision.missing
        if not documents_for(inputs):
            decision = decide(self.documents, self.seen, inputs, self.policy)
        if decision.crashes:
            raise decision.crashes[0]
        self.documents.update(decision.documents)
        self.seen |= decision.marks
        self.notices += decision.notices
        return decision.outcomes

    def admit(self, fields):
        self.told += 1
        item = admit(convert_event(fields), f"e{self.told}", self.now)
        self.now = item.time
        return item

    def tell(self, kind, /, after=5, **fields):
        self.now += timedelta(seconds=after)
        return self.decide([self.admit({"type": kind, "loop": self.name, "actor": "agent"} | fields)])[0]

    def rework(self, path="shop/cart.py", **fields):
        self.version += 1
        old, new = f"rate = {self.version - 1}\n", f"rate = {self.version}\n"
        return self.tell("edit", **{"path": path, "old": old, "new": new, "digest": new} | fields)

    def run(self, command, output="", exit_code=0, **fields):
        return self.tell("command", command=command, output=output, exit_code=exit_code, **fields)

    def test(self, *failing, command="pytest -q", **counts):
        return self.run(command, pytest_output(failing, **counts), int(bool(failing)))

    def check(self, *failing, passed=10, value=41, **fields):
        output = pytest_output(failing, passed, value)
        return self.tell("check", result="fail" if failing else "pass", output=output, **fields)

    def denies(self, command):
        return self.tell("intent", command=command).deny
