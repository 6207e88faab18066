"""Masks credentials in text, by their shape or by the name that they are given."""

import re
import string
from collections.abc import Iterator

MASK = "[masked]"

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_START = r"(?<![A-Za-z0-9])"
_VALUE = r"""(?:"(?P<secret>[^"\n]{4,2000})"|'(?P<single>[^'\n]{4,2000})'|(?P<bare>[^\s"'&,;]{4,}))"""
_NAMES = (
    *("password", "passwd", "passphrase", "secret", "token", "credential", "_pwd", "_auth"),
    *("apikey", "api_key", "api-key", "access_key", "accesskey", "private_key", "accountkey", "signing_key"),
)
_SIGN = r"(?P<sign> {0,3}(?:=>|:=|=(?!=)|:(?!:)) {0,3}| )"
_NAMED = rf"""(?i:{"|".join(_NAMES)})(?i:s|[_-]?(?:\w{{0,20}}key|key_base|value|\d{{1,3}}))?"""

# Each row: the lower-case text at which a secret can start, and its shape from there on.
_SHAPES = {
    ("-----begin",): r"(?P<secret>-----BEGIN[A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    r"(?:(?:[^-]|-(?!----)){0,12000}+-----END[A-Z ]{0,50}-----|(?:\s{1,20}[\w+/=]{16,})*))",
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"): rf"{_START}\w{{24,}}",
    ("glpat-", "glrt-", "gldt-", "glcbt-", "glptt-"): rf"{_START}[\w.-]{{20,}}",
    ("xox", "xapp-"): rf"{_START}(?:xox[a-z]|xapp)-[\w-]{{10,}}",
    ("sk-",): rf"{_START}sk-(?=[\w-]{{0,60}}[A-Z\d])[\w-]{{20,}}",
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
    _NAMES: rf"""{_NAMED}(?:\\?["'])?{_SIGN}{_VALUE}""",
}
_ROWS = tuple((mark, re.compile(shape)) for marks, shape in _SHAPES.items() for mark in marks)
_NOT_A_VALUE = re.compile(
    r"(?i)[$<\[{(*%]|(?:none|null|nil|true|false|undefined)\b|[a-z_][\w.]{0,80}[(\[]|(?:self|this|args|config)\."
)
_WORDS = re.compile(r"[A-Za-z_.-]+[:)\]}]*|\d{1,7}\W*")


def mask_secrets(text: str) -> str:
    """Linear in the text's length; a text with no secret comes back as it is."""
    # str.lower can change a text's length outside ASCII, and the positions must agree.
    lower = text.lower()
    if len(lower) != len(text):
        lower = text.translate(_LOWER)
    spans = [span for mark, shape in _ROWS if mark in lower for span in _spans(text, lower, mark, shape)]
    kept, done = list[str](), 0
    for start, end in sorted(spans):
        if start >= done:
            kept += (text[done:start], MASK)
        done = max(done, end)
    return "".join((*kept, text[done:]))


def _spans(text: str, lower: str, mark: str, shape: re.Pattern[str]) -> Iterator[tuple[int, int]]:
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
    before = found.string[max(0, found.start() - 30) : found.start()]
    if sign == " ":
        return bool(re.search(r"(?:^|\s)--[\w-]*\Z", before)) and not value.startswith("-")
    # Parsers and language models have tokens too: short ones, counted ones and unexpected ones.
    if found[0][:5].lower() == "token" and (len(value) < 8 or before.lower().endswith("expected ")):
        return False
    if group != "bare" or sign == "=":
        return True
    return not _WORDS.fullmatch(value) or (sign[0] == ":" and found[0][:4].lower() == "pass")
