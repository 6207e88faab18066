import pytest

from loopwarden.model.report import ReportFailure
from loopwarden.model.triage import Failed
from loopwarden.reports.classification import Symptoms, classify


def failing(message, name="test_total"):
    return ReportFailure(check="tests", tool="pytest", failures=[Failed(name, message)])


@pytest.mark.parametrize(
    ("message", "name"),
    [
        ("assert 41 == 42", "implementation"),
        (
            "ImportError: cannot import name 'a' from 'b' (most likely due to a circular import)",
            "architecture",
        ),
        ("ImportError: cannot import name 'Mapping' from 'collections'", "compatibility"),
        ("npm ERR! code ERESOLVE", "compatibility"),
        ("PermissionError: [Errno 13] Permission denied: '/var/run/shop'", "platform"),
        ("Exceeded timeout of 5000 ms for a test", "performance"),
    ],
)
def test_a_failures_words_give_the_class_and_are_quoted_as_the_reason(message, name):
    found = classify(Symptoms("same-failure", failing(message), []))
    assert found.name == name
    assert name == "implementation" or found.sign in message


def test_a_tests_name_is_no_sign():
    assert classify(Symptoms("edits", failing("assert 1 == 2", "test_deadlock"), [])).name == "implementation"


@pytest.mark.parametrize(
    ("rule", "name"), [("infrastructure", "platform"), ("gate", "domain"), ("blast-radius", "architecture")]
)
def test_some_rules_say_it_themselves(rule, name):
    assert classify(Symptoms(rule, failing("assert 1 == 2"), [])).name == name


def test_a_system_is_blamed_only_if_nothing_passes_on_it():
    case = Symptoms(
        "edits", failing("assert 1 == 2"), [], ["tests (ubuntu)"], ["lint (ubuntu)", "lint (macos)"]
    )
    assert classify(case).name == "implementation"
