import pytest

from loopwarden.model.names import FolderName, ForgeName, folder_name, forge_name, short


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (FolderName("dev", "laptop", "/src/shop", "fix-cart"), "shop@fix-cart"),
        (FolderName("dev", "laptop", "/src/shop"), "shop"),
        (FolderName("dev@corp", "laptop", "/a:b/c@d/café #7", "claude/x@2"), "café #7@claude/x@2"),
    ],
)
def test_a_folder_loop_reads_back_and_is_never_a_forge_loop(name, shown):
    assert folder_name(str(name)) == name
    assert forge_name(str(name)) is None
    assert short(str(name)) == shown


@pytest.mark.parametrize(
    "name",
    [
        ForgeName("github.com/acme/shop", number=7),
        ForgeName("127.0.0.1:3000/acme/shop", branch="fix/#7@home"),
        ForgeName("gitlab.com/group/subgroup/shop", number=7),
        ForgeName("github.com/acme/shop"),
    ],
)
def test_a_forge_loop_reads_back(name):
    assert forge_name(str(name)) == name


@pytest.mark.parametrize(
    "name", ["shop", "shop@main", "acme/shop#7", "schedule:nightly", "/src/acme/shop@main"]
)
def test_any_other_name_is_neither(name):
    assert (forge_name(name), folder_name(name), short(name)) == (None, None, name)
