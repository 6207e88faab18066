import os
import shutil
from pathlib import Path

import pytest

from tests.systemd.machine import Machine, own_cgroup


@pytest.fixture
def machine(tmp_path):
    needs = {
        "root": os.geteuid() == 0,
        "systemd": Path("/usr/lib/systemd/systemd").exists(),
        "bubblewrap": shutil.which("bwrap"),
        "a writable cgroup v2 tree": (cgroup := own_cgroup()) and os.access(cgroup, os.W_OK),
    }
    if missing := [name for name, found in needs.items() if not found]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs {', '.join(missing)}")
    with Machine(tmp_path) as booted:
        yield booted
        init = Path(f"/proc/{booted.pid}")
    assert not booted.cgroup.exists()
    assert not init.exists()
