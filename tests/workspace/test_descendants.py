import secrets
import subprocess

from loopwarden.workspace.processes import TAG_VARIABLE, end_tagged, with_group_leader


def start(mark):
    command = with_group_leader("trap '' TERM; echo up; exec sleep 170")
    environment = {TAG_VARIABLE: mark, "PATH": "/usr/bin:/bin"}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True)
    process.stdout.readline()
    return process


def test_only_what_bears_the_very_mark_is_ended_even_if_it_ignores_the_request(monkeypatch):
    monkeypatch.setattr("loopwarden.workspace.processes._GRACE_SECONDS", 0.1)
    mark = secrets.token_hex(8)
    with start(mark) as ours, start(mark + "0") as other:
        try:
            assert end_tagged(mark)
            assert ours.stdout.read() == b""
            assert other.poll() is None
        finally:
            end_tagged(mark + "0")
    assert not end_tagged(mark)
