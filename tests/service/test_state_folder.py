import pytest

from loopwarden.errors import CannotWrite
from loopwarden.service.state_folder import access_token


def test_a_token_that_cannot_be_written_is_a_clear_error(tmp_path):
    (tmp_path / "token").symlink_to(tmp_path / "gone" / "token")
    with pytest.raises(CannotWrite, match=r"cannot write .*token"):
        access_token(tmp_path)
