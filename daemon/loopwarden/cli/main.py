"""The ``loopwarden`` program: finds the command, runs it, and turns errors into exit codes."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import click

from loopwarden.cli.options import example, printable
from loopwarden.errors import BadInput, LoopwardenError, UsageError
from loopwarden.locations import CONFIG_VARIABLE


@click.command(epilog=example('eval "$(loopwarden completion bash)"', "loopwarden completion fish | source"))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for completing commands in a shell."""
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "loopwarden", "_LOOPWARDEN_COMPLETE", f"{shell}_source")


COMMANDS: dict[str, dict[str, str]] = {
    "Start here": {
        "demo": "onboarding:demo",
        "audit": "audit:audit",
        "init": "onboarding:init",
        "serve": "daemon:serve",
        "doctor": "onboarding:doctor",
    },
    "See": {
        "status": "status:status",
        "receipt": "status:receipt",
        "explain": "reports:explain",
        "report": "reports:report",
        "digest": "reports:digest",
        "dashboard": "status:dashboard",
        "notices": "status:notices",
        "outcomes": "status:outcomes",
    },
    "Count and recover": {
        "track": "edits:track",
        "check": "edits:check",
        "rollback": "edits:rollback",
        "reset": "steering:reset",
        "resume": "steering:resume",
        "wrong": "steering:wrong",
        "open": "steering:open_",
        "extend": "steering:extend",
        "attempt": "steering:attempt",
        "known": "steering:known",
        "solve": "reports:solve",
        "watch": "edits:watch",
        "emit": "events:emit",
        "replay": "events:replay",
    },
    "Agents": {
        "install": "agents:install",
        "uninstall": "agents:uninstall",
        "hook": "agents:hook",
        "mcp": "agents:mcp",
    },
    "CI and pull requests": {
        "triage": "ci:triage",
        "pr": "ci:pr",
        "relay": "daemon:relay",
    },
    "Drive a loop": {
        "run": "runs:run",
        "diff": "runs:diff",
        "restore": "runs:restore",
        "clean": "runs:clean",
        "card": "cards:card",
        "items": "cards:items",
        "inbox": "inbox:inbox",
        "review": "cards:review",
    },
    "Operate": {
        "config": "daemon:config",
        "service": "daemon:service",
        "sinks": "sinks:sinks",
        "pause": "daemon:pause",
        "unpause": "daemon:unpause",
        "shutdown": "daemon:shutdown",
        "export": "backup:export",
        "import": "backup:import_",
        "completion": "main:completion",
    },
}


_INTERRUPTED = 130
_PIPE_CLOSED = 141
_PLACES = {name: place for group in COMMANDS.values() for name, place in group.items()}


def _use_config(_context: click.Context, _option: click.Parameter, file: str | None) -> None:
    # Through the environment, it also reaches a daemon or a hook that this command starts.
    if file is not None:
        os.environ[CONFIG_VARIABLE] = str(Path(file).absolute())


config_option = click.option(
    "--config",
    metavar="FILE",
    callback=_use_config,
    expose_value=False,
    is_eager=True,
    help="The settings file.",
)


def _take_config(command: click.Command) -> None:
    if not any(parameter.name == "config" for parameter in command.params):
        config_option(command)
    for subcommand in getattr(command, "commands", {}).values():
        _take_config(subcommand)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_PLACES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _PLACES:
            return None
        module, _, attribute = _PLACES[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"loopwarden.cli.{module}"), attribute)
        _take_config(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _PLACES and not ctx.resilient_parsing:
            from difflib import get_close_matches

            nearest = "".join(f" Did you mean {name!r}?" for name in get_close_matches(args[0], _PLACES, n=1))
            ctx.fail(f"No such command {args[0]!r}.{nearest}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in COMMANDS.items():
            commands = [(name, self.get_command(ctx, name)) for name in names]
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{name:10}", command.get_short_help_str(90)) for name, command in commands if command]
                )


@click.group(
    "loopwarden",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=example("loopwarden demo", "loopwarden init"),
)
@config_option
@click.version_option(package_name="loopwarden", message="loopwarden %(version)s")
def program() -> None:
    """Notices when a coding agent loops, and stops it with evidence."""


def main() -> NoReturn:
    run(program)


def run(command: click.Command) -> NoReturn:
    """Click's own handling exits with 1 and 2, which here are verdicts."""
    name = command.name or ""
    try:
        if instruction := os.environ.get("_LOOPWARDEN_COMPLETE"):
            from click.shell_completion import shell_complete

            sys.exit(shell_complete(command, {}, name, "_LOOPWARDEN_COMPLETE", instruction))
        try:
            with command.make_context(
                name, sys.argv[1:], color=False if os.environ.get("NO_COLOR") else None
            ) as context:
                command.invoke(context)
        finally:
            sys.stdout.flush()
    except click.exceptions.Exit as exit_:
        sys.exit(exit_.exit_code)
    except click.ClickException as error:
        error.show()
        sys.exit(UsageError.exit_code if isinstance(error, click.UsageError) else BadInput.exit_code)
    except LoopwardenError as error:
        click.echo(f"{name}: {printable(str(error))}", err=True)
        sys.exit(error.exit_code)
    except (KeyboardInterrupt, click.Abort):
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_PIPE_CLOSED)
    except Exception as error:
        if isinstance(error, FileNotFoundError) and _has_lost_its_folder():
            click.echo(f"{name}: the current folder no longer exists; change to one that does", err=True)
            sys.exit(BadInput.exit_code)
        import traceback

        traceback.print_exc()
        click.echo(f"{name}: this is a bug; please report it with the lines above", err=True)
        sys.exit(LoopwardenError.exit_code)
    sys.exit(0)


def _has_lost_its_folder() -> bool:
    """As a shell has that was left in a worktree when that was removed."""
    try:
        Path.cwd()
    except FileNotFoundError:
        return True
    return False
