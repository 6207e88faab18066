"""``pr``: follow one pull request in the terminal."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopwarden.cli.options import (
    VERDICT_EXIT_CODES,
    example,
    json_option,
    print_answer,
    printable,
)
from loopwarden.client import Client, Json
from loopwarden.errors import LoopwardenError, UsageError
from loopwarden.text import decode

if TYPE_CHECKING:
    from loopwarden.forges.addresses import PullAddress
    from loopwarden.settings import Settings


@click.command(epilog=example("loopwarden pr https://github.com/acme/shop/pull/7 && echo 'ready to merge'"))
@click.argument("url")
@click.option(
    "--every", metavar="DURATION", help="The pause between two looks.  [default: 20s; 3m with no token]"
)
@click.option("--agent", is_flag=True, help="Judge it as an agent's pull request, whoever opened it.")
@click.option(
    "--token-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file with an API token for the host in URL.",
)
@json_option
def pr(url: str, every: str | None, agent: bool, token_file: Path | None, as_json: bool) -> None:
    """Follow a pull request until it is green, stopped or closed.

    It exits with the verdict, and needs neither a daemon nor a webhook. The token is that of the
    [webhooks.NAME] for the same host, or else GH_TOKEN or GITHUB_TOKEN for github.com and
    GITLAB_TOKEN for gitlab.com.
    """
    import asyncio

    from loopwarden.forges.addresses import target_at
    from loopwarden.settings import load_settings
    from loopwarden.settings.section import parse_duration

    settings = load_settings()
    token = decode(token_file.read_bytes()).strip() if token_file else None
    target = target_at(url, settings.webhooks.values(), os.environ, token)
    try:
        # Without a token, GitHub allows 60 requests an hour.
        pause = max(0.1, parse_duration(every or ("20s" if target.source.token else "3m")))
    except ValueError as error:
        raise UsageError(f"--every: {error}") from None
    status = asyncio.run(_follow(target, settings, pause, agent, as_json))
    line = f"{status['verdict'].upper()}  {status['short']}  {status['summary'] or 'it is green'}"
    print_answer(as_json, status, line)
    sys.exit(VERDICT_EXIT_CODES[status["verdict"]])


async def _follow(
    target: "PullAddress", settings: "Settings", every: float, strict: bool, as_json: bool
) -> Json:
    import asyncio
    from contextlib import aclosing

    import msgspec

    from loopwarden.forges.comment import headline
    from loopwarden.model.forge_state import head_state
    from loopwarden.model.loop import Loop
    from loopwarden.model.notices import Notice, as_text
    from loopwarden.model.outcomes import Verdict
    from loopwarden.model.status import describe
    from loopwarden.sources.following import follow

    shown = ""
    async with aclosing(follow(target, settings, every, strict)) as news:
        async for item in news:
            if isinstance(item, Notice):
                click.echo(msgspec.json.encode(item) if as_json else printable(as_text(item)))
                continue
            line = f"{(item.head or '')[:7]}  {headline(item)}" if isinstance(item, Loop) else str(item)
            if line != shown:
                click.echo(printable(shown := line), err=True)
            if not isinstance(item, Loop):
                continue
            verdict = item.standing.verdict
            if verdict.halts or verdict is Verdict.DONE or head_state(item) == "green":
                own: Json = msgspec.to_builtins(describe(item))
                if verdict is not Verdict.OK:
                    return own
                return await asyncio.to_thread(_halted_by_the_daemon, settings, item.name, item.head) or own
            if halted := await asyncio.to_thread(_halted_by_the_daemon, settings, item.name, item.head):
                return halted
    raise AssertionError("following never ends by itself")


def _halted_by_the_daemon(settings: "Settings", name: str, head: str | None) -> Json | None:
    """A running daemon knows the heads that came before this command did."""
    try:
        loops: list[Json] = Client(settings.state_dir, autostart=False, timeout=5).get(
            "/v1/loops", loop=name
        )["loops"]
    except LoopwardenError:
        return None
    return next(
        (each for each in loops if each["head"] == head and each["verdict"] in ("stop", "escalate")), None
    )
