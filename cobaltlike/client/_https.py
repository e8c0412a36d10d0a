"""Daemons on other hosts: found through service-location, verified, and shown a token."""

import socket
import ssl
from functools import lru_cache
from pathlib import Path

from cobaltlike.client._jsonrpc import post, result_of
from cobaltlike.client._keyring import find_authority, find_token
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.parsing.urls import LOCATOR, split_url

_CONNECT_TIMEOUT_S = 10


class Https:
    """The route to daemons over HTTPS. It asks service-location where each one listens."""

    def __init__(self, url: str, authority: Path, token: str) -> None:
        self.headers = f"Authorization: Bearer {token}\r\n".encode()
        self._authority = authority
        self._urls = {LOCATOR: url}
        try:
            self._context = ssl.create_default_context(cafile=authority)
        except ssl.SSLError:
            raise Fault(f"{authority} holds no certificate in PEM format") from None
        except OSError as error:
            raise Fault(f"cannot read {authority}: {error.strerror}") from None
        self._context.hostname_checks_common_name = False  # Ours is a daemon's name, not a host's.

    def connect(self, component: str, timeout_s: float) -> socket.socket:
        url = self._urls.get(component) or self._locate(component, timeout_s)
        host, port = split_url(url)
        try:
            plain = socket.create_connection((host, port), min(timeout_s, _CONNECT_TIMEOUT_S))
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = self._context.wrap_socket(plain, server_hostname=host)
        except ssl.SSLCertVerificationError as error:
            problem = f"{error.verify_message.rstrip('.')} (checked against {self._authority})"
            raise Fault(f"cannot trust {component} at {url}: {problem}") from None
        except (OSError, UnicodeError) as error:
            problem = getattr(error, "strerror", None) or str(error)
            raise Unavailable(f"cannot reach {component} at {url}: {problem}") from None
        connection.settimeout(timeout_s)
        self._urls[component] = url
        return connection

    def start_over(self) -> bool:
        self._urls = {LOCATOR: self._urls[LOCATOR]}
        return True

    def _locate(self, component: str, timeout_s: float) -> str:
        with self.connect(LOCATOR, timeout_s) as sock:
            reply, _ = post(sock, LOCATOR, self.headers, "locate", (component,))
        url = result_of(LOCATOR, reply)
        if not url:
            raise Unavailable(f"{component} is not running: {LOCATOR} has not heard from it")
        return str(url)


_shared = lru_cache(maxsize=8)(Https)


def route_to(url: str) -> Https:
    try:
        split_url(url)
    except ValueError as error:
        raise Fault(f"COBALTLIKE_SERVER: {error}") from None
    token = find_token()
    return _shared(url.strip(), find_authority(), token)
