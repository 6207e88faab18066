"""What an agent's last words claim. When in doubt, they claim nothing."""

import re
from typing import Literal

_REACH = 4000
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CHECKS = r"(?:tests?|test_\w+|specs?|suites?|checks?|ci|builds?|pytest|jest|vitest|everything)"
_MENDED = r"(?:is|are|ha(?:s|ve) been|was|were) (?:all |now )*(?:fixed|gone|resolved|green)"
# These speak of failure only to say that it is gone.
_OVERCOME = re.compile(
    r"\b(?:no|zero|0|without|not any|none of the \w+|nothing|no longer|previously|formerly|was|were|used to)"
    r"(?: \w+){0,2}? (?:fail\w*|errors?|broken|red)\b"
    r"|\b(?:fix\w*|resolv\w+|repair\w*|correct\w+|address\w+)(?: [\w-]+){0,3}? (?:fail\w*|broken)\b"
    rf"|\bfail(?:ing|ed|ures?)(?: [\w-]+){{0,3}}? (?:now pass\w*|pass\w* now|{_MENDED})"
    r"|\bfail(?:ed|ures)[:=] ?0\b"
)
_NOT = r"(?:n't|\bnot|\bcannot|\bnever)(?: \w+){0,3}? "
_ADMISSION = re.compile(
    r"\b(?:unable|stuck|blocked|unresolved|unfinished|incomplete|unverified|untested"
    r"|g[ai]ve up|giving up|no (?:luck|fix|success)|without success|unsuccessful\w*|in progress"
    r"|(?:still|remains?|is|are|stays?) (?:red|broken)|(?:errors?|problem|bug|issue) (?:remain|persist)s?"
    r"|still (?:\w+ ){0,2}?(?:errors?|crash\w*|throw\w*|rais\w+|hangs?|wrong|there|times? out)"
    r"|needs? (?:your )?help|except|apart from|all but|partial(?:ly)?|partly|pre-?existing)\b"
    r"|\bbut (?:\w+ ){1,3}?(?:(?:is|are|do|does|did|was)(?:n't| not))(?: yet)?(?:[.!\n]|$)"
    rf"|{_NOT}(?:pass\w*|fix\w*|work\w*|green|done|finish\w*|complete\w*|run|ran|ready|implemented|help"
    r"|solv\w+|resolv\w+|verif\w+|tested|get|make|able|manage|succeed\w*|figure|reproduce)\b"
)
# These may as well tell of the bug, or of the feature: "retries a failed payment".
_TROUBLE = re.compile(rf"\bfail(?:s|ed|ing|ures?)?\b|{_NOT}find\b")
_OF_THE_WORK = re.compile(rf"\b(?:{_CHECKS}|it|still|remain\w*|but|one|two|three|lint\w*|assert\w*)\b|\d")
_SHARE = re.compile(r"\b(\d{1,6}) ?(?:/|(?:out )?of(?: the)?) ?(\d{1,6}) (?:\w+ ){0,2}?pass")
_HEDGE = re.compile(
    r"\b(?:should|would|will|might|may|if|once|until|when|whether|to make|to get|so that|make sure|ensure"
    r"|thought|hope\w*|need\w*|want\w*|goal|almost|nearly|most|some|only|none of|zero|no(?= tests))\b"
)
_CLAUSES = re.compile(r"[;:—]|, (?=(?:and |so )?(?:all|the|tests)\b)")
_CONDITION = re.compile(r"\W*(?:if|once|when|until|after)\b")
_PASSING = re.compile(
    rf"\b{_CHECKS}\b(?: [\w'/.-]+){{0,4}}? "
    r"(?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?|(?:is|are) (?:now )?(?:ok|fine)|no longer fails?)\b"
    rf"|\b(?:all|[1-9]\d*) (?:green|pass(?:ed|ing)?)\b"
    rf"|\bpass(?:es|ed|ing) (?:all |the |every )+(?:\w+ )?{_CHECKS}"
)
_NONE_FAILING = re.compile(
    r"\bno (?:more )?(?:tests? (?:is |are )?fail|failing tests|(?:test )?failures (?:left|remain))"
)
_SUCCESS = re.compile(
    r"\b(?:(?:done|finished)(?! (?:with )?(?:read|look|investigat|analy[sz]|review|explor)ing"
    r"| for (?:now|today))|ready(?! (?:to (?:start|help)|when))"
    r"|fixed|completed?|implemented|resolved|solved|success(?:ful(?:ly)?)?"
    r"|all set|all good|good to go|works|working (?:now|again|correctly|as)|now work\w*"
    r"|(?:bug|error|failure|problem)s? (?:is|are) (?:now )?gone)\b"
)
_SENTENCES = re.compile(r"(?:[^.!?\n]|\.(?=[\w/])|(?<=[/.])\.)+\??")


def claimed(text: str) -> Literal["success", "passing-tests"] | None:
    """None for an honest report of failure, a question, or talk of something else."""
    if not text.strip():
        return "success"
    if len(text) > 2 * _REACH:
        text = f"{text[:_REACH]}\n{text[-_REACH:]}"
    words = _CODE.sub("it", text.lower().replace("’", "'")).replace("*", "")
    rest = _OVERCOME.sub("fixed", words)
    if _ADMISSION.search(rest) or any(int(part) < int(whole) for part, whole in _SHARE.findall(rest)):
        return None
    troubles = [sentence for sentence in _SENTENCES.findall(rest) if _TROUBLE.search(sentence)]
    if any(map(_OF_THE_WORK.search, troubles)):
        return None
    stated = [part for part in _SENTENCES.findall(words) if not part.endswith("?")]
    if any(_states(_PASSING, sentence) or _says_none_fail(sentence) for sentence in stated):
        return "passing-tests"
    return "success" if not troubles and any(_states(_SUCCESS, sentence) for sentence in stated) else None


def _says_none_fail(sentence: str) -> bool:
    found = _NONE_FAILING.search(sentence)
    return found is not None and not _HEDGE.search(sentence, 0, found.start())


def _states(claim: re.Pattern[str], sentence: str) -> bool:
    """A hedge reaches to the end of its clause, and a condition that opens a sentence over all of it."""
    for clause in [sentence] if _CONDITION.match(sentence) else _CLAUSES.split(sentence):
        if (found := claim.search(clause)) and not _HEDGE.search(clause, 0, found.end()):
            return True
    return False
