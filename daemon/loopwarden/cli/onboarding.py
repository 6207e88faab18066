"""``demo``, ``init`` and ``doctor``: the commands that get a new user started."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopwarden.cli import example, json_option
from loopwarden.cli.display import coloured, print_answer, print_json, print_notice, printable
from loopwarden.client import Client, spelt
from loopwarden.errors import BadSettings, Unreachable

if TYPE_CHECKING:
    from loopwarden.onboarding import Interview


@click.command(epilog=example("loopwarden demo"))
@json_option
def demo(as_json: bool) -> None:
    """Show a throwaway daemon catching a faked pass, a loop and failing CI.

    It prints the notices that the daemon publishes, ends by itself, and leaves nothing behind.
    """
    from loopwarden.demo import STORIES, demo_project

    def say(words: str) -> None:
        click.echo(words, err=as_json)

    with demo_project(lambda notice: print_notice(notice, as_json)) as project:
        for number, story in enumerate(STORIES, start=1):
            say(click.style(f"{number}. {story.__doc__}\n", bold=True))
            story(project, lambda action: say(click.style(f"   {action}", dim=True)))
    say("That was the demo. To guard a project of your own, run `loopwarden init` in it.")


@click.command(
    epilog=example("loopwarden init", "loopwarden init --yes --mode enforce --sink ntfys://HOST/TOPIC")
)
@click.argument("path", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@click.option("--mode", type=click.Choice(["observe", "enforce"]), help="`observe` denies nothing.")
@click.option("--check", metavar="CMD", help='Run this when edits settle; "" for none.')
@click.option("--sink", metavar="URL", help="Where to send notices: an Apprise URL or a webhook's address.")
@click.option("--owner", metavar="LOGIN", help="Your forge login, if it is not your user name.")
@click.option(
    "--client",
    "clients",
    metavar="CLIENT",
    multiple=True,
    help="A client to hook. By default, every client that is found.",
)
@click.option(
    "--yes", "-y", is_flag=True, help="Take the suggested answers, and tell Codex to trust the hooks."
)
@json_option
def init(
    path: Path,
    mode: str | None,
    check: str | None,
    sink: str | None,
    owner: str | None,
    clients: tuple[str, ...],
    yes: bool,
    as_json: bool,
) -> None:
    """Set up a repository: its watch, agent hooks and notifications.

    It finds the check, the remote and the clients, and asks before it changes anything. It can be repeated.
    """
    from loopwarden.cli.agents import NO_SINK
    from loopwarden.onboarding import Interview, SettingsFile
    from loopwarden.settings import load_settings
    from loopwarden.settings.root import reaches_a_person
    from loopwarden.workspace.places import Places

    location, file = Places().locate(path.absolute()), SettingsFile()
    has_sink = file.path.exists() and reaches_a_person(load_settings())
    choices = Interview(file, yes)
    choices.ask_mode(mode)
    choices.ask_clients(clients)
    choices.ask_check(location.root, check)
    choices.ask_owner(owner)
    choices.ask_sink(sink, is_needed=not has_sink)

    done = list(_apply(choices, location.root))
    settings, remotes = load_settings(), location.repositories()
    if file.hides:
        choices.warnings.append(f"Your settings now replace {file.hides}; copy its [redis] to share a store.")
    if not reaches_a_person(settings):
        choices.warnings.append(NO_SINK.replace("loopwarden init", "loopwarden init --sink URL"))
    if settings.mode == "observe":
        choices.warnings.append("Observe mode: nothing is denied until `loopwarden init --mode enforce`.")
    if remotes and not settings.webhooks:
        done.append(f"To have {remotes[0]}'s CI failures triaged too, add a [webhooks.NAME] to {file.path}")
    if choices.sink and settings.sinks[choices.sink].owners and not settings.owner:
        done.append(
            f"The sink takes the loops of {settings.me.name}. If your forge login is another name, "
            "your pull requests need it: loopwarden init --owner LOGIN"
        )
    answer = {
        "loop": location.loop,
        "remotes": remotes,
        "check": choices.check,
        "clients": list(choices.hooks),
        "mode": settings.mode,
        "sink": choices.sink,
        "warnings": choices.warnings,
    }
    print_answer(as_json, answer, [*done, *choices.warnings, "Run `loopwarden doctor` to test it."])


def _apply(choices: "Interview", root: Path) -> Iterator[str]:
    from loopwarden.cli.edits import add_watch

    file = choices.file
    changed, client = file.save(), Client()
    if changed:
        yield f"Wrote {file.path}"
        if client.running():
            client.reload()
    watches = {watch["path"]: watch for watch in client.watches()}
    if spelt(root) in watches and choices.check is None:
        choices.check = watches[spelt(root)]["check"]
    else:
        add_watch(client, root, check=choices.check)
    yield f"Watching {root}" + (f", with the check `{choices.check}`" if choices.check else "")
    for name, plan in choices.hooks.items():
        plan.apply()
        yield f"The hooks for {name} are installed; sessions that start from now on have them"
    if choices.sink:
        (attempt,) = Client(timeout=300).test_sinks(choices.sink)
        if attempt["delivered"]:
            yield f"A test notice went to the sink {choices.sink}"
        else:
            choices.warnings.append(
                f"The test of the sink failed: {attempt['error']}. Mend it in {file.path}"
            )


@click.command(epilog=example("loopwarden doctor", "loopwarden doctor --peer ci-host:8377"))
@click.option("--send-test", is_flag=True, help="Also send a test notice to every sink.")
@click.option(
    "--peer",
    metavar="ADDRESS|FILE",
    help="Another daemon that should share this one's store. By default, the system service.",
)
@json_option
def doctor(send_test: bool, peer: str | None, as_json: bool) -> None:
    """Test the daemon, store, watches, sinks and hooks.

    It exits 69 if one of them is broken, and 78 if the settings are bad.
    """
    from loopwarden.doctor import examine
    from loopwarden.model.parts import title_of

    diagnoses = []
    for each in examine(peer, send_test):
        diagnoses.append(each)
        if not as_json:
            mend = f"\n{'':20} {each.mend}" if each.mend else ""
            finding = printable(f"{title_of(each.name) + ' ':12} {each.detail}{mend}")
            click.echo(f"{coloured(each.state, 7)} {finding}")
    broken = [each.name for each in diagnoses if each.state == "broken"]
    if as_json:
        print_json({"ok": not broken, "links": [asdict(each) for each in diagnoses]})
    if broken:
        sys.exit(BadSettings.exit_code if broken == ["settings"] else Unreachable.exit_code)
