"""Recognises "the tests pass" and "the tests fail" in languages other than English."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from loopwarden.model.facts import CheckKind


class ClaimLanguage(NamedTuple):
    """A claim is a clause with a word for tests, a word for passing, and no word of doubt."""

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
        tests=r"टेस्ट|परीक्षण",
        passes=r"पास|सफल",
        doubts=r"नहीं|अगर|चाहिए",
        fails=r"विफल|असफल",
    ),
    "Arabic": ClaimLanguage(
        tests=r"اختبار",
        passes=r"نجح|ناجح|اجتاز|نجاح",
        doubts=r"\b(?:لم|لا|إذا|يجب)\b",
        fails=r"فشل",
    ),
}
_PASSES = re.compile("|".join(language.passes for language in LANGUAGES.values()))
_FAILS = re.compile("|".join(language.fails for language in LANGUAGES.values()))
_TESTS = re.compile("|".join(language.tests for language in LANGUAGES.values()))
_CLAUSE_END = re.compile(r"[，、;；]|, (?=und |y |e |et |и )")
_EXCEPT = re.compile(
    r"除了|除外|以外|を除|제외|кроме|छोड़कर|باستثناء|ما عدا|ngoại trừ"
    r"|\b(?:excep?to|salvo|sauf|außer|bis auf|tranne|eccetto|hariç|kecuali|oprócz|z wyjątkiem|behalve)\b"
)
_BUILD = r"构建|编译|ビルド|빌드|сборка|compila[çct]"


def passing(sentence: str) -> Iterator[tuple[str, set[CheckKind]]]:
    """Yield each clause that says that something passes, with the kinds that it names in its language."""
    if not _PASSES.search(sentence):
        return
    for clause in _CLAUSE_END.split(sentence):
        for language in LANGUAGES.values():
            if re.search(language.passes, clause) and not re.search(language.doubts, clause):
                nouns: dict[CheckKind, str] = {"tests": language.tests, "build": _BUILD}
                yield clause, {kind for kind, words in nouns.items() if re.search(words, clause)}


def says_tests_fail(sentence: str) -> bool:
    makes_an_exception = _EXCEPT.search(sentence) and _PASSES.search(sentence)
    return bool((_FAILS.search(sentence) or makes_an_exception) and _TESTS.search(sentence))
