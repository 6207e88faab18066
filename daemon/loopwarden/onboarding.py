"""Works out how ``init`` should set a repository up: it looks at the project and asks the person."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import tomlkit
from pydantic import ValidationError

from loopwarden import locations
from loopwarden.agents.clients import client_named
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.install import installer
from loopwarden.errors import BadInput, BadSettings, UsageError, explaining_os_errors
from loopwarden.settings import Settings, describe_error, load_settings
from loopwarden.text import decode
from loopwarden.workspace.contents import PRIVATE, replacing

_SINK_QUESTION = (
    "Where should a stop or an escalation reach you? Give an Apprise URL (ntfys://..., slack://..., "
    "mailto://..., dbus://, macosx://)\nor a webhook's address; or nothing, to skip this"
)
_BY_FILE = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "Package.swift": "swift test",
    "mvnw": "./mvnw -B test",
    "pom.xml": "mvn -B test",
    "gradlew": "./gradlew test",
    "build.gradle*": "gradle test",
    ".rspec": "bundle exec rspec",
    "phpunit.xml*": "vendor/bin/phpunit",
    "mix.exs": "mix test",
    "*.sln*": "dotnet test",
    "*.csproj": "dotnet test",
}
_NODE_RUNNERS = {"pnpm-lock.yaml": "pnpm test", "yarn.lock": "yarn test", "bun.lock*": "bun run test"}
_PYTHON_RUNNERS = {".venv/bin/pytest": ".venv/bin/pytest -q", "uv.lock": "uv run pytest -q"}
_PYTHON_TESTS = ("pytest.ini", "conftest.py", "test_*.py", "test*/test_*.py", "test*/*/test_*.py")


class SettingsFile:
    """Adds to the user's settings file, keeping its comments and its order."""

    def __init__(self) -> None:
        named = locations.config_file()
        self.path = named if named and named != locations.SYSTEM_CONFIG else locations.user_config()
        self.hides = named if named != self.path else None
        """The system's settings file, if saving this one would take its place."""
        self._before = ""
        if self.path.exists():
            locations.read_config(self.path)
            self._before = locations.decode_text(self.path.read_bytes())
        self._document = tomlkit.parse(self._before)
        settings = load_settings() if self.path.exists() else Settings()
        self.me = settings.me
        self.is_shared = settings.redis.url is not None
        self._has_webhooks = bool(settings.webhooks)

    @property
    def sets_mode(self) -> bool:
        return "mode" in self._document

    def set_mode(self, mode: str) -> None:
        self._document["mode"] = mode

    def set_owner(self, login: str) -> None:
        try:
            logins = Settings.model_validate({"owner": login}).owner
        except ValidationError as error:
            raise BadInput(describe_error(error.errors()[0], Settings)) from None
        self._document["owner"] = logins[0] if len(logins) == 1 else list(logins)
        self.me = self.me._replace(logins=logins)

    def add_sink(self, url: str) -> str:
        """Add a webhook sink for a web address, or else an Apprise sink, and return its name."""
        is_web = url.startswith(("http://", "https://"))
        sink = {
            "kind": "webhook" if is_web else "apprise",
            "url": url,
            "kinds": ["stop", "escalate", "health"],
        }
        # A lone daemon's pull requests are its person's concern, and could not be matched without a login.
        if self.me.logins or self.is_shared or not self._has_webhooks:
            sink["owners"] = [self.me.name]
        try:
            Settings.model_validate({"sinks": {"new": sink}})
        except ValidationError as error:
            causes = [f"the sink: {describe_error(fault, Settings)}" for fault in error.errors()]
            raise BadInput("\n".join(causes)) from None
        sinks = self._document.setdefault("sinks", tomlkit.table(is_super_table=True))
        if same := [name for name, table in sinks.items() if table.get("url") == url]:
            return str(same[0])
        names = ("me", *(f"me-{n}" for n in range(2, len(sinks) + 2)))
        name = next(name for name in names if name not in sinks)
        sinks[name] = sink
        return name

    def save(self) -> bool:
        """Return whether anything had to be written."""
        if (text := tomlkit.dumps(self._document)) == self._before and self.path.exists():
            return False
        real = Path(os.path.realpath(self.path))
        with explaining_os_errors(f"{self.path}: cannot write it", BadSettings):
            real.parent.mkdir(parents=True, exist_ok=True)
            with replacing(real, PRIVATE) as draft:  # A sink's address is a secret.
                draft.write(text.encode())
        return True


