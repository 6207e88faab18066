import os
import signal
from pathlib import Path

import pytest

pytest_plugins = [
    "tests.support.clock",
    "tests.support.daemon",
    "tests.support.redis_server",
    "tests.support.sentinels",
]

SHARED = Path(__file__).resolve().parents[2] / "shared"

# A background job starts with Ctrl-C ignored, and every program that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def clear_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(
            ("LOOPWARDEN_", "LOOP_", "XDG_", "GIT_", "NOTIFY_SOCKET", "CODEX_HOME", "CLAUDE_")
        ):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True, scope="session")
def own_environment():
    """A daemon that several tests share starts before `home`, and must not use a real state folder either."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        clear_environment(monkeypatch)
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the real home folder, its settings or its daemon."""
    folder = tmp_path_factory.mktemp("home")
    clear_environment(monkeypatch)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("LOOPWARDEN_AUTOSTART", "false")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
    return folder


@pytest.fixture
def shared():
    """Other people's data, which is read where it lies and never copied."""
    if not (SHARED / "data").is_dir():
        pytest.skip("there is no ../shared")
    return SHARED
