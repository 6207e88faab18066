"""``install``, ``uninstall``, ``hook`` and ``mcp``: the commands that connect an agent client."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopwarden import locations
from loopwarden.cli import example, json_option
from loopwarden.cli.display import print_json, print_text
from loopwarden.errors import LoopwardenError

if TYPE_CHECKING:
    from loopwarden.agents.clients.base import AgentClient
    from loopwarden.agents.install.installer import InstallPlan

NO_SINK = "No sink would reach a person, so an escalation would go unheard. `loopwarden init` sets one up."


def _complete_client(_context: click.Context, _parameter: click.Parameter, prefix: str) -> list[str]:
    from loopwarden.agents.clients import CLIENTS

    return [name for name in CLIENTS if name.startswith(prefix)]


client_argument = click.argument("client", shell_complete=_complete_client)
project_option = click.option(
    "--project", is_flag=True, help="Change this repository's settings, not your own."
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")


@click.command(epilog=example("loopwarden install claude-code", "loopwarden install codex --project --yes"))
@client_argument
@project_option
@dry_run_option
@click.option("--yes", "-y", is_flag=True, help="Tell Codex to trust the hooks, without asking.")
@json_option
def install(client: str, project: bool, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Add loopwarden's hooks and MCP server to an agent client.

    CLIENT is claude-code, codex, gemini-cli, opencode, copilot-cli or cursor. Whatever else is in the
    settings stays.
    """
    from loopwarden.agents.clients import client_named
    from loopwarden.agents.install import installer
    from loopwarden.settings import load_settings
    from loopwarden.settings.root import reaches_a_person

    agent, folder = client_named(client), _project_folder(project)
    is_heard = reaches_a_person(load_settings())
    needs_trust = installer.needs_trust(agent, folder)
    trust = needs_trust and (yes or (not dry_run and _agrees_to_trust(agent, folder)))
    plan = installer.plan_install(agent, folder, trust)
    if not dry_run:
        plan.apply()
    warnings = []
    if obstacle := installer.inspect(agent, folder).obstacle:
        warnings.append(f"The hooks will not run: {obstacle}.")
    if needs_trust and not trust:
        cure = "add --yes, or trust them in its `/hooks`"
        warnings.append(f"{agent.title} skips hooks until they are trusted: {cure}.")
    if not is_heard:
        warnings.append(NO_SINK)
    if folder and plan.changes:
        warnings.append("These files name paths on this machine, so keep them out of version control.")
    done = "are installed; sessions that start from now on have them"
    _print_changes(
        agent, plan, dry_run, as_json, done if plan.changes else "were installed already", warnings
    )


@click.command(epilog=example("loopwarden uninstall claude-code"))
@client_argument
@project_option
@dry_run_option
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
@json_option
def uninstall(client: str, project: bool, dry_run: bool, as_json: bool) -> None:
    """Remove loopwarden's hooks and MCP server from an agent client.

    A file that nobody has changed since `install` is put back byte for byte.
    """
    from loopwarden.agents.clients import client_named
    from loopwarden.agents.install import installer

    agent = client_named(client)
    plan = installer.plan_uninstall(agent, _project_folder(project))
    if not dry_run:
        plan.apply()
    done = "are removed" if plan.changes else "were not installed"
    _print_changes(agent, plan, dry_run, as_json, done, [])


@click.command(epilog=example("loopwarden hook claude-code < payload.json"))
@client_argument
def hook(client: str) -> None:
    """Answer one hook call from standard input.

    It exits 0 whatever becomes of the call. `install` registers a faster equivalent.
    """
    from loopwarden.agents import shim
    from loopwarden.agents.clients import client_named

    name = client_named(client).name
    try:
        socket = str(locations.socket_path(locations.state_dir()))
    except LoopwardenError:
        socket = ""
    sys.stdout.buffer.write(shim.main(name, "command", socket))


@click.command(epilog=example("claude mcp add --scope user loopwarden -- loopwarden mcp"))
def mcp() -> None:
    """Serve MCP on standard input and output.

    The tools are status, wait_for_notice, log_attempt, reset, rollback and report.
    """
    from loopwarden.agents.mcp_server import make_server

    make_server().run()


def _project_folder(project: bool) -> Path | None:
    from loopwarden.workspace.places import Places

    return Places().locate(Path.cwd()).root if project else None


def _agrees_to_trust(client: "AgentClient", folder: Path | None) -> bool:
    what = f"these hooks and in the project {folder}" if folder else "these hooks"
    question = f"{client.title} runs only hooks that you trust. Record your trust in {what}?"
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        click.echo(err=True)
        return False


def _print_changes(
    client: "AgentClient", plan: "InstallPlan", dry_run: bool, as_json: bool, done: str, warnings: list[str]
) -> None:
    if as_json:
        changed = [str(path) for path in plan.changes]
        print_json({"client": client.name, "dry_run": dry_run, "changed": changed, "warnings": warnings})
        return
    for path, text in plan.changes.items():
        verb = "remove" if text is None else "create" if plan.before[path] is None else "change"
        print_text(f"Would {verb} {path}" if dry_run else f"{verb.capitalize()}d {path}")
        if dry_run and text is not None:
            print_text(_difference(plan.before[path] or "", text))
    if dry_run:
        click.echo("Nothing was changed." if plan.changes else "There is nothing to change.")
    else:
        click.echo(f"The hooks for {client.title} {done}.")
    for warning in warnings:
        print_text(warning)


def _difference(old: str, new: str) -> str:
    """A diff with no context lines, since those may hold the user's keys."""
    from difflib import unified_diff

    from loopwarden.evidence.secrets import mask_secrets

    lines = list(unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm=""))[2:]
    return mask_secrets("\n".join(f"  {line}" for line in lines if not line.startswith("@@")))
