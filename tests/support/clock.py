"""A wall clock for one process, which can be set while it runs. It needs libfaketime."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

_LIBRARY = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
# Under libfaketime, time.sleep fails with EINVAL, and so does a wait for a child that has a timeout.
_SLEEP_BY_SELECT = "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds)\n"


class Clock:
    """Start the process with `env`. It sees a change within a second. Files keep their true times."""

    def __init__(self, file):
        assert _LIBRARY, "libfaketime is not installed"
        self._file = Path(file)
        self.set(hours=0)
        self._file.with_name("sitecustomize.py").write_text(_SLEEP_BY_SELECT)
        self.env = {
            "PYTHONPATH": str(self._file.parent),
            "LD_PRELOAD": str(_LIBRARY),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }

    def set(self, hours):
        """How far it is ahead of the true time."""
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{round(hours * 3600):+d}\n")
        draft.replace(self._file)

    def __enter__(self):
        """The library's shared memory goes when its maker exits. A daemon that is killed would leave it."""
        keep = "import os, sys; print(os.environ['FAKETIME_SHARED'], flush=True); sys.stdin.read()"
        self._maker = subprocess.Popen(
            [sys.executable, "-c", keep],
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.env["FAKETIME_SHARED"] = self._maker.stdout.readline().strip()
        return self

    def __exit__(self, *_):
        self._maker.communicate()


@pytest.fixture
def clock(tmp_path_factory):
    if _LIBRARY is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("libfaketime is not installed")
    with Clock(tmp_path_factory.mktemp("clock") / "offset") as made:
        yield made
