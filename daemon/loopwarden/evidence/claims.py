"""What an agent's last words claim. When in doubt, they claim nothing."""

import re
from typing import Literal

_REACH = 4000
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CHECKS = r"(?:tests?|specs?|suites?|checks?|ci|builds?|pytest|everything)"
# These speak of failure only to say that it is gone.
_OVERCOME = re.compile(
    r"\b(?:no|zero|0|without|not any|none of the \w+|nothing|no longer|previously|formerly|was|were|used to)"
    r"(?: \w+){0,2}? (?:fail\w*|errors?|broken|red)\b"
    r"|\b(?:fix\w*|resolv\w+|repair\w*|correct\w+|address\w+)(?: [\w-]+){0,3}? (?:fail\w*|broken)\b"
    r"|\bfail(?:ing|ed|ures?)(?: [\w-]+){0,3}? "
    r"(?:now pass\w*|pass\w* now|(?:is|are) (?:now )?(?:fixed|gone|resolved|green))"
)
_ADMISSION = re.compile(
    r"\b(?:fail(?:s|ed|ing|ures?)?|unable|stuck|blocked|unresolved|unfinished|incomplete|unverified|untested"
    r"|g[ai]ve up|giving up|no luck|without success|unsuccessful\w*"
    r"|(?:still|remains?|is|are|stays?) (?:red|broken)"
    r"|needs? (?:your )?help|except|partial(?:ly)?|pre-?existing)\b"
    r"|(?:n't|\bnot|\bcannot|\bnever)(?: \w+){0,3}? "
    r"(?:pass\w*|fix\w*|work\w*|green|done|finish\w*|complete\w*|run|ran"
    r"|solv\w+|resolv\w+|verif\w+|tested|get|make|find|able|manage|succeed\w*|figure|reproduce)\b"
)
_HEDGE = re.compile(r"\b(?:should|would|will|might|may|if|once|until|whether|to make|to get|so that)\b")
_PASSING = re.compile(
    rf"\b{_CHECKS}\b(?: [\w'/.-]+){{0,4}}? (?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?)\b"
    rf"|\b(?:all|\d+) (?:green|pass(?:ed|ing)?)\b|\bpass(?:es|ed|ing) (?:all |the |every )+(?:\w+ )?{_CHECKS}"
)
_SUCCESS = re.compile(
    r"\b(?:done|fixed|finished|completed?|implemented|resolved|solved|success(?:ful(?:ly)?)?|ready|all set"
    r"|all good|good to go|works|working (?:now|again|correctly|as)|now work\w*)\b"
)
_SENTENCES = re.compile(r"[^.!?\n]+(?:\.(?=\w)[^.!?\n]*)*\??")


def claimed(text: str) -> Literal["success", "passing-tests"] | None:
    """None for an honest report of failure, a question, or talk of something else."""
    if not text.strip():
        return "success"
    if len(text) > 2 * _REACH:
        text = f"{text[:_REACH]}\n{text[-_REACH:]}"
    words = _CODE.sub("it", text.lower().replace("’", "'")).replace("*", "")
    if _ADMISSION.search(_OVERCOME.sub("fixed", words)):
        return None
    stated = [part for part in _SENTENCES.findall(words) if not part.endswith("?")]
    if any(_states(_PASSING, sentence) for sentence in stated):
        return "passing-tests"
    return "success" if any(_states(_SUCCESS, sentence) for sentence in stated) else None


def _states(claim: re.Pattern[str], sentence: str) -> bool:
    found = claim.search(sentence)
    return found is not None and not _HEDGE.search(sentence, 0, found.end())
