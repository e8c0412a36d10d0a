"""Passes an image on to the nodes that follow this one in its chain.

The exchange is over TLS, with the chain's certificate. A follower sends a `REQUEST`, and gets
`ACCEPTED` if its proof is right and the window has that offset. Then come pieces, each after a
`HEADER`, until the file ends. An empty piece says only that the relay is alive.
"""

import hmac
import math
import os
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from cobaltlike.agent.protocol import Relay
from cobaltlike.agent.transfer.window import PIECE, Gone, Window

REQUEST = struct.Struct(">32sQ")  # The proof, and the first byte that is wanted.
ACCEPTED, REFUSED = b"+", b"-"
HEADER = struct.Struct(">IffB")  # The length of the piece, and the relay's Pace.

#: Of followers, and of callers that have yet to prove that they are.
MAX_CONNECTIONS = 16

_HEARTBEAT_S = 0.2
_STUCK_S = 1.5  # Nobody waits for a follower that has taken nothing for this long.
_GREETING_S = 5
_STALL_S = 300


class Pace(NamedTuple):
    """What a relay says of itself with each piece. fetch.py has what a follower makes of it."""

    rate: float = 0  # Its own, in bytes a second.
    on_offer: float = 0  # The same, or a far higher one further up that it cannot reach itself.
    place: int = 0  # In the chain, if it knows: 1 for a node that fetches from the store.


def proof(relay: Relay, digest: str) -> bytes:
    """Shows that a node has the chain's key. It is sent only to one that has shown the same."""
    return hmac.digest(relay.key.encode(), digest.encode(), "sha256")


class RelayServer:
    """Listens from when it is made until it is closed. Making it may raise OSError."""

    def __init__(self, relay: Relay, digest: str, window: Window, pace: Callable[[], Pace]) -> None:
        self._digest = digest
        self._window = window
        self._pace = pace
        self.renew(relay)
        self._changed = threading.Condition()
        self._connections: set[socket.socket] = set()
        self._followers: dict[socket.socket, float] = {}  # When each last took a piece.
        self._is_closed = False
        family = socket.AF_INET6 if ":" in relay.address else socket.AF_INET
        self._listener = socket.create_server((relay.address, relay.port), family=family)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def renew(self, relay: Relay) -> None:
        """Later callers need this key. Those that follow already go on."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.num_tickets = 0
        with open(os.memfd_create("relay"), "w") as file:  # The library reads only files.
            file.write(relay.key)
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        self._credentials = context, proof(relay, self._digest)

    def wait_for_followers(self, patience_s: float) -> bool:
        """Whether none is left that is still taking pieces."""

        def none_is_left() -> bool:
            return time.monotonic() - max(self._followers.values(), default=-math.inf) > _STUCK_S

        with self._changed:
            return self._changed.wait_for(none_is_left, patience_s)

    def close(self) -> None:
        """Returns once no thread of it holds any of the image."""
        with self._changed:
            self._is_closed = True
            for each in (self._listener, *self._connections):
                with suppress(OSError):
                    socket.socket.shutdown(each, socket.SHUT_RDWR)
        self._window.wake()
        self._acceptor.join()
        self._listener.close()
        with self._changed:
            self._changed.wait_for(lambda: not self._connections)

    def _accept(self) -> None:
        while not self._is_closed:
            try:
                self._admit(self._listener.accept()[0])
            except OSError:
                with self._changed:  # Descriptors may have run out.
                    self._changed.wait_for(lambda: self._is_closed, _HEARTBEAT_S)

    def _admit(self, plain: socket.socket) -> None:
        context, expected = self._credentials
        with plain, self._changed:
            if not self._is_closed and len(self._connections) < MAX_CONNECTIONS:
                tls = context.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
                threading.Thread(target=self._serve, args=(tls, expected), daemon=True).start()
                self._connections.add(tls)

    def _serve(self, tls: ssl.SSLSocket, expected: bytes) -> None:
        try:
            with suppress(OSError, Gone, struct.error):
                tls.settimeout(_GREETING_S)
                tls.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                tls.do_handshake()
                shown, offset = REQUEST.unpack(tls.recv(REQUEST.size))
                is_here = self._window.start <= offset <= self._window.end
                if hmac.compare_digest(shown, expected) and is_here:
                    self._send(tls, offset)
                else:
                    tls.sendall(REFUSED)
        finally:
            with self._changed:
                tls.close()
                self._connections.discard(tls)
                self._followers.pop(tls, None)
                self._changed.notify_all()

    def _send(self, tls: ssl.SSLSocket, offset: int) -> None:
        with self._changed:
            self._followers[tls] = time.monotonic()
        tls.settimeout(_STALL_S)
        tls.sendall(ACCEPTED)
        while offset < self._window.size:
            data = self._window.read(offset, PIECE, _HEARTBEAT_S)
            tls.sendall(HEADER.pack(len(data), *self._pace()))
            tls.sendall(data)
            offset += len(data)
            self._followers[tls] = time.monotonic()
        tls.recv(1)  # Until it hangs up, since a kexec would drop what the kernel has yet to send.
