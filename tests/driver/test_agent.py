import pytest

from loopwarden.driver.active_run import ShellResult
from loopwarden.driver.agent import outage_in


@pytest.mark.parametrize(
    "output",
    [
        "Invalid API key · Please run /login",
        "You've hit your limit · resets 3am",
        "Credit balance is too low",
        "ERROR: exceeded retry limit, last status: 429 Too Many Requests",
        "ERROR: unexpected status 401 Unauthorized: Missing bearer",
        "Please set an Auth method in your settings.json",
        '{"error":{"code":429,"status":"RESOURCE_EXHAUSTED"}}',
    ],
)
def test_a_refused_login_or_a_rate_limit_is_an_outage(output):
    assert outage_in(ShellResult(1, f"Starting\n{output}\n", 1), changed=False) == output


def test_work_on_a_rate_limiter_is_no_outage():
    assert outage_in(ShellResult(0, "The client now retries on too many requests.", 1), changed=True) is None


def test_a_crash_or_a_time_out_is_no_outage():
    assert outage_in(ShellResult(1, "Traceback\nKeyError: 'rate'", 1), changed=False) is None
    assert outage_in(ShellResult(124, "rate limit reached", 1, "did not finish"), changed=False) is None
