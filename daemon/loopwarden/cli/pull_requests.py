"""``pr``: follows one pull request, with no daemon needed."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from loopwarden.cli import example, json_option, seconds_in
from loopwarden.cli.display import VERDICT_EXIT_CODES, print_answer, print_text, printable
from loopwarden.client import Client
from loopwarden.errors import LoopwardenError
from loopwarden.responses import HALTING_VERDICTS, LoopJson
from loopwarden.text import decode

if TYPE_CHECKING:
    from loopwarden.forges.following import PullAddress
    from loopwarden.settings import Settings


@click.command(epilog=example("loopwarden pr https://github.com/acme/shop/pull/7 && echo 'ready to merge'"))
@click.argument("url")
@click.option(
    "--every", metavar="DURATION", help="The pause between two polls.  [default: 20s; 3m with no token]"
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

    It exits with the verdict, and never with 0 while a job has failed on the head. It needs neither
    a daemon nor a webhook. The token or App is that of the [webhooks.NAME] for the same host, or else
    GH_TOKEN or GITHUB_TOKEN for github.com and GITLAB_TOKEN for gitlab.com.
    """
    import asyncio

    from loopwarden.forges.following import target_at
    from loopwarden.settings import load_settings

    settings = load_settings()
    token = decode(token_file.read_bytes()).strip() if token_file else None
    target = target_at(url, settings.webhooks.values(), os.environ, token)
    # Without a token, GitHub allows 60 requests an hour.
    pause = max(0.1, seconds_in(every or ("20s" if target.source.has_credentials else "3m"), "--every"))
    status, is_red = asyncio.run(_follow(target, settings, pause, agent, as_json))
    line = f"{status['verdict'].upper()}  {status['short']}  {status['summary'] or 'it is green'}"
    code = VERDICT_EXIT_CODES[status["verdict"]]
    print_answer(as_json, status, line + ", with a failed job on its head" * (is_red and not code))
    sys.exit(code or int(is_red))


async def _follow(
    target: "PullAddress", settings: "Settings", every: float, strict: bool, as_json: bool
) -> tuple[LoopJson, bool]:
    """Return the last status, and whether a job has failed on the head."""
    import asyncio
    from contextlib import aclosing

    from loopwarden.forges.comments import headline
    from loopwarden.forges.following import follow
    from loopwarden.model.forge_state import head_state
    from loopwarden.model.loop import Loop
    from loopwarden.model.notices import Notice, as_text
    from loopwarden.model.outcomes import Verdict
    from loopwarden.model.status import describe

    shown = ""
    async with aclosing(follow(target, settings, every, strict)) as news:
        async for item in news:
            if isinstance(item, Notice):
                click.echo(msgspec.json.encode(item) if as_json else printable(as_text(item)))
                continue
            line = f"{(item.head or '')[:7]}  {headline(item)}" if isinstance(item, Loop) else str(item)
            if line != shown:
                print_text(shown := line, err=True)
            if not isinstance(item, Loop):
                continue
            verdict = item.standing.verdict
            if verdict.halts or verdict is Verdict.DONE or head_state(item) == "green":
                own: LoopJson = msgspec.to_builtins(describe(item))
                if verdict is not Verdict.OK:
                    return own, head_state(item) == "red"
                return await asyncio.to_thread(
                    _halted_by_the_daemon, settings, item.name, item.head
                ) or own, False
            if halted := await asyncio.to_thread(_halted_by_the_daemon, settings, item.name, item.head):
                return halted, head_state(item) == "red"
    raise AssertionError("following never ends by itself")


def _halted_by_the_daemon(settings: "Settings", name: str, head: str | None) -> LoopJson | None:
    """Ask a running daemon, which also knows the heads that were pushed before this command started."""
    try:
        status = Client(settings.state_dir, autostart=False, timeout=5).loop(name)
    except LoopwardenError:
        return None
    return status if status["head"] == head and status["verdict"] in HALTING_VERDICTS else None
