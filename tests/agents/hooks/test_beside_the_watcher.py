import json

from tests.agents.recorded import sample
from tests.support.waiting import wait_for


def test_a_save_seen_by_hook_and_watcher_counts_once_and_a_persons_own_not_at_all(serve, shop):
    daemon, cart = serve(args=[shop]), shop / "cart.py"

    def hook(name):
        daemon.run("hook", "claude-code", input=json.dumps(sample("claude-code", name, shop)))

    def edits():
        return [each["status"] for each in daemon.outcomes() if each["type"] == "edit"]

    wait_for(lambda: daemon.client.get("/v1/watches")["watches"][0]["ready"])
    hook("pre-edit")
    cart.write_text(cart.read_text().replace("= 0", "= 1"))
    hook("post-edit")
    assert wait_for(lambda: len(edits()) == 2 and sorted(edits())) == ["counted", "duplicate"]

    cart.write_text("DISCOUNT = 20\n")
    assert wait_for(lambda: edits()[2:]) == ["ignored"]
    assert [loop["edits"] for loop in daemon.loops().values()] == [{"cart.py": 1}]
