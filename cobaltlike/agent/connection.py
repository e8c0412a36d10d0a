"""HTTPS to a server that is known by its certificate alone."""

import hashlib
import http.client
import socket
import ssl
from contextlib import suppress
from functools import cache

#: What a call raises if the server is away, or is not the one that was meant.
UNREACHABLE = (OSError, http.client.HTTPException)


class PinnedConnection(http.client.HTTPConnection):
    """Sends nothing to a server whose certificate has another SHA-256 than `pin`."""

    def __init__(
        self, server: str, pin: str, timeout_s: float, source: str | None, connect_s: float = 10
    ) -> None:
        super().__init__(server, timeout=timeout_s)
        self.local_address = ""
        self._connect_s = connect_s
        self._pin = pin.lower()
        self._source = source
        self._is_aborted = False
        self._latest: socket.socket | None = None  # A response may outlive `self.sock`.

    def connect(self) -> None:
        found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        tls = _context().wrap_socket(socket.socket(family), do_handshake_on_connect=False)
        self._latest = tls
        try:
            tls.settimeout(self._connect_s)
            tls.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._source:
                tls.bind((self._source, 0))
            self._check_not_aborted()
            tls.connect(address)
            self.local_address = tls.getsockname()[0]
            self._check_not_aborted()
            tls.settimeout(self.timeout)
            tls.do_handshake()
            if hashlib.sha256(tls.getpeercert(binary_form=True) or b"").hexdigest() != self._pin:
                raise ConnectionError("its certificate is not the pinned one")
        except BaseException:
            tls.close()
            raise
        self.sock = tls

    def abort(self) -> None:
        """From any thread: fails the call that is under way, and all later ones."""
        self._is_aborted = True
        if self._latest:
            with suppress(OSError):
                # SSLSocket's own method would take the TLS state away from under the reader.
                socket.socket.shutdown(self._latest, socket.SHUT_RDWR)

    def _check_not_aborted(self) -> None:
        if self._is_aborted:
            raise ConnectionAbortedError("the call was cancelled")


@cache
def _context() -> ssl.SSLContext:
    """The pin replaces names, authorities and dates, so a node's clock may be wrong."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def cause_of(error: Exception) -> str:
    """An error as part of a phrase."""
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).lower()
