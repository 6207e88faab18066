import pytest
from pydantic import ValidationError

from loopwarden.evidence.triage import triage
from loopwarden.settings.features import EscalationSettings, TriageSettings


def patterns(**pattern):
    return TriageSettings(patterns=[{"name": "ledger", **pattern}]).compiled()


def test_a_pattern_teaches_a_tool():
    own = patterns(failure=r"^BROKEN (?P<id>\S+): (?P<message>.*)", success=r"^balanced$", stage="build")
    failed = triage("checking\n\x1b[31mBROKEN vat: off by 3\n", patterns=own, fallback=False)
    assert (failed.result, failed.tool, failed.stage) == ("fail", "ledger", "build")
    assert [(failure.id, failure.message) for failure in failed.failures] == [("vat", "off by 3")]
    assert triage("balanced\n", patterns=own, fallback=False).result == "pass"
    assert triage("unbalanced\n", patterns=own, fallback=False).result == "unknown"


def test_a_pattern_teaches_an_outage():
    own = patterns(failure="licence server is busy", category="infrastructure")
    text = "licence server is busy\nFAILED t.py::test_a - KeyError: 1\n"
    assert (triage(text).category, triage(text, patterns=own).category) == ("code", "infrastructure")


def test_a_pattern_teaches_noise():
    runs = [f"FAILED t.py::test_a - KeyError: ORD-{number}\n" for number in (17, 18)]
    assert len({triage(run).fingerprint for run in runs}) == 2
    assert len({triage(run, patterns=patterns(noise=r"ORD-\d+")).fingerprint for run in runs}) == 1


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ({"failure": "("}, "not a regular expression"),
        ({"success": "ok|"}, "empty line"),
        ({}, "needs `failure`"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused(pattern, reason):
    with pytest.raises(ValidationError, match=reason):
        patterns(**pattern)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"choice": {"platform": ["ops"]}}, "no collaborator is named 'ops'"),
        ({"choice": {"default": []}}, "name a first choice"),
        ({"ask_on": ["stop"], "collaborators": {"ana": {"contact": "@ana"}}}, "needs a collaborator with"),
    ],
)
def test_settings_that_could_call_nobody_are_refused(values, words):
    with pytest.raises(ValueError, match=words):
        EscalationSettings.model_validate(values)
