"""Changes values in the text of a JSON file, and leaves its comments and layout as they are.

Comments are blanked out without moving anything, so the standard parser can say where each value lies.
"""

import json
import re
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[\]}}])")
_SEPARATORS = re.compile(r"[\s,:]*")
_INDENT = re.compile(r'^([ \t]+)"', re.MULTILINE)
_read_value = json.JSONDecoder().raw_decode


class _Member(NamedTuple):
    """An item of a JSON array, or a key with its value, and where it lies in the text."""

    key: str | int
    start: int
    value_start: int
    end: int


def parse(text: str, *, trailing_commas: bool = False) -> Any:
    """Parse JSON with comments. An empty file is an empty object. Raises ValueError, which names the line."""
    plain = _plain(text) if trailing_commas else _blanked(_COMMENT, text)
    return json.loads(plain, parse_constant=_refuse) if plain.strip() else {}


def has_comments(text: str) -> bool:
    return bool(_comments(text))


def updated(text: str, value: dict[str, Any]) -> str:
    """Return the JSON text with the fewest changes that make it hold this value.

    Comments are replaced by spaces of the same length, so the standard parser can locate each value.
    """
    if not _plain(text).strip():
        text = _newline(text).join([*filter(None, [text.rstrip()]), "{}", ""])
    value = json.loads(json.dumps(value))  # a tuple would never equal what is read back
    while (old := json.loads(plain := _plain(text))) != value:
        text = _next_change(text, plain, len(plain) - len(plain.lstrip()), old, value)
    return text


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
        is_gone = (
            key not in new if isinstance(old, dict) else len(old) > len(new) and old[key] not in new[key:]
        )
        if is_gone or (isinstance(old, list) and key == len(new)):
            return _without(text, member, members)
        if old[key] != new[key]:
            return _next_change(text, plain, member.value_start, old[key], new[key])
    indent = _indent_at(text, start) + _unit(text)
    if members and text[: members[0].start].rstrip(" \t").endswith("\n"):
        indent = _indent_at(text, members[0].start)
    if isinstance(old, list):
        addition = _render(text, new[len(old)], indent)
    else:
        key = next(key for key in new if key not in old)
        addition = f"{_render(text, key, indent)}: {_render(text, new[key], indent)}"
    return _with(text, start, members, closing, _newline(text) + indent + addition)


def _members(plain: str, opening: int) -> tuple[list[_Member], int]:
    """Return the members of the object or array that opens here, and the index of its closing bracket."""
    members: list[_Member] = []
    at = opening + 1
    while plain[start := _skip(plain, at)] not in "]}":
        key, at = _read_value(plain, start) if plain[opening] == "{" else (len(members), start)
        at = _read_value(plain, value_start := _skip(plain, at))[1]
        members.append(_Member(key, start, value_start, at))
    return members, start


def _with(text: str, opening: int, members: list[_Member], closing: int, addition: str) -> str:
    """Append a member after any comments. It gets a trailing comma if the previous member had one."""
    at = len(text[:closing].rstrip())
    ending = "" if "\n" in text[at:closing] else _newline(text) + _indent_at(text, opening)
    if members and _comma_after(text, members[-1]) is None:
        last = members[-1].end
        return f"{text[:last]},{text[last:at]}{addition}{ending}{text[at:]}"
    return f"{text[:at]}{addition}{',' if members else ''}{ending}{text[at:]}"


def _without(text: str, member: _Member, members: list[_Member]) -> str:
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


def _plain(text: str) -> str:
    return _blanked(_TRAILING_COMMA, _blanked(_COMMENT, text))


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0], text)


def _skip(plain: str, at: int) -> int:
    found = _SEPARATORS.match(plain, at)
    return found.end() if found else at


def _render(text: str, value: object, indent: str) -> str:
    rendered = json.dumps(value, indent=_unit(text), ensure_ascii=False)
    return rendered.encode(errors="backslashreplace").decode().replace("\n", _newline(text) + indent)


def _indent_at(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _unit(text: str) -> str:
    found = _INDENT.search(text)
    return found[1] if found else "  "


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
