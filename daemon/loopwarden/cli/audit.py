"""``audit``: what loopwarden would have said in past sessions."""

from pathlib import Path

import click

from loopwarden.cli.options import example, json_option, printable


@click.command(epilog=example("loopwarden audit --json session.jsonl"))
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path, exists=True))
@click.option("--events", "as_events", is_flag=True, help="Print the sessions' events, for `replay`.")
@json_option
def audit(paths: tuple[Path, ...], as_events: bool, as_json: bool) -> None:
    """Show what loopwarden would have said in past sessions."""
    import asyncio

    import msgspec

    from loopwarden.agents.audit import audit as audit_file
    from loopwarden.settings import load_settings

    async def show() -> None:
        settings = load_settings()
        for path in paths:
            async for found in audit_file(path, settings):
                if as_events and not isinstance(found, dict):
                    click.echo(msgspec.json.encode(_masked(msgspec.to_builtins(found))))
                elif not as_events and isinstance(found, dict):
                    words = printable("  ".join(map(str, found.values())))
                    click.echo(msgspec.json.encode(found) if as_json else words)

    asyncio.run(show())


def _masked(value: object) -> object:
    from loopwarden.evidence.secrets import mask_secrets

    if isinstance(value, dict):
        return {key: _masked(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each) for each in value]
    return mask_secrets(value) if isinstance(value, str) else value
