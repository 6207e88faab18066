import pytest
import tomlkit

from loopwarden.cards.archetypes import start_card
from loopwarden.cards.files import Approvals, read_card
from loopwarden.cards.state import load_state
from tests.driver import conftest as driver_fixtures
from tests.support.driving import agent
from tests.support.repos import git, make_repo

daemon, settings, typed = driver_fixtures.daemon, driver_fixtures.settings, driver_fixtures.typed


class Desk:
    """A repository with one card. Its checks look for files, and its agent is a shell line."""

    def __init__(self, folder, daemon, settings):
        self.folder, self.daemon, self.settings = folder, daemon, settings
        self.repo = make_repo(folder / "shop")
        self.path = self.repo / "card.toml"

    def write(self, archetype, does="true", approve=True, **tables):
        """`does` is the agent: shell text for every start, or a list of turns."""
        script = agent(self.folder, *does) if isinstance(does, list) else self._always(does)
        card = {"name": self.folder.name[-30:].strip("_"), "version": 1, "archetype": archetype, "goal": "Go"}
        card |= tables | {"stop": {"max": 20} | tables.get("stop", {})}
        card["iteration"] = {"unit": "One", "agent": [script], "backoff": 0.01} | tables.get("iteration", {})
        self.path.write_text(tomlkit.dumps(card))
        if approve:
            Approvals(self.settings.state_dir).grant(read_card(self.path))

    def _always(self, line):
        script = agent(self.folder)
        with open(script, "a") as file:  # noqa: PTH123
            file.write(f"{line}\n")
        return script

    async def run(self, wake=None):
        return (await start_card(read_card(self.path), self.settings, wake))[0]

    @property
    def state(self):
        return load_state(read_card(self.path).state_file, "")

    def statuses(self):
        return {item.id: item.status for item in self.state.items}

    def inbox(self):
        """Without what the other tests of the shared daemon left."""
        mine = [
            item for item in self.daemon.client.get("/v1/inbox")["items"] if item["id"] not in self.others
        ]
        return sorted(mine, key=lambda item: item["time"])

    def answer(self, action, **grounds):
        self.daemon.client.post(f"/v1/inbox/{self.inbox()[-1]['id']}/{action}", grounds)

    def prompt(self, number):
        return (self.folder / f"prompt-{number}").read_text()

    def files(self):
        return set(git(self.repo, "ls-tree", "--name-only", self.state.branch).split("\n")) - {"cart.py"}

    def cli(self, *words, **options):
        return self.daemon.run(*words, cwd=self.repo, **options)


@pytest.fixture
def desk(tmp_path, daemon, settings):
    made = Desk(tmp_path, daemon, settings)
    made.others = {item["id"] for item in daemon.client.get("/v1/inbox")["items"]}
    yield made
    approvals = Approvals(settings.state_dir)
    for approval in approvals.all():
        approvals.revoke(approval.path)
    daemon.client.post("/v1/cards/refresh")
