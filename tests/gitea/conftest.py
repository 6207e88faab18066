import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.gitea.server import Gitea

INSTALLED = Path(__file__).resolve().parents[2] / ".tools" / "gitea" / "bin"


@pytest.fixture(scope="session")
def gitea():
    if (program := shutil.which("gitea") or shutil.which("gitea", path=INSTALLED)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "gitea is not installed; run .ci/install-gitea"
        )
    # Not under pytest's own folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="gitea-") as folder:
        server = Gitea(program, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()
