import os
import sqlite3
import time
from contextlib import closing

from loopwarden.workspace.contents import Content
from loopwarden.workspace.versions import VersionEntry, Versions


def test_contents_outlive_a_restart_and_the_oldest_go_first(tmp_path):
    old, new = Content.of(os.urandom(1000)), Content.of(os.urandom(1000))
    Versions(tmp_path).keep([old, new], [VersionEntry("shop", "a", time.time(), new.digest, "after")])
    versions = Versions(tmp_path)
    versions.expire(0, most_bytes=1500)
    assert (versions.content(old.digest).data, versions.content(new.digest)) == (None, new)
    assert len(versions.steps("shop", "a")) == 1
    versions.expire(time.time() + 1)
    assert (versions.content(new.digest).data, versions.steps("shop", "a")) == (None, [])


def test_a_damaged_database_is_set_aside(tmp_path):
    (tmp_path / "versions-1.db").write_bytes(b"not a database" * 100)
    versions, content = Versions(tmp_path), Content.of(b"x")
    assert versions.content(content.digest).data is None
    versions.keep([content])
    assert versions.content(content.digest) == content


def test_a_database_of_the_first_release_keeps_its_steps_and_takes_new_ones(tmp_path):
    with closing(sqlite3.connect(tmp_path / "versions-1.db")) as database, database:
        database.execute("CREATE TABLE steps (loop TEXT, path TEXT, time REAL, digest TEXT, kind TEXT)")
        database.execute("INSERT INTO steps VALUES ('shop', 'a', 1.0, 'old', 'before')")
    versions, new = Versions(tmp_path), VersionEntry("shop", "a", 2.0, "new", "after", "c0ffee", 0o755)
    versions.keep([], [new])
    assert versions.steps("shop", "a") == [VersionEntry("shop", "a", 1.0, "old", "before"), new]


def test_a_burst_of_large_files_pushes_out_only_large_files(tmp_path, monkeypatch):
    monkeypatch.setattr("loopwarden.workspace.versions.MOST_BYTES", 200_000)
    versions, source = Versions(tmp_path), Content.of(b"uncommitted work\n")
    images = [Content.of(os.urandom(30_000)) for _ in range(20)]
    for content in (source, *images):
        versions.keep([content])

    assert versions.content(source.digest) == source
    assert [each for each in images if versions.content(each.digest).data] == images[-6:]
