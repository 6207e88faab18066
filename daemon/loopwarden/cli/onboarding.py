"""``demo``, ``init`` and ``doctor``: the commands that get a new user started."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopwarden.cli.display import coloured, print_json, print_notice, print_text, printable
from loopwarden.cli.options import example, json_option
from loopwarden.client import Client, spelt
from loopwarden.errors import BadInput, BadSettings, Unreachable, UsageError

if TYPE_CHECKING:
    from loopwarden.agents.clients.base import AgentClient
    from loopwarden.agents.install.installer import InstallPlan
    from loopwarden.onboarding.settings_file import SettingsFile

_SINK_QUESTION = (
    "Where should a stop or an escalation reach you? Give an Apprise URL (ntfys://..., slack://..., "
    "mailto://..., dbus://, macosx://)\nor a webhook's address; or nothing, to skip this"
)


@click.command(epilog=example("loopwarden demo"))
@json_option
def demo(as_json: bool) -> None:
    """Play a faked pass, a looping agent and failing CI to a throwaway daemon.

    It prints the notices that the daemon publishes, ends by itself, and leaves nothing behind.
    """
    from loopwarden.demo.stories import STORIES, demo_project

    def say(words: str) -> None:
        click.echo(words, err=as_json)

    with demo_project(lambda notice: print_notice(notice, as_json)) as project:
        for number, story in enumerate(STORIES, start=1):
            say(click.style(f"{number}. {story.__doc__}\n", bold=True))
            story(project, lambda action: say(click.style(f"   {action}", dim=True)))
    say("That was the demo. To guard a project of your own, run `loopwarden init` in it.")


@dataclass
class _Choices:
    check: str | None = None
    sink: str | None = None
    hooks: dict[str, "InstallPlan"] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@click.command(
    epilog=example("loopwarden init", "loopwarden init --yes --mode enforce --sink ntfys://HOST/TOPIC")
)
@click.argument("path", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@click.option("--mode", type=click.Choice(["observe", "enforce"]), help="`observe` denies nothing.")
@click.option("--check", metavar="CMD", help='Run this when edits settle; "" for none.')
@click.option("--sink", metavar="URL", help="Where a person is reached: an Apprise URL or a webhook's.")
@click.option("--client", "clients", metavar="CLIENT", multiple=True, help="By default, each one found.")
@click.option("--yes", "-y", is_flag=True, help="Take the suggested answers, and record Codex's trust.")
@json_option
def init(
    path: Path,
    mode: str | None,
    check: str | None,
    sink: str | None,
    clients: tuple[str, ...],
    yes: bool,
    as_json: bool,
) -> None:
    """Set a repository up: watch it, hook the agent clients, and test a sink.

    It finds the check, the remote and the clients, and asks before it changes anything. It can be repeated.
    """
    from loopwarden.cli.agents import NO_SINK
    from loopwarden.onboarding.settings_file import SettingsFile
    from loopwarden.settings import load_settings
    from loopwarden.settings.root import reaches_a_person
    from loopwarden.workspace.places import Places

    location, file = Places().locate(path.absolute()), SettingsFile()
    has_sink = file.path.exists() and reaches_a_person(load_settings())
    interview = _Interview(yes)
    interview.mode(file, mode)
    interview.clients(clients)
    interview.check(location.root, check)
    interview.sink(file, sink, ask=not has_sink)
    choices = interview.choices

    done = list(_apply(choices, file, location.root))
    settings, remotes = load_settings(), location.repositories()
    if file.hides:
        choices.warnings.append(f"Your settings now replace {file.hides}; copy its [redis] to share a store.")
    if not reaches_a_person(settings):
        choices.warnings.append(NO_SINK.replace("loopwarden init", "loopwarden init --sink URL"))
    if settings.mode == "observe":
        choices.warnings.append("Observe mode: nothing is denied until `loopwarden init --mode enforce`.")
    if remotes and not settings.webhooks:
        done.append(f"To have {remotes[0]}'s CI failures triaged too, add a [webhooks.NAME] to {file.path}")
    if as_json:
        found = {
            "loop": location.loop,
            "remotes": remotes,
            "check": choices.check,
            "clients": list(choices.hooks),
        }
        print_json(found | {"mode": settings.mode, "sink": choices.sink, "warnings": choices.warnings})
    else:
        print_text([*done, *choices.warnings, "`loopwarden doctor` proves each link."])


class _Interview:
    """Asks every question of ``init`` before anything is changed."""

    def __init__(self, yes: bool) -> None:
        from loopwarden.agents.install.installer import inspect_all

        self.choices = _Choices()
        self._yes = yes
        self._found = inspect_all()

    def mode(self, file: "SettingsFile", given: str | None) -> None:
        # The mode applies to the whole daemon, so an existing user is not offered a change.
        if given is None and not file.sets_mode and not any(each.installed for each in self._found):
            observe = self._agrees("Begin in observe mode, which tells of loops and denies nothing?")
            given = "observe" if observe else "enforce"
        if given:
            file.set_mode(given)

    def clients(self, named: tuple[str, ...]) -> None:
        from loopwarden.agents.clients import client_named

        for client in map(client_named, named or [each.client for each in self._found if each.present]):
            if not (named or self._agrees(f"Add the hooks to your {client.title} settings?")):
                continue
            try:
                self._hook(client)
            except BadSettings as error:
                # A fault in a client that the user did not name must not leave the others unguarded.
                if named:
                    raise
                self.choices.warnings.append(f"{client.title} is not guarded: {error}")

    def _hook(self, client: "AgentClient") -> None:
        from loopwarden.agents.install import installer

        needs_trust = installer.needs_trust(client)
        trust = needs_trust and self._agrees(
            f"{client.title} runs only hooks that you trust. Record your trust?"
        )
        self.choices.hooks[client.name] = installer.plan_install(client, None, trust)
        if needs_trust and not trust:
            self.choices.warnings.append(f"{client.title} skips the hooks until you trust them in `/hooks`.")
        if obstacle := installer.inspect(client).obstacle:
            self.choices.warnings.append(f"{client.title}'s hooks will not run: {obstacle}.")

    def check(self, root: Path, given: str | None) -> None:
        from loopwarden.onboarding.survey import find_check

        if given is None and (found := find_check(root)):
            # A hooked agent's own test runs show its progress, and a second run could disturb them.
            question = f"Run `{found}` whenever edits settle, to measure progress?"
            given = found if self._agrees(question, default=not self.choices.hooks) else None
            if given is None:
                self.choices.warnings.append(
                    f"To run the check after edits too: loopwarden init --check '{found}'"
                )
        self.choices.check = given

    def sink(self, file: "SettingsFile", given: str | None, ask: bool) -> None:
        def add(url: str) -> str:
            try:
                return file.add_sink(url.strip()) if url.strip() else ""
            except BadInput as error:
                raise click.BadParameter(str(error)) from None  # Click then needs_trust again.

        if given:
            self.choices.sink = file.add_sink(given)
        elif given is None and ask and not self._yes:
            with _requiring_a_person():
                name = click.prompt(_SINK_QUESTION, default="", show_default=False, err=True, value_proc=add)
            self.choices.sink = name or None

    def _agrees(self, question: str, default: bool = True) -> bool:
        with _requiring_a_person():
            return default if self._yes else click.confirm(question, default, err=True)


@contextmanager
def _requiring_a_person() -> Iterator[None]:
    try:
        yield
    except click.Abort:
        if sys.stdin.isatty():
            raise
        raise UsageError("nobody is there to answer; add --yes. Nothing was changed.") from None


def _apply(choices: _Choices, file: "SettingsFile", root: Path) -> Iterator[str]:
    from loopwarden.cli.edits import add_watch

    changed = file.save()
    client = Client()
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
    help="A daemon that should share this one's store; by default that of the system's settings file.",
)
@json_option
def doctor(send_test: bool, peer: str | None, as_json: bool) -> None:
    """Prove each link: daemon, store, watches, sinks and each client's hooks.

    It exits 69 if a link is broken, and 78 if the settings are.
    """
    from loopwarden.onboarding.doctor import examine

    diagnoses = []
    for each in examine(peer, send_test):
        diagnoses.append(each)
        if not as_json:
            mend = f"\n{'':20} {each.mend}" if each.mend else ""
            click.echo(f"{coloured(each.state, 7)} {printable(f'{each.name:12} {each.detail}{mend}')}")
    broken = [each.name for each in diagnoses if each.state == "broken"]
    if as_json:
        print_json({"ok": not broken, "links": [asdict(each) for each in diagnoses]})
    if broken:
        sys.exit(BadSettings.exit_code if broken == ["settings"] else Unreachable.exit_code)
