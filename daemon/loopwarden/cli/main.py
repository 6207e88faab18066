"""The ``loopwarden`` program: finds the command, runs it, and turns errors into exit codes."""

import atexit
import gc
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import click

from loopwarden.cli import example
from loopwarden.cli.display import printable
from loopwarden.errors import BadInput, LoopwardenError, UsageError
from loopwarden.locations import CONFIG_VARIABLE

# Each command is "module:attribute". A module is imported only when its command is needed.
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
        "approve": "steering:approve",
        "ack": "steering:ack",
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
        "triage": "triage:triage",
        "flaky": "reports:flaky",
        "failures": "reports:failures",
        "pr": "pull_requests:pr",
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
_LOCATIONS = {name: where for group in COMMANDS.values() for name, where in group.items()}


def _use_config(_context: click.Context, _option: click.Parameter, file: str | None) -> None:
    # The environment passes the choice on to any daemon or hook that this command starts.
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


def _add_config_option(command: click.Command) -> None:
    if not any(parameter.name == "config" for parameter in command.params):
        config_option(command)
    for subcommand in getattr(command, "commands", {}).values():
        _add_config_option(subcommand)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_LOCATIONS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _LOCATIONS:
            return None
        module, _, attribute = _LOCATIONS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"loopwarden.cli.{module}"), attribute)
        _add_config_option(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _LOCATIONS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            nearest = "".join(
                f" Did you mean {name!r}?" for name in get_close_matches(args[0], _LOCATIONS, n=1)
            )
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
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=example("loopwarden demo", "loopwarden init"),
)
@config_option
@click.version_option(package_name="loopwarden", message="loopwarden %(version)s")
def program() -> None:
    """Notices when a coding agent loops, and stops it with evidence.

    LOOP is a name that `status` shows, or a folder such as ./shop. By default, it is $LOOPWARDEN_LOOP or the
    current folder's loop. Set NO_COLOR for output with no colours.
    """


@click.command(epilog=example('eval "$(loopwarden completion bash)"', "loopwarden completion fish | source"))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script."""
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "loopwarden", "_LOOPWARDEN_COMPLETE", f"{shell}_source")


def main() -> NoReturn:
    atexit.register(gc.freeze)  # Looking for garbage on the way out would add a tenth to a short command.
    gc.set_threshold(20_000)  # Few objects form cycles here, so looking every 700 is wasted work.
    run(program)


def run(command: click.Command) -> NoReturn:
    """Run a command and exit. Click's own error handling is bypassed, as its codes 1 and 2 are verdicts."""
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
        if isinstance(error, FileNotFoundError) and _current_folder_is_gone():
            click.echo(f"{name}: the current folder no longer exists; change to one that does", err=True)
            sys.exit(BadInput.exit_code)
        import traceback

        traceback.print_exc()
        click.echo(f"{name}: this is a bug; please report it with the lines above", err=True)
        sys.exit(LoopwardenError.exit_code)
    sys.exit(0)


def _current_folder_is_gone() -> bool:
    """This happens to a shell whose worktree was removed."""
    try:
        Path.cwd()
    except FileNotFoundError:
        return True
    return False
