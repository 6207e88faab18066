import secrets
import subprocess

from loopwarden.workspace.commands import TAG_VARIABLE, end_tagged, with_group_leader


def start(tag):
    command = with_group_leader("trap '' TERM; echo up; exec sleep 170")
    environment = {TAG_VARIABLE: tag, "PATH": "/usr/bin:/bin"}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True)
    process.stdout.readline()
    return process


def test_only_what_has_the_very_tag_is_ended_even_if_it_ignores_the_request(monkeypatch):
    monkeypatch.setattr("loopwarden.workspace.commands._GRACE_SECONDS", 0.1)
    tag = secrets.token_hex(8)
    with start(tag) as ours, start(tag + "0") as other:
        try:
            assert end_tagged(tag)
            assert ours.stdout.read() == b""
            assert other.poll() is None
        finally:
            end_tagged(tag + "0")
    assert not end_tagged(tag)
