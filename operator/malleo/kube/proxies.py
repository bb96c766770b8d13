"""The proxy for a URL, by the rules of Go's httpproxy package, which kubectl follows.

urllib's rules differ: they know no address ranges in NO_PROXY, and do not exempt loopback.
"""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name) or ""

    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    exempt = ["127.0.0.0/8", "::1", *variable("no_proxy").lower().replace(",", " ").split()]
    proxy = variable(f"{parts.scheme}_proxy")
    if not proxy or host == "localhost" or any(_covers(entry, host, port) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    entry = entry.removesuffix(f":{port}") if entry.count(":") == 1 or "]:" in entry else entry
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = entry.removeprefix("*")
    return host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")
