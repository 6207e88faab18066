"""How the agent is started: a client that loopwarden knows gets hooks for this run alone."""

from pathlib import Path

from msgspec import Struct

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.setup.installer import inspect
from loopwarden.agents.setup.one_run import for_one_run
from loopwarden.driver.plan import RunPlan


class Launch(Struct, frozen=True, kw_only=True):
    command: tuple[str, ...]
    environment: dict[str, str] = {}
    client: str | None = None
    """None for an agent without hooks."""
    unhooked: str = "it has no hooks"
    """Why, if so."""
    measures: frozenset[str] = frozenset()
    """Those of ``tokens`` and ``cost`` that its hooks report."""


def launch_of(plan: RunPlan, folder: Path) -> Launch:
    """``folder`` takes the files that the client needs for this."""
    if (hooked := for_one_run(plan.agent, folder)) is None:
        return Launch(command=plan.agent)
    client = CLIENTS[hooked.client]
    if obstacle := inspect(client).obstacle or client.launch_obstacle(plan.agent[1:], plan.folder):
        return Launch(command=plan.agent, unhooked=obstacle)
    return Launch(
        command=tuple(hooked.command),
        environment=dict(hooked.environment),
        client=hooked.client,
        measures=frozenset(hooked.measures),
    )