class Interview:
    """Asks every question of ``init``, and keeps the answers. An option that was ``given`` is not asked."""

    def __init__(self, file: SettingsFile, yes: bool) -> None:
        self.file = file
        self.check: str | None = None
        self.sink: str | None = None
        self.hooks: dict[str, installer.InstallPlan] = {}
        self.warnings: list[str] = []
        self._yes = yes
        self._found = installer.inspect_all()

    def ask_mode(self, given: str | None) -> None:
        # The mode applies to the whole daemon, so an existing user is not offered a change.
        if given is None and not self.file.sets_mode and not any(each.installed for each in self._found):
            observe = self._agrees("Begin in observe mode, which tells of loops and denies nothing?")
            given = "observe" if observe else "enforce"
        if given:
            self.file.set_mode(given)

    def ask_clients(self, named: tuple[str, ...]) -> None:
        for client in map(client_named, named or [each.client for each in self._found if each.present]):
            if not (named or self._agrees(f"Add the hooks to your {client.title} settings?")):
                continue
            try:
                self._hook(client)
            except BadSettings as error:
                # A fault in a client that the user did not name must not leave the others unguarded.
                if named:
                    raise
                self.warnings.append(f"{client.title} is not guarded: {error}")

    def _hook(self, client: AgentClient) -> None:
        needs_trust = installer.needs_trust(client)
        trust = needs_trust and self._agrees(
            f"{client.title} runs only hooks that you trust. Record your trust?"
        )
        self.hooks[client.name] = installer.plan_install(client, None, trust)
        if needs_trust and not trust:
            self.warnings.append(f"{client.title} skips the hooks until you trust them in `/hooks`.")
        if obstacle := installer.inspect(client).obstacle:
            self.warnings.append(f"{client.title}'s hooks will not run: {obstacle}.")

    def ask_check(self, root: Path, given: str | None) -> None:
        if given is None and (found := find_check(root)):
            # A hooked agent's own test runs show its progress, and a second run could disturb them.
            question = f"Run `{found}` whenever edits settle, to measure progress?"
            given = found if self._agrees(question, default=not self.hooks) else None
            if given is None:
                self.warnings.append(f"To run the check after edits too: loopwarden init --check '{found}'")
        self.check = given

    def ask_owner(self, given: str | None) -> None:
        me = self.file.me
        if given is None and self.file.is_shared and not me.logins and not self._yes:
            with _requiring_a_person():
                given = click.prompt("What is your login on the forge?", default=me.user, err=True)
        if given is not None:
            self.file.set_owner(given)

    def ask_sink(self, given: str | None, is_needed: bool) -> None:
        def add(url: str) -> str:
            try:
                return self.file.add_sink(url.strip()) if url.strip() else ""
            except BadInput as error:
                raise click.BadParameter(str(error)) from None  # Click then asks again.

        if given:
            self.sink = self.file.add_sink(given)
        elif given is None and is_needed and not self._yes:
            with _requiring_a_person():
                name = click.prompt(_SINK_QUESTION, default="", show_default=False, err=True, value_proc=add)
            self.sink = name or None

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


def find_check(root: Path) -> str | None:
    """Guess a project's check from its files. Nothing is run."""
    if re.search(r"(?m)^test\s*:(?!=)", _text(root / "Makefile")):
        return "make test"
    if _has_a_test_script(root / "package.json"):
        return _first(root, _NODE_RUNNERS) or "npm test"
    if found := _first(root, _BY_FILE):
        return found
    if "[tool.pytest" in _text(root / "pyproject.toml") or _has_file(root, *_PYTHON_TESTS):
        return _first(root, _PYTHON_RUNNERS) or "pytest -q"
    return None


def _first(root: Path, commands: dict[str, str]) -> str | None:
    return next((command for pattern, command in commands.items() if _has_file(root, pattern)), None)


def _has_file(root: Path, *patterns: str) -> bool:
    return any(any(root.glob(pattern)) for pattern in patterns)


def _has_a_test_script(manifest: Path) -> bool:
    try:
        return "no test specified" not in json.loads(_text(manifest))["scripts"]["test"]
    except (ValueError, KeyError, TypeError):
        return False


def _text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError:
        return ""
