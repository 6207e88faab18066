import json

import pytest

from loopwarden.evidence.parsers.junit import MAX_DEPTH
from loopwarden.evidence.triage import triage


def suite(cases):
    return f'<?xml version="1.0"?><testsuites><testsuite tests="99">{cases}</testsuite></testsuites>'


def sarif(results, **run):
    rules = [{"id": "strict", "defaultConfiguration": {"level": "error"}}]
    return json.dumps(
        {"version": "2.1.0", "runs": [{"tool": {"driver": {"rules": rules}}, "results": results, **run}]}
    )


def test_cases_are_counted_once_each_whatever_the_header_says():
    answer = triage(
        suite(
            '<testcase name="a"/><testcase name="b"><skipped/></testcase>'
            '<testsuite><testcase classname="T" name="c"><failure message="41"/><error/></testcase>'
            "</testsuite>"
        )
    )
    assert (answer.passed, answer.skipped, answer.failed) == (1, 1, 1)
    assert [(failure.id, failure.message) for failure in answer.failures] == [("T::c", "41")]


def test_a_case_that_passed_on_a_rerun_is_flaky():
    answer = triage(suite('<testcase name="a"><flakyFailure>boom</flakyFailure></testcase>'))
    assert (answer.result, answer.category, answer.flaky) == ("pass", "flaky", ["a"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_read_through(encoding):
    assert triage(suite('<testcase name="a"/>').encode(encoding)).passed == 1


@pytest.mark.parametrize(
    "report",
    [
        suite(""),
        suite('<testcase name="a"/>')[:-20],
        '<?xml version="1.0"?><project/>',
        sarif(None),
        sarif([])[:-3],
    ],
)
def test_an_empty_broken_or_foreign_report_is_never_a_pass(report):
    assert triage(report, exit_code=0).result == "unknown"


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        (
            '<!DOCTYPE t [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><testsuite>&b;</testsuite>',
            "declares an entity",
        ),
        (
            '<?xml version="1.0"?><!DOCTYPE t [<!ENTITY a SYSTEM "secret.txt">]><t>&a;</t>',
            "declares an entity",
        ),
        ("<testsuite>" * (MAX_DEPTH + 1), f"more than {MAX_DEPTH} levels"),
    ],
)
def test_unsafe_xml_is_refused_with_the_reason(report, reason):
    answer = triage(report)
    assert answer.result == "unknown"
    assert reason in answer.refused


def test_a_secret_in_a_report_is_masked():
    answer = triage(suite('<testcase name="a"><failure message="password=&quot;hunter2&quot;"/></testcase>'))
    assert answer.result == "fail"
    assert "hunter2" not in repr(answer)


def test_only_sarif_errors_that_nobody_suppressed_fail():
    results = [
        {"ruleId": "warned", "level": "warning"},
        {"ruleId": "strict"},
        {"ruleId": "waived", "level": "error", "suppressions": [{"kind": "inSource"}]},
    ]
    assert [failure.id for failure in triage(sarif(results)).failures] == [":strict"]


def test_a_sarif_run_that_crashed_is_not_a_pass():
    assert triage(sarif([], invocations=[{"executionSuccessful": False}])).result == "unknown"
