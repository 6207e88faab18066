"""`status` gives the same figures as the verdict and the dashboard."""

from tests.web.browser.night import Shift, many_failing


def test_status_gives_the_true_counts_and_says_that_a_run_has_ended(serve):
    daemon, edited = serve("[rules]\nstop_any_edits = 20"), Shift("edited", 1)
    for number in range(20):
        edited.edit("cart.py", f"a{number} = 1", f"b{number} = 2")
    red = Shift("red", 1).add("command", command="pytest", exit_code=1, output=many_failing(300))
    driven = Shift("driven", 1).add("open", source="driver").add("run", state="running", source="driver")
    daemon.client.emit(
        edited.events + red.events + driven.add("run", state="interrupted", source="driver").events
    )

    rows = {line.split()[0]: line for line in daemon.run("status").stdout.splitlines() if line}
    assert rows["edited"].split()[1:4] == ["stop", "0", "20"]
    assert rows["red"].endswith("300 failing")
    assert rows["driven"].endswith("its run was interrupted")
    assert "and 250 more" in daemon.run("status", "red").stdout
