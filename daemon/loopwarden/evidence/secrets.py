"""Masks credentials, by their shape or by the name that they are given, in text, records and JSON.

The search sees through JSON escapes and colour codes. All but the secret is left as it was written. No field
of a record is listed here, so a field that is added later is masked too.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from datetime import datetime
from functools import cache, lru_cache
from hashlib import blake2b
from itertools import repeat
from typing import Any, TypeVar, cast

from ahocorasick_rs import BytesAhoCorasick, Implementation
from msgspec import Struct
from msgspec.structs import astuple, replace

from loopwarden.text import decode

MASK = "[masked]"

_END_OF_LOGIN = "@"
_START = r"(?<![A-Za-z0-9])"
_ANY_MASK = r"\[masked(?:-[0-9a-f]{8})?\]"
_QUOTED = r""""(?P<secret>(?:\\"(?=[^"\n]{0,200}")|[^"\n]){4,2000})"|'(?P<single>[^'\n]{4,2000})'"""
# In a URL or a command, `&` and `;` end a value. On a line of a .env file they are part of it.
_BARE = (
    r"""(?<==)[^\s"'=]{4,200}+(?<![,;\\])(?=[\r\n]|\Z|[ \t]{1,60}+#)"""
    r"""|[^\s"'=,;\\]{4,200}+(?=\s|\Z)|[^\s"'&,;]{4,}(?<!\\)"""
)
_ELEMENT = r"(?<=>)(?:<!\[CDATA\[)?(?P<element>[^<>\n]{4,2000}?)(?:\]\]>)?</"
_BLOCK = r"[|>][+-]?\r?\n(?P<indent>[ \t]{1,80}+)(?P<block>\S[^\r\n]*+(?:\r?\n(?P=indent)[^\r\n]++)*+)"
_VALUE = rf"(?:[bru@]?(?:{_QUOTED})|{_ELEMENT}|{_BLOCK}|(?<!\w>)(?P<bare>{_BARE}))"
# A viewer or a diff puts a number or a sign before each line of a key.
_KEY_LINE = r"\s{1,20}(?:\S{1,80}?[ \t]{0,8})??[\w+/=]{16,}"
# A named secret consists of a name, a sign and a value. The match starts at one of these words in the name.
_WORDS_OF_NAMES = "passw passphrase secret token credential pwd _auth key _pass _salt"
_KINDS_OF_KEY = ("api", "access", "private", "account", "signing")
_AFTER_A_KIND = "|".join(f"(?<={kind})|(?<={kind}[_-])" for kind in _KINDS_OF_KEY)
_NAME = (
    rf"(?:(?i:passw(?:or)?d|passphrase|secret|token|credential|pwd|_auth|(?:{_AFTER_A_KIND})key)"
    r"|(?P<vague>(?<=[A-Z\d]_)KEY|(?<=[A-Z\d])_(?:PASS|SALT)|(?<=[a-z])_pass))"
    r"(?i:s|[_-]?(?:\w{0,20}key|key_base|value|\d{1,3}))?"
    r"(?P<qualifier>(?:[_-]{1,2}[A-Za-z\d]{1,20}+|(?<=[a-z])[A-Z][a-z\d]{1,20}+){1,3}+)?(?![\w-])"
)
_GAP = r"[ \t]{0,60}+"
_SIGNS = (
    # name: PASSWORD, value: ...
    r"""(?P<pair>(?:[\s,]|</\w{1,20}>){1,80}+["'<]?(?i:[a-z]{0,10}value)["']?(?:>|[ ]?[:=][ \t]{0,60}+))""",
    # password: str = "..."
    rf"""(?:(?::[ ]?[\w&][\w.\[\]|&?<> ]{{0,40}}+|[ ]string[ ]|\[\d{{0,4}}\][ ]?)"""
    rf"""={_GAP}(?=[bru]?["']))""",
    # "password": ["..."], and "--password", "..."
    r"""(?P<listed>(?:(?<=["']),|[ ]?[:=][ ]?\[)\s{0,80}+(?=["']))""",
    rf"{_GAP}(?:=>|:=|\?=|=(?!=)|:(?!:)){_GAP}",
    r"""(?:[ ][\w:]{1,20}="[^"\n]{0,80}"){0,3}>(?=[^<>\n]{4,2000}+</|<!\[)""",
    # --password ..., also with one argument a line
    r"(?P<space>[ \t]|\n(?:[ ]{0,60}+-[ ])?)",
)
_NAMED = rf"""{_NAME}(?:\\?["']\]?|\])?(?P<sign>{"|".join(_SIGNS)}){_VALUE}"""

