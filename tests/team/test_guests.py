"""A person's daemon on a team's Redis."""

import json

from tests.support.waiting import wait_for

TEAM = 'http.listen = "127.0.0.1:0"\nrules = { warn_edits = 2, stop_edits = 3 }\n'
EDIT = {"type": "edit", "loop": "shop", "path": "cart.py"}


def doctor(daemon, *args):
    links = json.loads(daemon.run("doctor", "--json", *args).stdout)["links"]
    return [link for link in links if link["name"] == "store" and link["state"] != "ok"]


def test_a_guest_neither_judges_the_teams_events_nor_trims_its_outcomes(serve, redis_server):
    redis = f'[redis]\nurl = "{redis_server.url}"\n'
    with redis_server.client() as client:
        for _ in range(3):
            client.xadd("loopwarden:events", {"event": json.dumps(EDIT)})
    guest = serve(f"retention.outcomes = 1\n{redis}guest = true")
    team = serve(TEAM + redis)
    wait_for(lambda: len(team.outcomes()) == 3)
    guest.stop()
    guest.start()
    assert guest.client.emit([{**EDIT, "loop": "mine"}])[0]["status"] == "counted"
    assert [each["verdict"] for each in team.outcomes()] == ["ok", "warn", "stop", "ok"]
    assert doctor(guest, "--peer", team.url) == []


def test_doctor_tells_a_person_who_is_no_guest_and_may_not_ask_redis(serve, redis_server):
    with redis_server.client() as client:
        client.execute_command("ACL", "SETUSER", "default", "-info")
    redis = f'[redis]\nurl = "{redis_server.url}"\n'
    unknown, no_guest = doctor(serve(redis), "--peer", serve(TEAM + redis).url)
    assert "+info" in unknown["mend"]
    assert "redis.guest" in no_guest["mend"]
