"""Socket addresses as the settings spell them: smtp://HOST:PORT, lmtp+unix:///path and so on."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from filterd.errors import ConfigError

DOORS = ("smtp", "lmtp", "milter", "spamd")


@dataclass(frozen=True, slots=True)
class Endpoint:
    protocol: str
    host: str = ""
    port: int = 0
    path: str = ""

    @property
    def is_local(self) -> bool:
        if self.path or self.host == "localhost":
            return True
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        if self.path:
            return f"{self.protocol}+unix://{self.path}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.protocol}://{host}:{self.port}"


def parse_endpoint(url: str, protocols: tuple[str, ...] = DOORS) -> Endpoint:
    try:
        parts = urlsplit(url)
        protocol, _, transport = parts.scheme.partition("+")
        if protocol in protocols:
            if transport == "unix" and parts.path and not parts.netloc:
                return Endpoint(protocol, path=parts.path)
            if not transport and parts.hostname and parts.port is not None:
                return Endpoint(protocol, parts.hostname, parts.port)
    except ValueError:
        pass
    raise ConfigError(
        f"{url!r} is not a socket address: write PROTOCOL://HOST:PORT or PROTOCOL+unix:///PATH, "
        f"where PROTOCOL is {' or '.join(protocols)}"
    )
