import pytest

from loopwarden.engine.pause import pause
from loopwarden.errors import CannotWrite


async def test_a_pause_that_cannot_be_kept_on_disk_holds_and_says_so(runtime):
    (runtime.settings.state_dir / "paused-until").mkdir(parents=True)
    with pytest.raises(CannotWrite, match="paused, but a restart would end it"):
        pause(runtime.engine, 60)
    assert not runtime.engine.enforcing
