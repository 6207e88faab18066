"""Plans changes to JSON and TOML settings files, keeping their comments and layout. Nothing is written."""

import json
import re
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from loopwarden.errors import BadSettings
from loopwarden.text import decode

_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[\]}}])")
_SEPARATORS = re.compile(r"[\s,:]*")
_INDENT = re.compile(r'^([ \t]+)"', re.MULTILINE)
_read_value = json.JSONDecoder().raw_decode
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
            settings = parse_json(text, trailing_commas=trailing_commas)
        except (ValueError, RecursionError) as error:
            raise _refusal(path, f"it is not valid JSON ({error})") from None
        if not isinstance(settings, dict):
            raise _refusal(path, "it does not hold a JSON object")
        before = deepcopy(settings)
        with _shape_of(path):
            yield settings
        if settings != before:
            self.write(path, updated_json(text, settings))

    @contextmanager
    def toml(self, path: Path) -> Iterator[Table]:
        """Change the document in place. The file keeps its comments."""
        import tomlkit
        from tomlkit.exceptions import TOMLKitError

        try:
            settings = tomlkit.parse(self.read(path) or "")
        except TOMLKitError as error:
            raise _refusal(path, f"it is not valid TOML ({error})") from None
        before = settings.unwrap()
        with _shape_of(path):
            yield settings
        if (meant := settings.unwrap()) != before:
            text = tomlkit.dumps(settings)
            if _meaning_of(text) != meant:
                raise _refusal(path, "its layout is one that cannot be changed safely")
            self.write(path, text)


class _Member(NamedTuple):
    """An item of a JSON array, or a key with its value, and where it lies in the text."""

    key: str | int
    start: int
    value_start: int
    end: int


def table_in(settings: Table, key: str) -> Table:
    """Return the table under this key, and create it if it is missing."""
    if not isinstance(table := settings.setdefault(key, {}), MutableMapping):
        raise WrongShape(f"`{key}` is not a table")
    return table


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


def parse_json(text: str, *, trailing_commas: bool = False) -> Any:
    """Parse JSON with comments. An empty file is an empty object. Raises ValueError, which names the line."""
    plain = _strict_json(text) if trailing_commas else _blanked(_COMMENT, text)
    return json.loads(plain, parse_constant=_refuse) if plain.strip() else {}


def has_comments(text: str) -> bool:
    return bool(_comments(text))


def updated_json(text: str, value: dict[str, Any]) -> str:
    """Return the JSON text with the fewest changes that make it hold this value.

    Comments are replaced by spaces of the same length, so the standard parser can locate each value.
    """
    if not _strict_json(text).strip():
        text = _newline(text).join([*filter(None, [text.rstrip()]), "{}", ""])
    value = json.loads(json.dumps(value))  # a tuple would never equal what is read back
    while (old := json.loads(plain := _strict_json(text))) != value:
        text = _next_change(text, plain, len(plain) - len(plain.lstrip()), old, value)
    return text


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
        raise _refusal(path, f"it cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise _refusal(path, "it is not UTF-8") from None


@contextmanager
def _shape_of(path: Path) -> Iterator[None]:
    try:
        yield
    except WrongShape as error:
        raise _refusal(path, str(error)) from None


def _refusal(path: Path, cause: str) -> BadSettings:
    return BadSettings(f"{path}: {cause}. Nothing was changed; mend the file and try again.")


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")


def _next_change(text: str, plain: str, start: int, old: Any, new: Any) -> str:
    """Make the first of the changes that turn ``old``, which lies at ``start``, into ``new``."""
    if not (isinstance(old, dict | list) and type(new) is type(old)):
        end = _read_value(plain, start)[1]
        comments = _comments_to_keep(text, start, end)
        return text[:start] + comments + _render(text, new, _indent_at(text, start)) + text[end:]
    members, closing = _members(plain, start)
    # Of two equal keys, the last one counts.
    for member in reversed(members) if isinstance(old, dict) else members:
        key: Any = member.key
        if isinstance(old, dict):
            is_gone = key not in new
        else:
            is_gone = key == len(new) or (len(old) > len(new) and old[key] not in new[key:])
        if is_gone:
            return _without_member(text, member, members)
        if old[key] != new[key]:
            return _next_change(text, plain, member.value_start, old[key], new[key])
    indent = _indent_at(text, start) + _indent_unit(text)
    if members and text[: members[0].start].rstrip(" \t").endswith("\n"):
        indent = _indent_at(text, members[0].start)
    if isinstance(old, list):
        addition = _render(text, new[len(old)], indent)
    else:
        key = next(key for key in new if key not in old)
        addition = f"{_render(text, key, indent)}: {_render(text, new[key], indent)}"
    return _with_member(text, start, members, closing, _newline(text) + indent + addition)


def _members(plain: str, opening: int) -> tuple[list[_Member], int]:
    """Return the members of the object or array that opens here, and the index of its closing bracket."""
    members: list[_Member] = []
    at = opening + 1
    while plain[start := _skip(plain, at)] not in "]}":
        key, at = _read_value(plain, start) if plain[opening] == "{" else (len(members), start)
        at = _read_value(plain, value_start := _skip(plain, at))[1]
        members.append(_Member(key, start, value_start, at))
    return members, start


def _with_member(text: str, opening: int, members: list[_Member], closing: int, addition: str) -> str:
    """Append a member after any comments. It gets a trailing comma if the previous member had one."""
    at = len(text[:closing].rstrip())
    ending = "" if "\n" in text[at:closing] else _newline(text) + _indent_at(text, opening)
    if members and _comma_after(text, members[-1]) is None:
        last = members[-1].end
        return f"{text[:last]},{text[last:at]}{addition}{ending}{text[at:]}"
    return f"{text[:at]}{addition}{',' if members else ''}{ending}{text[at:]}"


def _without_member(text: str, member: _Member, members: list[_Member]) -> str:
    """Remove a member and one comma. Any comment inside the member stays."""
    comma = _comma_after(text, member)
    if comma is None and len(members) > 1:
        comma = _comma_after(text, members[-2])
    start, comments = member.start, _comments_to_keep(text, member.start, member.end)
    rest = (
        text[member.end :] if comma is None or comma < start else text[member.end : comma] + text[comma + 1 :]
    )
    before = text[:start] if comma is None or comma > start else text[:comma] + text[comma + 1 : start]
    if not comments and re.match(r"[ \t]*\r?\n", rest):  # the member had its lines to itself
        before = before.rstrip(" \t").removesuffix("\n").removesuffix("\r")
    return before + comments + rest


def _comma_after(text: str, member: _Member) -> int | None:
    following = _blanked(_COMMENT, text[member.end :])
    at = len(following) - len(following.lstrip())
    return member.end + at if following[at] == "," else None


def _comments_to_keep(text: str, start: int, end: int) -> str:
    return "".join(each + _newline(text) + _indent_at(text, start) for each in _comments(text[start:end]))


def _comments(text: str) -> list[str]:
    return list(filter(None, _COMMENT.findall(text)))


def _strict_json(text: str) -> str:
    return _blanked(_TRAILING_COMMA, _blanked(_COMMENT, text))


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0], text)


def _skip(plain: str, at: int) -> int:
    found = _SEPARATORS.match(plain, at)
    return found.end() if found else at


def _render(text: str, value: object, indent: str) -> str:
    rendered = json.dumps(value, indent=_indent_unit(text), ensure_ascii=False)
    return rendered.encode(errors="backslashreplace").decode().replace("\n", _newline(text) + indent)


def _indent_at(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indent_unit(text: str) -> str:
    found = _INDENT.search(text)
    return found[1] if found else "  "


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