# Each row gives the lower-case texts at which a secret can start, and the secret's shape from there on.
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
    # A forge's payload has hundreds of URLs, so a login in one is found by the @ that ends it.
    (_END_OF_LOGIN,): r"://(?=[^\s/]{1,701}@)"
    r"(?:[^\s/:@]{0,200}:(?P<secret>[^\s/]{1,500})|(?P<bare>[\w-]{20,500}))@",
    ("hooks.slack.com/", "discord.com/api/"): r"[\w.]+/(?:api/)?\w+/(?P<secret>[\w/-]{20,})",
    ("authorization",): r"""(?i)\w{13}["']?[ ]?[:=][ ]?["']?(?:\w{3,10} )?(?P<secret>[\w.~+/=-]{8,})""",
    ("bearer ",): r"(?i)bearer (?P<secret>(?=[\w.~+/=-]{0,60}\d)[\w.~+/=-]{12,})",
    ("cookie",): r"""(?i)cookie["']?\]?(?:: | = |:(?=["']))\[?["']?(?P<secret>[\w.-]{1,80}=[^\n"']{8,})""",
    ("sig=", "signature="): r"(?i)(?<=[?&-])\w+=(?P<secret>[\w%+/=-]{16,})",
    (" -u ", " --user"): r""" --?\w+[ =]["']?[\w.@-]{1,100}:(?P<secret>(?!\d+\b)[^\s"'$/]{4,})""",
    tuple(_WORDS_OF_NAMES.split()): _NAMED,
}
_ROWS = tuple((cue, shape) for cues, shape in _SHAPES.items() for cue in cues)
_compiled = cache(re.compile)
_CUES = BytesAhoCorasick([cue.encode() for cue, _ in _ROWS], implementation=Implementation.DFA)
_NOT_A_VALUE = re.compile(
    r"(?i:none|null|nil|true|false|undefined|string|uint8array)\b|(?i:self|this|args|config)\."
    r"|[a-z_\d]{1,40}::[A-Za-z_]+(?:::|\()"
    r"|\$(?:[{(]|(?:[A-Z\d_]++|[A-Za-z_]++\d?)(?![\w!#%&*+@^~]))"  # a variable
    r"|%(?:[({]|\w+%|[\d.]*[a-z]\b)"  # a place in a format
    r"|\*(?:\*\*|\*?[A-Za-z_.-]*+(?![\w!#%&+@^~]))"  # stars, a pointer or a YAML alias
)
_OPENS_A_BRACKET = re.compile(r"(?:[A-Za-z_][\w.]{0,80}(?=[(\[]))?([(\[{<])")
_CLOSERS = {opener: re.compile(rf"[^\n]*?\{closer}(?!\w)") for opener, closer in ("()", "[]", "{}", "<>")}
# `PASSWORD_FILE` and `token_type` say something about a secret, and do not hold it.
_ABOUT_A_SECRET = re.compile(
    r"(?i)(?:file|path|dir|ur[il]|endpoint|host|name|id|arn|ref|type|field|header|prefix|env|var|length|len|size"
    r"|count|entries|limit|ttl|timeout|days|seconds|at|policy|pattern|regex|label|prompt|message|error|stdin|command)s?\Z"
)
_FLAG = re.compile(r"(?<![\w-])--[\w-]*\Z")
_NETRC = re.compile(r"(?:machine\s+\S+|default)\s+login\s+\S+\s+\Z")
_PATH = re.compile(r"[/~]|\.\.?/|[A-Za-z]:[\\/]|\w+://")
_DIGIT_BY_LETTER = re.compile(r"[A-Za-z]\d|\d[A-Za-z]")
_IN_WORDS = re.compile(r"\s|::|\A[A-Za-z_]+\d{0,3}[._/-][A-Za-z_.]{3}")
_WORDS = re.compile(r"[A-Za-z_.-]+[:)\]}]*|\d{1,7}\W*")
_IDENTIFIER = re.compile(r"(?:[a-z]+|\d+)(?:[-_./:@#](?:[a-z]+|\d+))+")
_MASKED = re.compile(_ANY_MASK)
# JSON inside JSON doubles its backslashes, so any number of them starts an escape.
# Each branch starts with a plain character, which lets the search skip ahead to it.
_COLOUR = r"(?:\[[0-?]{0,40}[@-~]|\(B)"
_ENCODED = re.compile(
    rf"(\x1b{_COLOUR}|\^\[{_COLOUR}|\0"
    rf"""|\\\\{{0,15}}+(?:(?:u001[bB]|x1[bB]|033|e){_COLOUR}|u[0-9a-fA-F]{{4}}|[nrt"'/]))"""
)
_LETTERS = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "'": "'", "/": "/"}

Span = tuple[int, int]

T = TypeVar("T")

_clean: set[int] = set()
"""The hashes of texts that were found to hold no secret. Names recur, and a text is masked where it arrives
and again where it is quoted. Python's hash has a random key, but it is of the bytes in memory, which an ASCII
text shares with a wider one of half its length. So the length is added."""
_MOST_CLEAN = 4096
_WITHOUT_TEXT = frozenset([bool, int, float, datetime])
_NAME_FIELDS = ("name", "Name", "key", "Key")


