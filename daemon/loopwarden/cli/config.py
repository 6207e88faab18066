"""``config``: look at the settings, and have the daemon read them again."""

import click

from loopwarden import locations
from loopwarden.cli.options import example, json_option, print_answer, print_json
from loopwarden.client import Client


@click.group(epilog=example("loopwarden config check"))
def config() -> None:
    """Check, show or reload the settings."""


@config.command(epilog=example("loopwarden config check --config /etc/loopwarden/config.toml"))
@json_option
def check(as_json: bool) -> None:
    """Load the settings and this repository's .loopwarden.toml, and say what is wrong with them."""
    from loopwarden.settings import load_settings
    from loopwarden.workspace.repository_rules import read_rules, rules_here

    settings, file = load_settings(), locations.config_file()
    if settings.redis.url:
        settings.open_store()  # reads the URL, and connects to nothing
    summary = {
        "store": "redis" if settings.redis.url else "sqlite",
        "state_dir": str(settings.state_dir),
        "mode": settings.mode,
        "watches": [str(watch.path) for watch in settings.watch],
        "webhooks": list(settings.webhooks),
        "schedules": list(settings.schedules),
        "sinks": list(settings.sinks),
    }
    lines = [f"{file}: the settings are good." if file else "There is no settings file; the defaults apply."]
    for name, value in summary.items():
        lines.append(f"  {name:10} {value if isinstance(value, str) else ', '.join(value) or 'none'}")
    rules = rules_here()
    if own := str(rules) if read_rules(rules) else None:
        lines.append(f"{own}: this repository's rules are good.")
    print_answer(
        as_json, {"ok": True, "file": file and str(file), "repository": own, **summary}, "\n".join(lines)
    )


@config.command(epilog=example("loopwarden config show"))
@json_option
def show(as_json: bool) -> None:
    """Print every setting in force, with secrets hidden."""
    import tomlkit

    from loopwarden.settings import load_settings

    values = load_settings().model_dump(mode="json", exclude_none=True)
    return print_json(values) if as_json else click.echo(tomlkit.dumps(values), nl=False)


@config.command(epilog=example("loopwarden config reload"))
@json_option
def reload(as_json: bool) -> None:
    """Have the running daemon read its settings again, as SIGHUP does."""
    answer = Client(autostart=False).post("/v1/reload")
    print_answer(as_json, answer, "The daemon has reloaded its settings.")
