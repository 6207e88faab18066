"""What only a forge loop remembers."""

from msgspec import Struct


class ForgeState(Struct, kw_only=True, omit_defaults=True):
    pass