def mask_secrets(text: str) -> str:
    """Mask every secret, in time linear in the text's length. A text with no secret is returned unchanged."""
    return text if hash(text) + len(text) in _clean else _replace(text, lambda _: MASK)


def mask_distinctly(text: str) -> str:
    """Give different secrets different masks, for text that will be compared, such as an id or a path.

    ``mask_secrets`` turns these masks into the plain one.
    """
    return text if hash(text) + len(text) in _clean else _replace(text, distinct_mask)


def distinct_mask(secret: str) -> str:
    if _MASKED.fullmatch(secret):
        return secret
    return f"[masked-{blake2b(secret.encode(errors='replace'), digest_size=4).hexdigest()}]"


def is_named_secret(name: str, value: str, sign: str = ": ") -> bool:
    """True if JSON with this name, sign and string holds a secret, whatever the string's shape."""
    before = f'"{name[-60:]}"{sign}"'
    if not _could_be_secret(before, "a=" + "a1" * 9):
        return False
    by_name_alone = _could_be_secret(before, "x" * min(len(value), 20))
    return by_name_alone or _is_secret(before, value[:200].replace('"', "'"))


def _is_secret(before: str, value: str) -> bool:
    return any(start == len(before) for start, _ in _find_plain(f'{before}{value}"'))


# The cache is only ever given placeholders, so that no secret stays in memory.
_could_be_secret = lru_cache(maxsize=2048)(_is_secret)


def _replace(text: str, mask: Callable[[str], str]) -> str:
    if not (spans := _find(text)):
        if len(_clean) >= _MOST_CLEAN:
            _clean.clear()
        _clean.add(hash(text) + len(text))
        return text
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
    """Search the text both decoded and as it is, since a password may hold a backslash."""
    spans = _find_plain(text)
    if "\\" in text or "\x1b" in text or "^[" in text or "\0" in text:
        pieces = _ENCODED.split(text)
        pieces[1::2] = map(_decode, pieces[1::2])
        if len(pieces) > 1 and (found := _find_plain("".join(pieces))):
            spans += _before_decoding(text, found)
    return spans


@lru_cache(maxsize=256)
def _decode(escape: str) -> str:
    """An escape gives one character, and a colour code gives none."""
    code = escape.lstrip("\\")
    return chr(int(code[1:], 16)) if code[0] == "u" and len(code) == 5 else _LETTERS.get(code, "")


def _before_decoding(text: str, spans: list[Span]) -> list[Span]:
    """Map spans of the decoded text back to the original text."""
    places, shifts = [0], [0]
    for escape in _ENCODED.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_decode(escape[0])))
        places.append(escape.end() - shifts[-1])
    return [
        (start + shifts[bisect_right(places, start) - 1], end + shifts[bisect_right(places, end) - 1])
        for start, end in spans
    ]


def _find_plain(text: str) -> list[Span]:
    # Any other character becomes one byte too, so the positions agree with those in the text.
    hits = _CUES.find_matches_as_indexes(text.encode("ascii", "replace").lower(), overlapping=True)
    spans: list[Span] = []
    read_to: dict[int, int] = {}
    for row, at, after in hits:
        if at < read_to.get(row, 0):
            continue
        cue, shape = _ROWS[row]
        if cue == _END_OF_LOGIN:
            spans += (found.span(found.lastgroup or 0) for found in _compiled(shape).finditer(text))
            after = len(text)
        elif found := _compiled(shape).match(text, at):
            if shape is not _NAMED or _is_credential(found, found.lastgroup or 0):
                spans.append(found.span(found.lastgroup or 0))
                after = found.end()
            else:
                after = max(after, found.end() - 200)
        read_to[row] = after
    return spans


def _is_credential(found: re.Match[str], group: str | int) -> bool:
    """Tell `PASSWORD=hunter2` from code or prose that only mentions a secret: `token = next(words)`."""
    value, sign, word = found[group], found["sign"], found[0][:5].lower()
    if group in ("bare", "element") and _is_code(found, group):
        return False
    # The quote closes a string, as in `input("Password: ") or "none"`.
    if group != "bare" and value[0] in " ),;":
        return False
    before = found.string[max(0, found.start() - 30) : found.start()]
    # Parsers and language models have tokens too: short ones, counted ones and unexpected ones.
    is_spaced = bool(found["space"])
    if word == "token" and not is_spaced and (len(value) < 8 or before.lower().endswith("expected ")):
        return False
    if _leaves_doubt(found, value, before) and not _looks_random(value):
        return False
    if (qualifier := found["qualifier"]) and _ABOUT_A_SECRET.search(qualifier):
        return False
    if is_spaced and _FLAG.search(before):
        return not value.startswith("-")
    if is_spaced:
        start = found.start()
        return word == "passw" and bool(_NETRC.search(found.string, max(0, start - 200), start))
    # `tokens:cleanup-2024` is how loops, jobs and images are named.
    if sign == ":" and group == "bare" and word[:4] != "pass" and _IDENTIFIER.fullmatch(value):
        return False
    if group != "bare" or sign == "=":
        return True
    return not _WORDS.fullmatch(value) or bool(found["pair"]) or (sign[0] == ":" and word[:4] == "pass")


