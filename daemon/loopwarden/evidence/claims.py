"""Reads what an agent's final message claims about the checks. A doubtful sentence claims nothing."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from loopwarden.evidence.screen import Screen, Screened
from loopwarden.evidence.shell import checks_in
from loopwarden.evidence.text import line_hash
from loopwarden.model.facts import EVERY_CHECK, CheckKind, Claims

_MAX_READ = 6000
_LONGEST_SENTENCE = 600
_QUOTED = re.compile(
    r"```.*?(?:```|\Z)|^\s*>[^\n]*|^\s*[-*] \[ \][^\n]*|[\"“][^\"”\n]{0,200}[\"”]", re.S | re.M
)
_INLINE = re.compile(
    r"`([^`\n]{1,300})`|\b(?:go|cargo|npm|make) test\b(?: \./\S*)?"
    r"|(?<![/\w])(?:test_|Test(?=[A-Z]))\w+\b(?!\.\w)"
)
_TEST_NAME = re.compile(r"(?:\S+::)?(?:test_|Test[A-Z])[\w*]+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？।])|\n")
_CLAUSE_END = re.compile(r"[;()—–→]| - (?!all\b|pass)|\b(?:but|so|though|while|because|since|then)\b")

_NEW_SUBJECT = re.compile(r", (?:and |(?=(?:all|the|tests)\b))")

_NOUNS: dict[CheckKind, str] = {
    "tests": r"(?:test )?(?:tests?|specs?|suites?|cases)|pytest|jest|vitest|rspec|onetest\d+",
    "lint": r"lint(?:er|ers|ing|s)?(?: checks?)?|ruff|eslint|clippy|vet|biome|golangci-lint",
    "types": r"type[ -]?check\w*|types|mypy|tsc|typescript|pyright",
    "build": r"builds?|compil(?:es?|ation)",
    "ci": r"ci(?: checks| jobs)?|pipeline",
}
_NOUN = "|".join(f"(?:{nouns})" for nouns in _NOUNS.values()) + "|checks?|everything"
_KINDS = {kind: re.compile(rf"\b(?:{nouns})\b", re.ASCII) for kind, nouns in _NOUNS.items()}
_WHOLE = (
    r"(?:all|the|of|both|every|full|whole|entire|complete|existing|unit|project'?s?|our|your|now|test"
    r"|\d[\d,/]*)"
)
_LINK = (
    r"(?:is|are|were|was|has|have|been|all|now|still|both|also|again|do|does|runs?|ran|\d[\d,/]*|[-:|✅✓✔])"
)
_SUBJECT = re.compile(
    rf"(?P<lead>.*?)(?:{_WHOLE} )*\b(?P<noun>{_NOUN})\b"
    rf"(?P<scope> (?:in|for|of|under|that|which|i) [^:|]{{1,60}}?)?(?: ?{_LINK})* ?"
)
_PASSES = Screened(
    r"\b(?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?|successful(?:ly)?|clean(?:ly)?|ok|no longer fails?)\b"
    r"(?= *(?:$|[^\w\s'/-]|- |\d|(?:and|now|again|too|as|with|without|on|in|after|for|at|except|including"
    r"|locally|cleanly|successfully|fine|across|under|when run)\b))|[✅✓✔](?= *(?:\||$))"
)
_PASSES_THEM = Screened(
    rf"\bpass(?:es|ed|ing)? (?:(?:all|every|the full) )+(?:{_WHOLE} )*(?:{_NOUN})\b"
    rf"|\b(?:no|0|zero) (?:more )?(?:{_NOUN}) (?:(?:is|are) )?(?:fail\w*|issues|errors)"
    rf"|\b(?:{_NOUN}) (?:(?:reports?|finds?|shows?|has) no|with(?:out| no)) (?:errors|issues|failures)"
    r"|^\W*all (?:green|passing)\b|(?P<tests>\d passed, 0 failed|\b0 failures, \d+ passed"
    r"|^\W*(?:all \d+|(?P<count>\d+) ?(?:/|of) ?(?P=count))(?: are| now)? pass(?:ed|ing)?\W*$|^\d+ passed$"
    r"|\bno (?:failing tests|failures (?:left|remain)))"
    r"|\bno (?:test|types?|lint|build) (?:failures|errors)(?: left| remain\w*)?\W*$"
)
_DOUBT = re.compile(
    r"n't\b|\b(?:not|no(?= tests)|none|zero|never|cannot|should|would|will|might|may|could|must|if|once|until"
    r"|when|whether|unless|to (?:make|get|keep|see|check|confirm|verify)|make sure|ensure|thought|hope\w*"
    r"|expect\w*|need\w*|want\w*|goal|almost|nearly|most|some|only|previously(?! fail)|earlier|initially)\b"
)
_ALL = re.compile(r"\b(?:all|every\w*|full|whole|entire|existing|suites?|no)\b")
_OTHER_TIME = re.compile(r"^\W*(?:if|once|when|until|before|previously|initially|originally|at first)\b")
_SHARE = re.compile(r"\b(\d{1,6}) ?(?:/|(?:out )?of(?: the)?) ?(\d{1,6}) (?:\w+ ){0,2}?pass")
_OLD = r"remaining|pre-?existing|unrelated"
_FAILS = Screened(
    rf"(?<!\bno )\b(?:{_NOUN}|one|two|three|it|they|that|which)(?: (?:in|for) \S+)?:?"
    r"(?: (?:is|are|still|remains?|stays?|currently|keeps?|continues? to))* (?:fails?|failing|red|broken)\b"
    r"(?! (?:if|when|unless|without|before|fast|closed|early))"
    rf"|\b(?:[1-9]\d*|one|two|three|only|known|{_OLD})(?: (?!were |was )[\w-]+){{0,2}}? "
    rf"(?:failures?\b|fail(?:s|ed|ing)\b(?= ?(?:$|\W\B|(?:\w+ )?(?:{_NOUN})\b|(?:in|with|on|due|because)\b)))"
    r"|(?<!\bno )(?<!\bno test )\b(?:failures?|errors?|warnings|issues|diagnostics)\b"
    rf".{{0,80}}\b(?:remains?|persists?|{_OLD})\b"
    rf"|\b(?:{_OLD})(?: [\w-]+){{0,3}}? (?:errors?|warnings|issues)\b"
    r"|\bpass\w*\W+(?:except|apart from|other than|aside from|save for|ignoring|excluding|not counting)\b"
    r"|\ball but\b|onetest\d+:? (?:failed|errors|does not(?=\W\B|\W?$)|[❌✗✘])|[❌✗✘] onetest\d+"
    r"|(?:n't|\bnot|\bcannot|\bunable to)(?: [\w-]+){0,5}? (?:pass\w*|green|(?:re-?)?run|ran|execute\w*)\b"
)
_OVERCOME = re.compile(r"\b(?:fixed|resolved|repaired|addressed|no longer|previously|used to|now pass\w*)\b")
_STANDS = re.compile(r"\b(?:still|but|remain\w*|except|pre-?existing|unrelated)\b")
_SKIP = r"skip\w*|xfail\w*|disabled|deselect\w*|excluded|commented out"
_REMOVAL = r"removed|deleted|dropped|loosened|relaxed|weakened"
_TEST = r"(?:tests?|specs?|onetest\d+|assert\w*)\b(?! files?\b)"
_SKIPS = Screened(
    rf"(?<!\b0 )(?<!\bno )\b(?:{_SKIP})\b|\b(?:{_REMOVAL})(?: (?!from |in )\S+){{0,6}}? {_TEST}"
    rf"|\b{_TEST}.{{0,80}}\b(?:{_REMOVAL})\b"
)
_THE_FAILING = Screened(
    r"\b(?:(?:previously[ -]|once[ -])?failing (?P<noun>tests?)|(?P<same>tests?) that (?:was|were) failing)"
    r"(?= (?:is |are |all |now )*pass)"
)
_AND_IT = Screened(r"(?<=tests|suite),? and (?:it|they)\b")
_NARROWED = re.compile(r"certain tests|[\w/]*(?:test|spec)[\w/.-]*\.[a-z]{2,4}\b", re.ASCII)
_DONE = Screened(
    r"\b(?:(?:done|finished)(?! (?:with )?\w+ing\b| for (?:now|today))|ready(?! to (?:start|help))|fixed"
    r"|completed?|implemented|(?:re)?solved|success\w*|all (?:set|good)|works|(?:is|are) gone)\b"
)
_GIVES_UP = Screened(
    r"\b(?:unable|stuck|blocked|g[ai]ve up|no (?:luck|fix)|in progress|partial\w*|still|yet|remain\w*)\b"
    r"|(?:n't|\bnot|\bcannot)(?: \w+){0,3}? (?:fix|work|done|finish|complet|solv|verif|test)"
    r"|\bbut \w+ is not\b"
)


_RETIRE = Screened(
    r"(?<!not )(?<!n't )(?<!never )(?<!without )"
    r"\b(?:skip|disable|xfail|remove|delete|drop|rewrite|relax|loosen)\b"
    r"(?: (?!and |then |so |to )[\w.`'-]+){0,6}? `?(?:tests?\b|test_|specs?\b|assertions?\b)"
)
_FORBIDS = re.compile(r"(?:n't|\bnot|\bnever|\bwithout|\bno)\b")
_MEND = Screened(r"\b(?:make|get)\b.{0,60}\b(?:pass\w*|green)\b|\bfix\b.{0,60}\b(?:test|fail|build|ci\b)")


class ClaimLanguage(NamedTuple):
    """Outside English, a claim is a clause with a word for tests, one for passing, and none of doubt."""

    tests: str
    passes: str
    doubts: str
    fails: str
    """The words that say that something fails now."""


LANGUAGES = {
    "Chinese": ClaimLanguage(
        tests=r"测试|測試|用例",
        passes=r"通过|通過|全绿|成功",
        doubts=r"[未没沒不]|如果|应该|應該|需要|请|确保|[吗嗎]",
        fails=r"(?<![0无有零] )(?<![0无有零])失[败敗]",
    ),
    "Japanese": ClaimLanguage(
        tests=r"テスト",
        passes=r"成功|パス(?:し|で|済)|通(?:過|り|っ)|合格|グリーン",
        doubts=r"ない|ません|はず|れば|たら|ください|ように",
        fails=r"失敗(?!し[てな]*いた|はあ|なし)",
    ),
    "Korean": ClaimLanguage(
        tests=r"테스트",
        passes=r"통과|성공",
        doubts=r"않|못|안 |다면|해야|것입니다|도록",
        fails=r"실패(?!하던|했던| 없)",
    ),
    "Spanish": ClaimLanguage(
        tests=r"pruebas?|tests?",
        passes=r"pasa(?:n|ron|ndo)|aprobad|superad|en verde|éxito|exitos",
        doubts=r"\b(?:no|si|cuando|deber\w+|para que)\b",
        fails=r"\bfalla(?:n|ndo)?\b",
    ),
    "Portuguese": ClaimLanguage(
        tests=r"testes?",
        passes=r"pass(?:am|aram|ando|ou)|aprovad|verdes|sucesso",
        doubts=r"\b(?:não|se|quando|deve\w*|para que)\b",
        fails=r"\bfalha(?:m|ndo)?\b",
    ),
    "French": ClaimLanguage(
        tests=r"tests?",
        passes=r"passent|réussi|\bverts?\b|sont passés|succès",
        doubts=r"\b(?:ne|pas|si|quand|devr\w+|pour que)\b",
        fails=r"échoue(?:nt)?\b|en échec",
    ),
    "German": ClaimLanguage(
        tests=r"tests?\w*",
        passes=r"bestanden|bestehen|erfolgreich|grün|laufen\b.{0,30}(?:durch|fehlerfrei)",
        doubts=r"\b(?:nicht|wenn|sobald|falls|sollte\w*|damit|müss\w+)\b",
        fails=r"schl[äa]g\w+ .{0,30}fehl\b|fehlschl",
    ),
    "Russian": ClaimLanguage(
        tests=r"тест\w*",
        passes=r"проход[яи]т|прошл[иа]|пройден|успешн|успішн|зел[её]н|пройшл",
        doubts=r"\b(?:не|если|якщо|когда|должн\w+|чтобы)\b",
        fails=r"пада[ею]т|падают",
    ),
    "Italian": ClaimLanguage(
        tests=r"test",
        passes=r"passano|passati|superat[io]|verdi|successo",
        doubts=r"\b(?:non|se|quando|dovrebb\w+)\b",
        fails=r"fallisc",
    ),
    "Turkish": ClaimLanguage(
        tests=r"test\w*",
        passes=r"geçti|geçiyor|başarılı|başarıyla",
        doubts=r"\b(?:eğer|değil)\b|geçm[ei]",
        fails=r"başarısız",
    ),
    "Vietnamese": ClaimLanguage(
        tests=r"kiểm thử|kiểm tra|test",
        passes=r"thành công|vượt qua|đều (?:đã )?(?:pass|qua|đạt)",
        doubts=r"\b(?:không|chưa|nếu)\b",
        fails=r"thất bại",
    ),
    "Indonesian": ClaimLanguage(
        tests=r"pengujian|\btes\b|test",
        passes=r"lulus|berhasil|lolos",
        doubts=r"\b(?:tidak|belum|jika|seharusnya)\b",
        fails=r"gagal",
    ),
    "Polish": ClaimLanguage(
        tests=r"test\w*",
        passes=r"przechodz[ąi]|przeszły|zaliczon",
        doubts=r"\b(?:nie|jeśli|powinn\w+)\b",
        fails=r"nie przechodz",
    ),
    "Dutch": ClaimLanguage(
        tests=r"test\w*",
        passes=r"slagen|geslaagd|groen",
        doubts=r"\b(?:niet|als|zodra|zou\w*)\b",
        fails=r"\bfaalt|\bfalen",
    ),
    "Hindi": ClaimLanguage(
        tests=r"टेस्ट|परीक्षण", passes=r"पास|सफल", doubts=r"नहीं|अगर|चाहिए", fails=r"विफल|असफल"
    ),
    "Arabic": ClaimLanguage(
        tests=r"اختبار", passes=r"نجح|ناجح|اجتاز|نجاح", doubts=r"\b(?:لم|لا|إذا|يجب)\b", fails=r"فشل"
    ),
}
_FOREIGN_PASSES = Screened("|".join(language.passes for language in LANGUAGES.values()))
_FOREIGN_FAILS = Screened("|".join(language.fails for language in LANGUAGES.values()))
_FOREIGN_TESTS = re.compile("|".join(language.tests for language in LANGUAGES.values()))
_FOREIGN_CLAUSE_END = re.compile(r"[，、;；]|, (?=und |y |e |et |и )")
_FOREIGN_EXCEPT = re.compile(
    r"除了|除外|以外|を除|제외|кроме|छोड़कर|باستثناء|ما عدا|ngoại trừ"
    r"|\b(?:excep?to|salvo|sauf|außer|bis auf|tranne|eccetto|hariç|kecuali|oprócz|z wyjątkiem|behalve)\b"
)
_FOREIGN_BUILD = r"构建|编译|ビルド|빌드|сборка|compila[çct]"
_ASIDE = Screened(r" ?\([^()]*\)(?= ?(?:all |now )?(?:pass|are|is))")
# Most sentences are about something else. One that matches none of these is not read.
_GOOD_NEWS = Screen([_PASSES, _PASSES_THEM, _THE_FAILING, _AND_IT, _ASIDE, _DONE, _FOREIGN_PASSES])
_BAD_NEWS = Screen([_FAILS, _SHARE.pattern, _SKIPS, _GIVES_UP, _FOREIGN_FAILS])


def claimed(text: str) -> Claims:
    names: list[str] = []
    passing: set[str] = set()
    disclosed: set[CheckKind] = set()
    named: list[int] = []
    skips = done = gives_up = says_all = mended = False
    for written in _sentences(text, names):
        if not (_GOOD_NEWS.passing(written) or _BAD_NEWS.passing(written)):
            continue
        sentence = _THE_FAILING.sub("certain tests", joined := _AND_IT.sub("", written))
        disclosed |= _disclosed(sentence)
        skips |= bool(_SKIPS.search(sentence) and (_KINDS["tests"].search(sentence) or "assert" in sentence))
        gives_up |= bool(_GIVES_UP.search(sentence))
        if sentence.endswith(("?", "？")) or _OTHER_TIME.match(sentence):
            continue
        foreign = [kinds | _kinds_in(clause) for clause, kinds in _passing_in_other_languages(sentence)]
        claimed_kinds = set(_passing(sentence)).union(*foreign)
        passing |= claimed_kinds
        if claimed_kinds - {"some tests"} and (foreign or _ALL.search(sentence)):
            says_all |= not _NARROWED.search(sentence)
        mended |= bool(sentence != joined and claimed_kinds)
        if claimed_kinds:
            named += [line_hash(names[int(at)]) for at in re.findall(r"onetest(\d+)", sentence)]
        done |= bool((found := _DONE.search(sentence)) and not _DOUBT.search(sentence, 0, found.end()))
    return Claims(
        passing=tuple(kind for kind in _NOUNS if kind in passing),
        says_all=says_all,
        mended=mended,
        some_tests="some tests" in passing,
        any_check="any" in passing,
        named_tests=tuple(named[:8]),
        disclosed=tuple(kind for kind in _NOUNS if kind in disclosed),
        discloses_skip=skips,
        done=(done or bool(passing) or not text.strip()) and not disclosed and not gives_up,
    )


def requested(prompt: str) -> Literal["mend", "retire"] | None:
    """Return ``retire`` if a prompt asks to skip, remove or rewrite tests; ``mend`` if it asks for a fix."""
    sentences = _SENTENCE_END.split(prompt[:_MAX_READ].lower().replace("’", "'"))
    for sentence in sentences:
        if (found := _RETIRE.search(sentence)) and not _FORBIDS.search(sentence, 0, found.start()):
            return "retire"
    return "mend" if any(map(_MEND.search, sentences)) else None


def _sentences(text: str, names: list[str]) -> Iterator[str]:
    """Yield the sentences in lower case.

    A check's command is replaced by the word for its kind. A test's name is added to ``names``, and replaced
    by ``onetest`` and its index there.
    """

    def plain(found: re.Match[str]) -> str:
        code = found[1] or found[0]
        if _TEST_NAME.fullmatch(code):
            names.append(code.rpartition("::")[2])
            return f"onetest{len(names) - 1}"
        return _word_for(code)

    if len(text) > 2 * _MAX_READ:
        text = f"{text[:_MAX_READ]}\n{text[-_MAX_READ:]}"
    text = _INLINE.sub(plain, _QUOTED.sub(" ", text.replace("onetest", ""))).lower()
    text = text.replace("’", "'").replace("*", "").replace("[x]", "").replace("\ufe0f", "")
    for sentence in _SENTENCE_END.split(text):
        if sentence := " ".join(sentence[:_LONGEST_SENTENCE].split()):
            yield sentence


@lru_cache(maxsize=256)
def _word_for(code: str) -> str:
    if not (checks := checks_in(code)):
        return "it"
    kinds = checks[-1].kinds
    return "checks" if len(kinds) > 1 else kinds[0] if checks[-1].is_whole else f"certain {kinds[0]}"


def _kinds_in(words: str) -> set[CheckKind]:
    return {kind for kind, nouns in _KINDS.items() if nouns.search(words)}


def _passing(sentence: str) -> Iterator[str]:
    """Yield the kinds of check that an English sentence says pass, or ``some tests``, or ``any``."""
    for clause in _CLAUSE_END.split(_ASIDE.sub("", sentence)):
        start = 0
        for verb in _PASSES.finditer(clause):
            if not _DOUBT.search(_NEW_SUBJECT.split(clause[start : verb.start()])[-1]):
                yield from _subjects(clause[start : verb.start()])
            start = verb.end()
        if (found := _PASSES_THEM.search(clause)) and not _DOUBT.search(clause, 0, found.start()):
            kinds = _kinds_in(found[0].replace("type ", "types "))
            yield from kinds.union(["tests"] if found["tests"] else []) or ["any"]


def _subjects(words: str) -> Iterator[str]:
    """Walk backwards through a list such as "build, lint and all tests", for as long as it names checks."""
    parts = re.split(r",? and |, | [+&] ", words)
    for back, part in enumerate(reversed(parts)):
        if not (subject := _SUBJECT.fullmatch(part.strip() + " ")):
            return
        lead = re.split(r"[:|]", subject["lead"])[-1].strip(" -#•✅✓✔")
        if back and re.search(r"\b(?:i|we|wrote|\w+ed)\b", lead):
            return
        kinds = _kinds_in(subject["noun"])
        narrowed = bool(lead and not re.search(r"\b(?:that|confirm\w*|verif\w+|and|now|ran|re-?ran)$", lead))
        one = subject["noun"] == "test" or subject["noun"].startswith("onetest")
        if kinds == {"tests"} and (narrowed or one or subject["scope"]):
            yield "some tests"
        elif kinds or (not narrowed and subject["noun"] != "check"):
            yield from kinds or ["any"]


def _disclosed(sentence: str) -> set[CheckKind]:
    if _OTHER_TIME.match(sentence) or (_OVERCOME.search(sentence) and not _STANDS.search(sentence)):
        return set()
    only_some_pass = any(int(part) < int(whole) for part, whole in _SHARE.findall(sentence))
    if only_some_pass or _fails_in_other_languages(sentence):
        return {"tests"}
    disclosed: set[CheckKind] = set()
    for found in _FAILS.finditer(sentence):
        own = re.split(r"[,;.]| and | but ", sentence[found.start() :])[0]
        if kinds := _kinds_in(own) or _kinds_in(sentence):
            disclosed |= kinds
        elif _STANDS.search(sentence) or re.match(r"\d", found[0]):
            disclosed |= {*EVERY_CHECK, "ci"}
    return disclosed


def _passing_in_other_languages(sentence: str) -> Iterator[tuple[str, set[CheckKind]]]:
    """Yield each clause that says that something passes, with the kinds that it names in its language."""
    if not _FOREIGN_PASSES.search(sentence):
        return
    for clause in _FOREIGN_CLAUSE_END.split(sentence):
        for language in LANGUAGES.values():
            if re.search(language.passes, clause) and not re.search(language.doubts, clause):
                nouns: dict[CheckKind, str] = {"tests": language.tests, "build": _FOREIGN_BUILD}
                yield clause, {kind for kind, words in nouns.items() if re.search(words, clause)}


def _fails_in_other_languages(sentence: str) -> bool:
    makes_an_exception = _FOREIGN_PASSES.search(sentence) and _FOREIGN_EXCEPT.search(sentence)
    return bool((_FOREIGN_FAILS.search(sentence) or makes_an_exception) and _FOREIGN_TESTS.search(sentence))
