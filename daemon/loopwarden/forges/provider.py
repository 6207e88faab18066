"""What a provider's module offers, as its ``PROVIDER``."""

from collections.abc import Callable
from typing import NamedTuple

from loopwarden.forges.api import Api
from loopwarden.forges.delivery import Context, Delivery, Found


class Provider(NamedTuple):
    """Only the API does I/O."""

    headers: tuple[str, ...]
    """The only ones that are stored."""
    verify: Callable[[Delivery, bytes, float], bool]
    """Whether a delivery was signed with this key, given when it arrived."""
    scrub: Callable[[Delivery], bytes]
    """The body, without the secrets that this provider puts in it."""
    translate: Callable[[Delivery, Context], list[Found]]
    """Raises BadInput."""
    api: Callable[[str, str | None], Api] | None = None
    """Made from the API's root and the token."""
    names_owners: bool = False
    """OWNER in a repository's name is nobody else's login, as a GitLab subgroup's name can be."""