def _is_code(found: re.Match[str], group: str | int) -> bool:
    """True for an expression or a placeholder. A password may hold a bracket too, but seldom closes it."""
    value = found[group]
    if _NOT_A_VALUE.match(value):
        return True
    if not (bracket := _OPENS_A_BRACKET.match(value)):
        return False
    text, inside, end = found.string, found.start(group) + bracket.end(), found.end(group)
    return (
        not _DIGIT_BY_LETTER.search(value, bracket.end())
        or text[end : end + 1] == ","
        or bool(_CLOSERS[bracket[1]].match(text, inside, inside + 300))
    )


def _leaves_doubt(found: re.Match[str], value: str, before: str) -> bool:
    """True if harmless values are written this way too: `SORT_KEY = "name"`, `["token", "comment"]`."""
    name = found.string[found.start() : found.start("sign")]
    if found["listed"]:
        return not (_FLAG.search(before) if found["sign"][0] == "," else name.lower().startswith("pass"))
    if found["space"] and "\n" in found["space"]:
        return True
    if found["vague"]:
        is_variable = name.isupper() and found["sign"] == "=" and not found["qualifier"]
        return not (is_variable and len(value) >= 8)
    if found["qualifier"]:
        is_short_word = bool(_WORDS.fullmatch(value)) and len(value) < 8
        return not name.isupper() or name.startswith(("TOKEN", "_AUTH")) or is_short_word
    # Alone, `pwd` is a password in a connection string and a folder elsewhere.
    return name[:3].lower() == "pwd" and not before.rstrip().endswith((";", "_"))


def _looks_random(value: str) -> bool:
    start = value[:200]
    is_readable = _PATH.match(start) or _IN_WORDS.search(start)
    return len(start) >= 8 and bool(_DIGIT_BY_LETTER.search(start)) and not is_readable


def masked(value: T) -> T:
    """Return a copy without secrets, or the value itself if it has none. Different values stay different."""
    return cast(T, _masked(value))


def masked_json(document: bytes) -> bytes:
    """Mask a document. JSON and JSON Lines keep their structure, and anything else is masked as text."""
    text = decode(document)
    if (as_text := mask_distinctly(text)) == text:
        return document
    try:
        return json.dumps(masked(json.loads(text)), ensure_ascii=False).encode(errors="replace")
    except (ValueError, RecursionError):
        lines = document.strip().splitlines()
        if len(lines) > 1 and any(line.startswith(b'{"') for line in lines):
            return b"\n".join(map(masked_json, lines))
        return as_text.encode()


def _masked(value: Any) -> Any:
    if not value:
        return value
    if isinstance(value, str):
        clean = mask_distinctly(value)
        return value if clean == value else clean
    if isinstance(value, Struct):
        for index, old in enumerate(astuple(value)):
            if not old or type(old) in _WITHOUT_TEXT or (type(old) is str and hash(old) + len(old) in _clean):
                continue
            if (new := _masked(old)) is not old:
                value = replace(value, **{value.__struct_fields__[index]: new})
        return value
    if isinstance(value, dict):
        pairs = {_masked(key): _masked_field(_name_of(key, value), item) for key, item in value.items()}
        return value if pairs == value else pairs
    if isinstance(value, list | tuple):
        # In a command's arguments, a flag names the item after it.
        items = type(value)(map(_masked_field, (None, *value), value, repeat(", ")))
        return value if items == value else items
    if isinstance(value, set | frozenset):
        members = type(value)(map(_masked, value))
        return value if members == value else members
    return value


def _name_of(key: object, record: dict[Any, Any]) -> object:
    """In ``{"name": "PASSWORD", "value": ...}``, one field names the other."""
    if key in ("value", "Value"):
        return next((record[field] for field in _NAME_FIELDS if field in record), key)
    return key


def _masked_field(name: object, value: Any, sign: str = ": ") -> Any:
    if isinstance(name, str):
        if isinstance(value, str) and is_named_secret(name, value, sign):
            return distinct_mask(value)
        if isinstance(value, list) and sign == ": ":
            items = [_masked_field(name, item, ": [") if isinstance(item, str) else item for item in value]
            return _masked(value if items == value else items)
    return _masked(value)
