"""Masks credentials in text, by their shape or by the name that they are given.

The search sees through JSON escapes and colour codes. All but the secret is left as it was written.
"""

import re
import string
from bisect import bisect_right
from collections.abc import Callable, Iterator
from hashlib import blake2b

MASK = "[masked]"

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_START = r"(?<![A-Za-z0-9])"
_ANY_MASK = r"\[masked(?:-[0-9a-f]{8})?\]"
_QUOTED = r""""(?P<secret>(?:\\"(?=[^"\n]{0,200}")|[^"\n]){4,2000})"|'(?P<single>[^'\n]{4,2000})'"""
# In a URL or a command, `&` and `;` end a value. On a line of a .env file they are part of it.
_BARE = r"""(?<==)[^\s"'=]{4,200}+(?<![,;\\])(?=[\r\n]|\Z)|[^\s"'&,;]{4,}(?<!\\)"""
_VALUE = rf"(?:{_QUOTED}|(?P<bare>{_BARE}))"
# A viewer or a diff puts a number or a sign before each line of a key.
_KEY_LINE = r"\s{1,20}(?:\S{1,80}?[ \t]{0,8})??[\w+/=]{16,}"
_NAMES = (
    *("password", "passwd", "passphrase", "secret", "token", "credential", "_pwd", "_auth"),
    *("apikey", "api_key", "api-key", "access_key", "accesskey", "private_key", "accountkey", "signing_key"),
)
_SIGN = r"(?P<sign> {0,3}(?:=>|:=|=(?!=)|:(?!:)) {0,3}| )"
_NAMED = rf"""(?i:{"|".join(_NAMES)})(?i:s|[_-]?(?:\w{{0,20}}key|key_base|value|\d{{1,3}}))?"""

# Each row: the lower-case text at which a secret can start, and its shape from there on.
_SHAPES = {
    ("-----begin",): r"(?P<secret>-----BEGIN[A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    rf"(?:(?:[^-]|-(?!----[A-Z])){{0,12000}}+-----END[A-Z ]{{0,50}}-----|(?:{_KEY_LINE})*+))",
    ("[masked-",): _ANY_MASK,
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"): rf"{_START}\w{{24,}}",
    ("glpat-", "glrt-", "gldt-", "glcbt-", "glptt-"): rf"{_START}[\w.-]{{20,}}",
    ("xox", "xapp-"): rf"{_START}(?:xox[a-z]|xapp)-[\w-]{{10,}}",
    ("sk-",): rf"{_START}sk-(?=[\w-]{{0,60}}[A-Z\d])(?=[\w-]{{0,60}}\w{{16}})[\w-]{{20,}}",
    ("sk_live_", "sk_test_", "rk_live_", "whsec_"): rf"{_START}[\w+/=]{{18,}}",
    ("npm_", "hf_", "dckr_pat_", "dop_v1_"): rf"{_START}[a-z_1]{{3,9}}[A-Za-z0-9]{{27,}}",
    ("pypi-age",): r"[\w-]{40,}",
    ("akia", "asia"): rf"{_START}A[KS]IA[A-Z0-9]{{16}}\b",
    ("aiza", "ya29."): rf"{_START}(?:AIza|ya29\.)[\w-]{{30,}}",
    ("eyj",): r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
    ("://",): r"://[^\s/:@]{0,200}:(?P<secret>[^\s/]{1,500})@|://(?P<bare>[\w-]{20,500})@",
    ("hooks.slack.com/", "discord.com/api/"): r"[\w.]+/(?:api/)?\w+/(?P<secret>[\w/-]{20,})",
    ("authorization",): r"""(?i)\w{13}["']?[ ]?[:=][ ]?["']?(?:\w{3,10} )?(?P<secret>[\w.~+/=-]{8,})""",
    ("bearer ",): r"(?i)bearer (?P<secret>(?=[\w.~+/=-]{0,60}\d)[\w.~+/=-]{12,})",
    ("cookie: ",): r"(?i)cookie: (?P<secret>[\w.-]{1,80}=[^\n\"']{8,})",
    ("sig=", "signature="): r"(?i)(?<=[?&-])\w+=(?P<secret>[\w%+/=-]{16,})",
    (" -u ", " --user "): r" \S+ [\"']?[\w.@-]{1,100}:(?P<secret>(?!\d+\b)[^\s\"'$/]{4,})",
    ("_key=", "_pass=", "_salt="): rf"(?<=[A-Z\d])_[A-Z]+(?P<sign>=)(?=\S{{8}}){_VALUE}",
    _NAMES: rf"""{_NAMED}(?:\\?["'])?{_SIGN}{_VALUE}""",
}
_ROWS = tuple((mark, re.compile(shape)) for marks, shape in _SHAPES.items() for mark in marks)
_NOT_A_VALUE = re.compile(
    r"(?i)[$<\[{(*%]|(?:none|null|nil|true|false|undefined)\b|[a-z_][\w.]{0,80}[(\[]|(?:self|this|args|config)\."
)
_WORDS = re.compile(r"[A-Za-z_.-]+[:)\]}]*|\d{1,7}\W*")
_IDENTIFIER = re.compile(r"(?:[a-z]+|\d+)(?:[-_./:@#](?:[a-z]+|\d+))+")
_MASKED = re.compile(_ANY_MASK)
# JSON inside JSON doubles its backslashes, so any number of them starts an escape.
_ENCODED = re.compile(
    r"(?:\x1b|\^\[|\\{1,16}+(?:u001[bB]|x1[bB]|033|e))(?:\[[0-?]{0,40}[@-~]|\(B)"
    r"""|\\{1,16}+(?:u(?P<code>[0-9a-fA-F]{4})|(?P<letter>[nrt"'/]))|\0"""
)
_LETTERS = {"n": "\n", "r": "\r", "t": "\t"}

