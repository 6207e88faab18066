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
    ("hook", "seconds", "detail"),
    [("import time; time.sleep(30)", 0.2, "did not end within 0.2 s"), ("pass", 60, "did not answer")],
)
def test_a_probe_that_hangs_is_a_broken_link(monkeypatch, hook, seconds, detail):
    monkeypatch.setattr(Shim, "command", lambda _: [sys.executable, "-c", hook])
    monkeypatch.setattr(doctor, "_PROBE_SECONDS", seconds)
    daemon = SimpleNamespace(outcomes=silent)
    link = doctor._try_hook(CLIENTS["claude-code"], daemon, None)
    assert link.state == "broken"
    assert detail in link.detail


def test_only_the_probes_own_outcome_proves_the_hook(serve, monkeypatch):
    daemon, client = serve(), CLIENTS["claude-code"]
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(daemon.config))
    assert "reaches the daemon" in doctor._try_hook(client, daemon.client, None).detail

    another_call = "from loopwarden.client import Client; Client().hook('claude-code', {})"
    monkeypatch.setattr(Shim, "command", lambda _: [sys.executable, "-c", another_call])
    assert "did not reach the daemon" in doctor._try_hook(client, daemon.client, None).detail
