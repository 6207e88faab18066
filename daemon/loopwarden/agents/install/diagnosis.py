"""Says whether a client's hooks are in order, as far as its settings and its last call tell."""

from collections.abc import Mapping
from datetime import UTC, datetime

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.install.installer import Installation, inspect_from_afar, is_installed_elsewhere
from loopwarden.model.parts import Diagnosis, broken, ok, warn


def diagnose_installed(last_calls: Mapping[str, float]) -> list[Diagnosis]:
    """What the daemon can tell. It is in no repository, and does not have the environment of a shell."""
    diagnoses = []
    for client in CLIENTS.values():
        try:
            found, last_call = inspect_from_afar(client), last_calls.get(client.name)
        except (OSError, RuntimeError):  # A system service may have no home folder that it can read.
            continue
        if not found.installed and is_installed_elsewhere(client):
            diagnoses.append(
                diagnose_use(client, "its hooks were installed elsewhere, such as in a repository", last_call)
            )
        elif found.present or found.installed:
            fault = installation_fault(found, f"loopwarden install {client.name}")
            diagnoses.append(fault or diagnose_use(client, "its hooks are installed", last_call))
    return diagnoses


def diagnose_use(client: AgentClient, known: str, last_call: float | None) -> Diagnosis:
    """``known`` says what was found to be in order."""
    if last_call is None:
        mend = f"Start a new {client.title} session, then run `loopwarden doctor` again."
        return warn(client.name, f"{known}; the client was never heard from", mend)
    moment = datetime.fromtimestamp(last_call, UTC).astimezone()
    return ok(client.name, f"{known}; last heard from {moment:%F %H:%M}")


def installation_fault(found: Installation, install: str) -> Diagnosis | None:
    if found.obstacle:
        return broken(found.client, found.obstacle, f"Change that, then run `{install}`.")
    if not found.installed:
        return warn(found.client, "no hooks are installed, so it is not guarded", f"Run `{install}`.")
    if not found.current:
        detail = f"the hooks in {found.file} were changed, or are another installation's"
        return broken(found.client, detail, f"Run `{install}`.")
    if not found.trusted:
        return broken(found.client, "it skips the hooks: they are not trusted", f"Run `{install} --yes`.")
    return None
