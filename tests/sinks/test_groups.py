import json

from loopwarden.sinks import component
from loopwarden.store.protocol import Transaction, Write


async def test_a_sink_keeps_the_group_that_0_1_0_gave_it(make_runtime, tmp_path):
    runtime = make_runtime(sinks={"log": {"kind": "file", "path": tmp_path / "log"}})
    group = "sink:log:0123456789ab"
    seat = {"site": runtime.site, "sink": "log", "fingerprint": "", "streams": ["notices"], "expires": 0}
    roster = json.dumps({"seats": [seat | {"group": group}]}).encode()
    await runtime.store.commit(Transaction(writes={"sinks:roster": Write(roster, 60)}))
    await component.subscribe(runtime)
    assert list(await runtime.store.groups("notices")) == [group]
