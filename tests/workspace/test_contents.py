import stat

import pytest

from loopwarden.workspace.contents import PRIVATE, replacing, write_whole


def mode_of(file):
    return stat.S_IMODE(file.stat().st_mode)


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    write_whole(file := tmp_path / "new" / "state.json", b"old")

    def write_half():
        with replacing(file) as draft:
            draft.write(b"ne")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert {each.name: each.read_bytes() for each in file.parent.iterdir()} == {"state.json": b"old"}


def test_a_new_file_gets_the_mode_that_was_asked_for_and_an_old_one_keeps_its_own(tmp_path):
    write_whole(file := tmp_path / "run.sh", b"one", PRIVATE)
    assert mode_of(file) == PRIVATE
    file.chmod(0o750)
    write_whole(file, b"two", PRIVATE)
    assert (file.read_bytes(), mode_of(file)) == (b"two", 0o750)
