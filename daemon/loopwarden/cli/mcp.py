"""``mcp``: the server that ``install`` registers with each client."""

import click

from loopwarden.cli.options import example


@click.command(epilog=example("claude mcp add --scope user loopwarden -- loopwarden mcp"))
def mcp() -> None:
    """Serve MCP on standard input and output.

    The tools are status, wait_for_notice, log_attempt, reset, rollback and report.
    """
    from loopwarden.agents.mcp_server import make_server

    make_server().run()