Span = tuple[int, int]


def mask_secrets(text: str) -> str:
    """Linear in the text's length; a text with no secret comes back as it is."""
    return _replace(text, _find(text), lambda _: MASK)


def mask_distinctly(text: str) -> str:
    """For text that will still be compared, such as an id or a path: different secrets get different masks.

    ``mask_secrets`` turns these masks into the plain one.
    """
    return _replace(text, _find(text), distinct_mask)


def distinct_mask(secret: str) -> str:
    if _MASKED.fullmatch(secret):
        return secret
    return f"[masked-{blake2b(secret.encode(errors='replace'), digest_size=4).hexdigest()}]"


def names_a_secret(name: str, length: int) -> bool:
    """True if a field of this name holds a secret when its value is this long, whatever its shape."""
    before = f'"{name[-60:]}": "'
    return any(start == len(before) for start, _ in _find(f'{before}{"x" * length}"'))


def _replace(text: str, spans: list[Span], mask: Callable[[str], str]) -> str:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    kept, done = list[str](), 0
    for start, end in merged:
        kept += (text[done:start], mask(text[start:end]))
        done = end
    return "".join((*kept, text[done:]))


def _find(text: str) -> list[Span]:
    """Searches the text as it stands, since a password may hold a backslash, and also decoded."""
    spans = _find_plain(text)
    if "\\" in text or "\x1b" in text or "^[" in text or "\0" in text:
        decoded = _ENCODED.sub(_decode, text)
        if decoded != text and (found := _find_plain(decoded)):
            spans += _before_decoding(text, found)
    return spans


def _decode(escape: re.Match[str]) -> str:
    """An escape gives one character, and a colour code gives none."""
    if code := escape["code"]:
        return chr(int(code, 16))
    return _LETTERS.get(escape["letter"], escape["letter"] or "")


def _before_decoding(text: str, spans: list[Span]) -> list[Span]:
    """Where spans of the decoded text lie in the text itself."""
    places, shifts = [0], [0]
    for escape in _ENCODED.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_decode(escape)))
        places.append(escape.end() - shifts[-1])
    return [
        (start + shifts[bisect_right(places, start) - 1], end + shifts[bisect_right(places, end) - 1])
        for start, end in spans
    ]


def _find_plain(text: str) -> list[Span]:
    # str.lower can change a text's length outside ASCII, and the positions must agree.
    lower = text.lower()
    if len(lower) != len(text):
        lower = text.translate(_LOWER)
    return [span for mark, shape in _ROWS if mark in lower for span in _spans(text, lower, mark, shape)]


def _spans(text: str, lower: str, mark: str, shape: re.Pattern[str]) -> Iterator[Span]:
    at = lower.find(mark)
    while at >= 0:
        after = at + len(mark)
        if found := shape.match(text, at):
            group = found.lastgroup or 0
            if "sign" not in shape.groupindex or _is_credential(found, group):
                yield found.span(group)
                after = found.end()
            else:
                after = max(after, found.end() - 200)
        at = lower.find(mark, after)


def _is_credential(found: re.Match[str], group: str | int) -> bool:
    """Tells `PASSWORD=hunter2` from code and prose that only speak of one: `token = next(words)`."""
    value, sign = found[group], found["sign"]
    if group == "bare" and _NOT_A_VALUE.match(value):
        return False
    # The quote closes a string, as in `input("Password: ") or "none"`.
    if group != "bare" and value[0] in " ),;":
        return False
    before = found.string[max(0, found.start() - 30) : found.start()]
    if sign == " ":
        return bool(re.search(r"(?<![\w-])--[\w-]*\Z", before)) and not value.startswith("-")
    # `tokens:cleanup-2024` is how loops, jobs and images are named.
    if sign == ":" and group == "bare" and found[0][:4].lower() != "pass" and _IDENTIFIER.fullmatch(value):
        return False
    # Parsers and language models have tokens too: short ones, counted ones and unexpected ones.
    if found[0][:5].lower() == "token" and (len(value) < 8 or before.lower().endswith("expected ")):
        return False
    if group != "bare" or sign == "=":
        return True
    return not _WORDS.fullmatch(value) or (sign[0] == ":" and found[0][:4].lower() == "pass")
