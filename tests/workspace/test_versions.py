import os
import time

from loopwarden.workspace.contents import Content
from loopwarden.workspace.rollback import expire_kept, restore
from loopwarden.workspace.versions import Step, Versions


def test_contents_outlive_a_restart_and_the_oldest_go_first(tmp_path):
    old, new = Content.of(os.urandom(1000)), Content.of(os.urandom(1000))
    Versions(tmp_path).keep([old, new], [Step("shop", "a", time.time(), new.digest, "after")])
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


def test_what_a_rollback_replaced_expires(tmp_path):
    (tmp_path / "a").write_text("replaced")
    kept = restore(tmp_path / "a", Content.of(b"restored"), tmp_path / "kept")
    expire_kept(tmp_path / "kept", time.time() - 60)
    assert kept.read_text() == "replaced"
    expire_kept(tmp_path / "kept", time.time() + 60)
    assert not kept.exists()


def test_a_burst_of_large_files_pushes_out_only_large_files(tmp_path, monkeypatch):
    monkeypatch.setattr("loopwarden.workspace.versions.MOST_BYTES", 200_000)
    versions, source = Versions(tmp_path), Content.of(b"uncommitted work\n")
    images = [Content.of(os.urandom(30_000)) for _ in range(20)]
    for content in (source, *images):
        versions.keep([content])

    assert versions.content(source.digest) == source
    assert [each for each in images if versions.content(each.digest).data] == images[-6:]
