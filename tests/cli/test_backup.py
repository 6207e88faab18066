import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from loopwarden import locations
from loopwarden.cli.backup import export, import_
from loopwarden.errors import BadInput, Unreachable, UsageError

SAMPLE = Path(__file__).parents[1] / "store" / "samples" / "format-1.jsonl"
COUNTS = {"documents": 2, "marks": 1, "histories": 1, "timers": 1, "entries": 4}


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWARDEN_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


def run(command, *arguments, **options):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False, **options)


def test_what_was_imported_is_exported_to_a_private_file(tmp_path):
    assert "documents: 2" in run(import_, SAMPLE).stderr
    assert json.loads(run(export, tmp_path / "backup", "--json").stdout) == COUNTS
    header, *records, _checksum = (tmp_path / "backup").read_bytes().splitlines()
    assert json.loads(header)["format"] == 2
    assert records == SAMPLE.read_bytes().splitlines()[1:-1]
    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o600


def test_a_pipe_moves_sqlite_to_redis(redis_url):
    run(import_, SAMPLE)
    pipe = '"$0" -m loopwarden export | LOOPWARDEN_REDIS__URL="$1" "$0" -m loopwarden import - --json'
    done = subprocess.run(["sh", "-c", pipe, sys.executable, redis_url], capture_output=True, check=True)
    assert json.loads(done.stdout) == COUNTS


def test_a_failed_export_spares_the_last_backup(tmp_path):
    (tmp_path / "backup").write_text("the last")
    with pytest.raises(Unreachable):
        run(export, tmp_path / "backup", env={"LOOPWARDEN_REDIS__URL": f"unix://{tmp_path}/none"})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last"]


def test_an_import_is_refused_while_a_daemon_runs(state):
    path = locations.socket_path(state)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(path))
        daemon.listen()
        with pytest.raises(UsageError, match="loopwarden shutdown"):
            run(import_, SAMPLE)
    path.unlink()
    assert not list(state.glob("*"))


@pytest.mark.parametrize("command", [export, import_])
@pytest.mark.parametrize(("name", "cause"), [("no/such", "No such file"), (".", "Is a directory")])
def test_a_path_that_cannot_be_used_is_named(tmp_path, command, name, cause):
    with pytest.raises(BadInput, match=f"{tmp_path}.*{cause}"):
        run(command, tmp_path / name)
