import os
from pathlib import Path

import pytest

from tests.clients.rig.agent import Agent
from tests.clients.rig.clients import CLIENTS
from tests.clients.rig.steps import FILES
from tests.support.repos import make_repo

INSTALLED = Path(__file__).resolve().parents[2] / ".tools" / "clients"


@pytest.fixture
def shop(tmp_path):
    return make_repo(tmp_path / "shop", FILES, branch="fix-cart", remote="https://forge.test/acme/shop.git")


@pytest.fixture(params=CLIENTS)
def name(request):
    return request.param


@pytest.fixture
def daemon(serve):
    return serve()


@pytest.fixture
def make_agent(home, shop):
    if not all((INSTALLED / client.folder / "installed").exists() for client in CLIENTS.values()):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("the agent clients are not installed; run .ci/install-clients")
    agents = []

    def make(name, model=None):
        agents.append(Agent(name, INSTALLED, home, shop, model))
        return agents[-1]

    yield make
    for each in agents:
        each.close()


@pytest.fixture
def agent(name, make_agent, daemon):
    """Installed as a user would. The client's environment says nothing of where the daemon is."""
    made = make_agent(name)
    installed = daemon.run("install", made.name, "--yes")
    assert installed.returncode == 0, installed.stderr
    return made
