"""Reports and logs as people get them: packed, saved again, coloured, and several at once."""

import gzip
import io
import tarfile
import zipfile

import pytest

from loopwarden.evidence.archives import MAX_FILES, MAX_UNPACKED_BYTES
from loopwarden.evidence.triage import triage, triage_all


def suite(*cases, header=""):
    return f'<testsuite name="cart" {header}>{"".join(cases)}</testsuite>'.encode()


def case(name, failure=None):
    inside = f"<failure>{failure}</failure>" if failure else ""
    return f'<testcase classname="cart" name="{name}">{inside}</testcase>'


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(content):
    packed, member = io.BytesIO(), tarfile.TarInfo("reports/junit.xml")
    member.size = len(content)
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


RED = suite(case("total", "41 is not 42"), case("tax"))
GREEN = suite(case("empty"))
LOG = b"FAILED test_cart.py::test_total - assert 41 == 42\n1 failed in 0.03s\n"
FORMS = {
    "gzip": gzip.compress(RED),
    "zip": zipped({"a/junit.xml": RED, "shot.png": b"Error: \x89", "cart.txt": LOG}),
    "tar": tarred(RED),
    "nested": zipped({"junit.xml.gz": gzip.compress(RED.decode().encode("utf-16"))}),
    "saved again": ('<?xml version="1.0" encoding="ISO-8859-1"?>' + RED.decode()).encode("utf-16"),
    "escape bytes": RED.replace(b"41", b"\x1b[31m41\x1b[0m\x07"),
    "escape references": RED.replace(b"41", b"&#27;[31m41&#x1B;[0m&#0;"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_report_reads_the_same_in_every_form(form):
    assert triage(FORMS[form]) == triage(RED)


def test_gitlab_packs_each_report_as_a_gzip_member():
    answer = triage(gzip.compress(GREEN) + gzip.compress(RED))
    assert (answer.result, answer.passed, answer.failed) == ("fail", 2, 1)


def test_githubs_archive_of_logs_counts_each_job_once():
    assert triage(zipped({"0_test.txt": LOG, "test/3_Run pytest.txt": LOG})).failed == 1


@pytest.mark.parametrize(
    ("archive", "reason"),
    [
        (lambda: gzip.compress(bytes(2**20)) * 1000, "more than 64 MB"),
        (lambda: zipped({"a.log": bytes(MAX_UNPACKED_BYTES + 1)}), "more than 64 MB"),
        (lambda: gzip.compress(b"") * (MAX_FILES + 1), "files"),
        (lambda: gzip.compress(gzip.compress(gzip.compress(gzip.compress(GREEN)))), "levels deep"),
        (lambda: gzip.compress(GREEN)[:-9], "cut off"),
        (lambda: zipped({"a.xml": GREEN})[:-30], "cannot be unpacked"),
    ],
)
def test_an_archive_that_is_damaged_or_past_a_limit_is_refused(archive, reason):
    answer = triage(archive())
    assert answer.result == "unknown"
    assert reason in answer.refused


def test_several_files_give_one_answer_in_any_order():
    answer = triage_all([GREEN, RED, LOG])
    assert [each.id for each in answer.failures] == ["cart::total", "test_cart.py::test_total"]
    assert answer.fingerprint == triage_all([LOG, RED, GREEN]).fingerprint
    assert triage_all([GREEN, RED]).fingerprint == triage(RED).fingerprint


@pytest.mark.parametrize(
    "other",
    [b"", GREEN[:-5], b"== test session starts ==\n", gzip.compress(GREEN)[:-9]],
    ids=["empty", "cut-xml", "unfinished-log", "cut-gzip"],
)
def test_a_file_that_is_empty_broken_or_unfinished_prevents_a_pass(other):
    assert triage_all([GREEN, other]).result == "unknown"


def test_a_suite_with_no_tests_does_not_prevent_a_pass_but_an_exit_code_does():
    assert triage_all([GREEN, suite()]).result == "pass"
    assert triage_all([GREEN, GREEN], exit_code=1).result == "fail"


@pytest.mark.parametrize("header", ['errors="1"', 'failures="2"'])
def test_a_failure_that_only_the_header_counts_is_a_failure(header):
    assert triage(suite(case("tax"), header=header)).result == "fail"


def test_a_case_that_passes_after_failing_is_flaky_but_not_the_other_way_round():
    failed, passed = case("total", "41"), case("total")
    answer = triage(suite(failed, failed, passed))
    assert (answer.category, answer.flaky) == ("flaky", ["cart::total"])
    assert triage(suite(passed, failed)).category == "code"
    assert triage(suite(failed, passed, case("tax", "7"))).category == "code"


@pytest.mark.parametrize(
    ("name", "content", "result"),
    [
        ("b.xml", "", "unknown"),
        ("b.xml", '<test-run><test-case name="Total" result="Failed"/></test-run>', "unknown"),
        ("b.xml", '<coverage line-rate="1"/>', "pass"),
        ("step.txt", "", "pass"),
    ],
)
def test_an_unfinished_or_failing_report_of_any_format_rules_out_an_archives_pass(name, content, result):
    assert triage(zipped({"a.xml": GREEN, name: content})).result == result
