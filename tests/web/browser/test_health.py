import json
import re
import signal

import pytest

from tests.web.browser.steps import edits, go, headline, names, region

pytestmark = pytest.mark.browser

HEADINGS = {"broken": "Not working", "warn": "Needs a look", "ok": "Working"}


def rows(page, state):
    return page.get_by_role("region", name=HEADINGS[state], exact=True).get_by_role("listitem")


def sink(command):
    return f'[sinks.pager]\nkind = "command"\ncommand = "{command}"\n'


def test_health_shows_what_doctor_says_with_the_same_advice(serve, visit, expect, tmp_path):
    schedule = f'[schedules.backup]\nevery = "1s"\ncheck = "sleep 0.9; false"\npath = "{tmp_path}"\n'
    watch = f'[[watch]]\npath = "{tmp_path}/gone"\n'
    (tmp_path / "gone").mkdir()
    daemon = serve(sink("false") + schedule + watch)
    (tmp_path / "gone").rmdir()
    daemon.client.post("/v1/sinks/test")
    daemon.client.post("/v1/pause")
    page = visit(daemon)
    expect(page.locator(".banner")).to_contain_text("Paused")
    page.get_by_role("link", name="Health 2").click()
    expect(headline(page)).to_have_text("2 parts are not working")
    expect(rows(page, "warn").filter(has_text="schedule backup")).to_contain_text("its check fails")

    links = json.loads(daemon.run("doctor", "--json").stdout)["links"]
    of_the_daemon = [
        link for link in links if link["name"].startswith(("daemon", "store", "sink", "sch", "watch"))
    ]
    for state in HEADINGS:
        said = [
            (link["detail"] + link["mend"]).replace("`", "")
            for link in of_the_daemon
            if link["state"] == state
        ]
        expect(rows(page, state).locator("div")).to_have_text(said)
    expect(region(page, "Agents' hooks").get_by_role("row", name="codex")).to_contain_text("never")
    expect(page.locator("main")).not_to_contain_text("agents:")


def test_a_dead_sink_stays_red_through_a_reload_and_a_restart_until_it_delivers(
    serve, visit, expect, tmp_path
):
    daemon = serve(sink(f"test -e {tmp_path}/mended"))
    page = visit(daemon)
    go(page, "health")
    daemon.client.post("/v1/sinks/test")
    daemon.client.post("/v1/reload")
    page.reload()
    expect(rows(page, "broken")).to_contain_text("sink pager")
    expect(page.locator(".connection")).to_have_text("Live")
    daemon.stop()
    expect(headline(page)).to_have_text("The daemon's health is unknown")
    daemon.start()
    expect(rows(page, "broken")).to_contain_text("sink pager")
    assert daemon.run("doctor").returncode == 69
    go(page, "overview")
    expect(headline(page)).to_have_text("1 part is not working")
    page.go_back()

    (tmp_path / "mended").touch()
    daemon.client.post("/v1/sinks/test")
    expect(headline(page)).to_have_text("The daemon is working")


@pytest.mark.parametrize("fault", ["daemon killed", "daemon frozen", "redis killed", "redis frozen"])
def test_no_page_says_that_all_is_well_while_it_cannot_know(serve, visit, expect, redis_server, fault):
    daemon = serve(f'redis.url = "{redis_server.url}"')
    daemon.client.emit(edits("shop"))
    page = visit(daemon)
    expect(headline(page)).to_have_text("Nothing needs you")
    cause, mend = {
        "daemon killed": (daemon.kill, daemon.start),
        "daemon frozen": [
            lambda s=s: daemon.process.send_signal(s) for s in (signal.SIGSTOP, signal.SIGCONT)
        ],
        "redis killed": (redis_server.kill, redis_server.start),
        "redis frozen": (redis_server.freeze, redis_server.thaw),
    }[fault]
    cause()
    try:
        expect(headline(page)).to_have_text("This page is out of date")
        expect(page.get_by_role("alert")).to_contain_text("This is how things stood at")
        expect(page).to_have_title("(offline) loopwarden")
        go(page, "inbox")
        expect(page.locator(".page")).to_contain_text("out of date")
        expect(page.locator(".page")).not_to_contain_text(re.compile("Nothing|empty"))
        go(page, "health")
        if fault.startswith("redis"):
            expect(rows(page, "broken")).to_contain_text("Start Redis")
        else:
            expect(headline(page)).to_have_text("The daemon's health is unknown")
        expect(rows(page, "ok").filter(has_text="store")).to_have_count(0)
    finally:
        mend()
    expect(rows(page, "ok").filter(has_text="store")).to_have_count(1)
    expect(page.locator(".connection")).to_have_text("Live")


def test_health_opens_while_redis_is_down(serve, visit, expect, redis_server):
    page = visit(serve(f'redis.url = "{redis_server.url}"'))
    redis_server.kill()
    go(page, "health")
    page.reload()
    expect(rows(page, "broken")).to_contain_text("Start Redis")
    expect(names(page)).to_have_count(0)


def test_loops_that_redis_has_lost_leave_the_page(serve, visit, expect, redis_server):
    daemon = serve(f'redis.url = "{redis_server.url}"')
    daemon.client.emit(edits("shop"))
    page = visit(daemon)
    expect(names(page)).to_have_text(["shop"])
    with redis_server.client() as redis:
        redis.flushall()
    expect(page.get_by_text("No loops yet")).to_be_visible()


def test_health_finds_hooks_that_were_changed_or_switched_off(serve, visit, expect, home):
    for folder in (".claude", ".codex", ".gemini"):
        (home / folder).mkdir()
    daemon = serve(env={"XDG_STATE_HOME": str(home / "only-the-daemon-has-this")})
    shell = {"XDG_STATE_HOME": ""}
    for client in ("claude-code", "gemini-cli"):
        assert daemon.run("install", client, "--yes", env=shell).returncode == 0
    daemon.client.hook(
        "claude-code", {"hook_event_name": "SessionStart", "session_id": "s", "cwd": str(home)}
    )
    page = visit(daemon)
    go(page, "health")
    expect(rows(page, "ok").filter(has_text="claude-code")).to_contain_text("last heard from")
    expect(rows(page, "warn").filter(has_text="gemini-cli")).to_contain_text("never heard from")
    expect(rows(page, "warn").filter(has_text="codex")).to_contain_text("Run loopwarden install codex.")
    expect(page.locator("main")).to_contain_text("what only a terminal can check")

    claude, gemini = home / ".claude/settings.json", home / ".gemini/settings.json"
    claude.write_text(json.dumps(json.loads(claude.read_text()) | {"disableAllHooks": True}))
    gemini.write_text(gemini.read_text().replace(str(daemon.state_dir), "/another/daemon"))
    links = json.loads(daemon.run("doctor", "--json", env=shell).stdout)["links"]
    broken = [link for link in links if link["state"] == "broken"]
    assert [link["name"] for link in broken] == ["claude-code", "gemini-cli"]
    said = [(link["detail"] + link["mend"]).replace("`", "") for link in broken]
    expect(rows(page, "broken").locator("div")).to_have_text(said)
