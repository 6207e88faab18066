"""Keeps the secrets of copied files out of prompts, events and reports."""

import re
from collections.abc import Iterable
from pathlib import Path

from loopwarden.evidence.secrets import MASK, mask_secrets
from loopwarden.workspace.contents import read_content

_SETTING = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?["']?([\w.-]+)["']?[ \t]*[=:][ \t]*(?:"(.*?)"|'(.*?)'|(\S+))""", re.MULTILINE
)
_SECRET_NAME = re.compile("key|token|secret|pass|pwd|credential|salt|dsn", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{16,}")


class Mask:
    """A check can print a value with no name beside it, where its shape alone does not give it away."""

    def __init__(self, files: Iterable[Path]) -> None:
        texts = (content.text or "" for content in map(read_content, files) if content)
        settings = (found.groups("") for text in texts for found in _SETTING.finditer(text))
        values = {value for name, *forms in settings if _is_secret(name, value := "".join(forms))}
        self._values = sorted(values, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        return mask_secrets(self.values_in(text))

    def values_in(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text


def _is_secret(name: str, value: str) -> bool:
    return bool(_RANDOM.fullmatch(value) or (len(value) >= 6 and _SECRET_NAME.search(name)))
