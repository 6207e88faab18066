import pytest

from loopwarden.evidence.triage import triage


@pytest.mark.parametrize(
    "text",
    [
        "tar: lib.a: Cannot write: No space left on device\n##[error]Process completed with exit code 2.",
        "fatal: unable to access 'https://example.com/shop.git/': Could not resolve host: example.com",
        "npm error code ECONNRESET\nnpm error network aborted",
        "toomanyrequests: You have reached your pull rate limit.",
        "Cleaning up file based variables\nERROR: Job failed (system failure): pod was deleted",
        "##[error]The runner has received a shutdown signal.",
        "The job was not started because recent account payments have failed.",
        "a.c:9:1: fatal error: error writing to a.s: No space left on device",
        "FAILED t.py::test_a - ConnectionRefusedError: [Errno 111] Connection refused",
    ],
)
def test_an_outage_is_infrastructure(text):
    assert triage(text, exit_code=1).category == "infrastructure"


@pytest.mark.parametrize(
    "text",
    [
        "FAILED t.py::test_a - assert 'Connection refused' == 'ok'",
        "FAILED t.py::a - OSError: Connection refused\nFAILED t.py::b - KeyError",
        "curl: (6) Could not resolve host: example.com\nFAILED t.py::test_a - KeyError: 1",
        "warning: spurious network error (2 tries remaining)\nerror: no licence file",
        "$ ./fetch\nConnection reset by peer\n$ make docs\nerror: bad link\nERROR: Job failed: exit code 1",
        "error: bad link\n##[error]Process completed with exit code 1.\nPost job cleanup.\nearly EOF",
    ],
)
def test_an_outage_that_is_not_the_failure_excuses_nothing(text):
    answer = triage(text, exit_code=1)
    assert answer.result == "fail"
    assert answer.category != "infrastructure"
