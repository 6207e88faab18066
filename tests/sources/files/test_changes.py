import pytest

from loopwarden.sources.files import changes
from loopwarden.sources.files.tree import Tree
from loopwarden.workspace.versions import Versions


@pytest.mark.parametrize("byte", [b"\0", b"x"], ids=["binary", "text"])
def test_large_files_are_read_a_few_at_a_time(tmp_path, monkeypatch, byte):
    monkeypatch.setattr(changes, "_BYTES_AT_ONCE", 2000)
    (root := tmp_path / "shop").mkdir()
    versions = Versions(tmp_path / "state")
    tree = Tree(root, (), (), versions)
    tree.scan()
    for number in range(5):
        (root / f"{number}.dat").write_bytes(byte * 1000)
    tree.scan()

    assert [len(portion) for portion in changes.ChangeReader(tree, versions).take()] == [2, 2, 1]
    versions.close()
