"""Adds to the user's settings file, keeping its comments and its order."""

import os
from pathlib import Path

import tomlkit
from pydantic import ValidationError

from loopwarden import locations
from loopwarden.errors import BadInput, BadSettings, explaining_os_errors
from loopwarden.settings import Settings, describe_error
from loopwarden.workspace.contents import PRIVATE, replacing


class SettingsFile:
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

    @property
    def sets_mode(self) -> bool:
        return "mode" in self._document

    def set_mode(self, mode: str) -> None:
        self._document["mode"] = mode

    def add_sink(self, url: str) -> str:
        """Add a webhook sink for a web address, or else an Apprise sink, and return its name."""
        is_web = url.startswith(("http://", "https://"))
        sink = {
            "kind": "webhook" if is_web else "apprise",
            "url": url,
            "kinds": ["stop", "escalate", "health"],
        }
        try:
            Settings.model_validate({"sinks": {"new": sink}})
        except ValidationError as error:
            causes = [f"the sink: {describe_error(fault, Settings)}" for fault in error.errors()]
            raise BadInput("\n".join(causes)) from None
        sinks = self._document.setdefault("sinks", tomlkit.table(is_super_table=True))
        if same := [name for name, table in sinks.items() if table.get("url") == url]:
            return str(same[0])
        name = next(
            name for name in ("me", *(f"me-{n}" for n in range(2, len(sinks) + 2))) if name not in sinks
        )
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
