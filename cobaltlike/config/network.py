"""Where the daemons are on the network, and the files by which they know each other."""

import re
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from cobaltlike.config.reader import SettingsError, read_text
from cobaltlike.config.values import Host, Ip, Period, Port
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR, LOCATOR_PORT, url_of

#: In the order of their default ports.
DAEMONS = (LOCATOR, "queue-manager", "scheduler", "system")
DASHBOARD = "dashboard"


def identity_of(daemon: str) -> str:
    """Whose host, certificate and token a daemon has. Three have none of their own."""
    return {DASHBOARD: LOCATOR, IMAGE_STORE: "system", CONSOLE: "system"}.get(daemon, daemon)


class Listener(Struct, frozen=True):
    """One daemon's own host, address and port, where they differ from the network's."""

    host: Host | None = None
    listen: Ip | None = None
    port: Port | None = None


class Endpoint(NamedTuple):
    """Where one daemon listens, and the host name by which others reach it."""

    host: str
    listen: str
    port: int

    @property
    def url(self) -> str:
        return url_of(self.host, self.port)


class Network(Struct, frozen=True):
    """The `network` section of the settings: where the daemons listen for TLS."""

    folder: Path
    host: Host = "127.0.0.1"
    listen: Ip = "127.0.0.1"
    token_lifetime_s: Period = 90 * 86400
    service_location: Listener = Listener()
    queue_manager: Listener = Listener()
    scheduler: Listener = Listener()
    system: Listener = Listener()

    def __post_init__(self) -> None:
        seen: dict[str, str] = {}
        for name in DAEMONS:
            url = self.endpoint(name).url
            if seen.setdefault(url, name) != name:
                raise ValueError(f"{seen[url]} and {name} cannot both be at {url}")

    def endpoint(self, daemon: str) -> Endpoint:
        own: Listener = getattr(self, daemon.replace("-", "_"))
        port = own.port or LOCATOR_PORT + DAEMONS.index(daemon)
        return Endpoint(own.host or self.host, own.listen or self.listen, port)

    def are_apart(self, one: str, other: str) -> bool:
        """Daemons with the same `host` talk over their Unix sockets."""
        return self.endpoint(identity_of(one)).host != self.endpoint(identity_of(other)).host

    @property
    def files(self) -> "Files":
        return Files(self.folder)


def required(network: Network | None) -> Network:
    if network is None:
        raise SettingsError("the settings have no 'network'; 'cobaltlike init' adds it")
    return network


class Files:
    """The paths of the network's certificates, keys and tokens.

    A daemon's host needs the two public files, and that daemon's key and token.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.authority = folder / "ca.pem"
        self.authority_key = folder / "ca-key.pem"
        self.digests = folder / "digests.txt"

    def key(self, daemon: str) -> Path:
        """Holds its certificate too."""
        return self.folder / f"{daemon}.key"

    def token(self, daemon: str) -> Path:
        return self.folder / f"{daemon}.token"

    def read(self, file: Path) -> str:
        try:
            return read_text(file)
        except SettingsError as error:
            raise SettingsError(f"{error}; 'cobaltlike init' makes it") from None

    def read_token(self, daemon: str) -> str:
        return self.read(self.token(daemon)).strip()

    def read_digests(self) -> dict[str, str]:
        """Each daemon's name, by the digest of its token."""
        names = {}
        for number, line in enumerate(self.read(self.digests).splitlines(), start=1):
            if found := re.fullmatch(r"\s*([0-9a-f]{64})\s+([\w-]+)\s*", line):
                names[found[1]] = found[2]
            elif line.strip() and not line.lstrip().startswith("#"):
                raise SettingsError(f"{self.digests} line {number}: expected a digest and a name")
        return names
