import sys
from types import SimpleNamespace

import pytest

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.install import Shim
from loopwarden.errors import Unreachable
from loopwarden.onboarding import doctor


def silent(*_, **__):
    raise Unreachable("the daemon did not answer")


@pytest.mark.parametrize(
    ("lines", "detail"), [(lambda *_, **__: [], "did not end within 0.2 s"), (silent, "did not answer")]
)
def test_a_probe_that_hangs_is_a_broken_link(monkeypatch, lines, detail):
    monkeypatch.setattr(Shim, "command", lambda _: [sys.executable, "-c", "import time; time.sleep(3)"])
    monkeypatch.setattr(doctor, "_PROBE_SECONDS", 0.2, raising=False)
    daemon = SimpleNamespace(lines=lines)
    link = doctor._proof(CLIENTS["claude-code"], daemon, None)
    assert link.state == "broken"
    assert detail in link.detail
