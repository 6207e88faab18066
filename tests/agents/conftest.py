import shutil

import pytest

from loopwarden.agents.hooks import start as start_hooks
from loopwarden.workspace.places import Places
from loopwarden.workspace.versions import Versions
from tests.agents.playing import WITH_PYTEST, WITH_UNITTEST, Session
from tests.agents.recorded import CART, RECORDED, Hooks
from tests.support.repos import make_repo


@pytest.fixture
def shop(tmp_path, tmp_path_factory):
    model = tmp_path_factory.getbasetemp() / "model-shop"
    if not model.exists():
        make_repo(model, {"cart.py": CART}, branch="fix-cart", remote="git@forge.test:acme/shop.git")
    return shutil.copytree(model, tmp_path / "shop").resolve()


@pytest.fixture(params=RECORDED)
def client(request):
    return request.param


@pytest.fixture
async def guarded(make_runtime):
    """`guarded(**settings)` gives a runtime that serves agents."""
    opened = []

    def start(**settings):
        runtime = make_runtime(**settings)
        opened.append(Versions(runtime.settings.state_dir))
        runtime.provide(opened[-1])
        runtime.provide(Places())
        start_hooks(runtime)
        return runtime

    yield start
    for versions in opened:
        versions.close()


@pytest.fixture
async def hooks(guarded, client, shop):
    return Hooks(guarded(), client, shop)


@pytest.fixture
async def claude(guarded, shop):
    return Hooks(guarded(), "claude-code", shop)


@pytest.fixture(params=[WITH_PYTEST, WITH_UNITTEST], ids=["pytest", "unittest"])
def project(request):
    return request.param


@pytest.fixture
async def begin(guarded, tmp_path_factory):
    """`await begin(project or files, prompt)` gives a session in a new repository."""

    async def start(project, prompt="Make the tests pass", attended=False, **settings):
        files, known = (project, None) if isinstance(project, dict) else (project.files, project)
        # Not tmp_path: every file in a folder named test_* would look like a test.
        folder = make_repo(tmp_path_factory.mktemp("app"), files)
        return await Session(guarded(**settings), folder, known, attended).begin(prompt)

    return start
