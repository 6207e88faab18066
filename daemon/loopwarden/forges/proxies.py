"""The proxy that the environment names for an address.

aiohttp's ``trust_env`` would also send a password from ``~/.netrc``, or refuse our own ``Authorization``.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment

from yarl import URL


class BadProxy(Exception):
    """The message never quotes the variable, which can hold a password."""


def proxy_for(url: URL) -> URL | None:
    named = getproxies_environment()
    host = (url.host or "").rstrip(".")
    exempt = named.get("no", "").lower().replace(",", " ").split()
    if url.scheme not in named or _is_local(host) or any(_covers(each, host, url.port) for each in exempt):
        return None
    address = named[url.scheme].strip()
    with suppress(ValueError):
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise BadProxy(f"{url.scheme.upper()}_PROXY is not an http:// or https:// address")


def _is_local(host: str) -> bool:
    """To a proxy, these would mean the proxy's own machine."""
    with suppress(ValueError):
        address = ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host.rpartition(".")[2] == "localhost"


def _covers(entry: str, host: str, port: int | None) -> bool:
    """An entry of ``NO_PROXY`` is ``*``, a domain, an address or a network."""
    name = entry.removesuffix(f":{port}").strip("[]").lstrip("*.")
    with suppress(ValueError):
        return ip_address(host) in ip_network(name, strict=False)
    return entry == "*" or f".{host}".endswith(f".{name}")
