"""``completion``: the script that teaches a shell the commands."""

import click

from loopwarden.cli.options import example


@click.command(epilog=example('eval "$(loopwarden completion bash)"', "loopwarden completion fish | source"))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for completing commands in a shell."""
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "loopwarden", "_LOOPWARDEN_COMPLETE", f"{shell}_source")
