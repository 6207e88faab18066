"""Plans changes to JSON and TOML settings files, keeping their comments and layout. Nothing is written."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from loopwarden.agents.setup import json_editing
from loopwarden.errors import BadSettings
from loopwarden.text import decode

Table = MutableMapping[str, Any]


class WrongShape(Exception):
    """The file parses, but a value that must be a table or a list is something else."""


class Draft:
    """The planned text of each file. None stands for a file that does not exist."""

    def __init__(self) -> None:
        self.found: dict[Path, str | None] = {}
        self._planned: dict[Path, str | None] = {}

    def read(self, path: Path) -> str | None:
        if path not in self.found:
            self.found[path] = _read(path)
        return self._planned.get(path, self.found[path])

    def write(self, path: Path, text: str | None) -> None:
        self.read(path)
        self._planned[path] = text

    def changes(self) -> dict[Path, str | None]:
        return {path: text for path, text in self._planned.items() if text != self.found[path]}

    @contextmanager
    def json(self, path: Path, *, trailing_commas: bool = False) -> Iterator[Table]:
        """Change the object in place. The file keeps its comments and its layout."""
        text = self.read(path) or ""
        try:
            settings = json_editing.parse(text, trailing_commas=trailing_commas)
        except (ValueError, RecursionError) as error:
            raise _untouched(path, f"it is not valid JSON ({error})") from None
        if not isinstance(settings, dict):
            raise _untouched(path, "it does not hold a JSON object")
        before = deepcopy(settings)
        with _shape_of(path):
            yield settings
        if settings != before:
            self.write(path, json_editing.updated(text, settings))

    @contextmanager
    def toml(self, path: Path) -> Iterator[Table]:
        """Change the document in place. The file keeps its comments."""
        import tomlkit
        from tomlkit.exceptions import TOMLKitError

        try:
            settings = tomlkit.parse(self.read(path) or "")
        except TOMLKitError as error:
            raise _untouched(path, f"it is not valid TOML ({error})") from None
        before = settings.unwrap()
        with _shape_of(path):
            yield settings
        if (meant := settings.unwrap()) != before:
            text = tomlkit.dumps(settings)
            if _meaning_of(text) != meant:
                raise _untouched(path, "its layout is one that cannot be changed safely")
            self.write(path, text)


def table_in(settings: Table, *keys: str) -> Table:
    """Return the table under these keys, and create it if it is missing."""
    for depth, key in enumerate(keys, 1):
        if key not in settings:
            settings[key] = {}
        settings = settings[key]
        if not isinstance(settings, MutableMapping):
            raise WrongShape(f"`{'.'.join(keys[:depth])}` is not a table")
    return settings


def value_in(settings: object, *keys: str) -> Any:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, MutableMapping) else None
    return settings


def drop(settings: Table, *keys: str) -> None:
    """Remove the value under these keys, and each table that this leaves empty."""
    if value_in(settings, *keys) is None:
        return
    first, *rest = keys
    if rest:
        drop(settings[first], *rest)
    if first in settings and not (rest and settings[first]):
        del settings[first]


def _meaning_of(toml: str) -> object:
    import tomllib

    try:
        return tomllib.loads(toml)
    except tomllib.TOMLDecodeError:
        return None


def _read(path: Path) -> str | None:
    try:
        return decode(path.read_bytes(), "strict")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _untouched(path, f"it cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise _untouched(path, "it is not UTF-8") from None


@contextmanager
def _shape_of(path: Path) -> Iterator[None]:
    try:
        yield
    except WrongShape as error:
        raise _untouched(path, str(error)) from None


def _untouched(path: Path, cause: str) -> BadSettings:
    return BadSettings(f"{path}: {cause}. Nothing was changed; mend the file and try again.")
