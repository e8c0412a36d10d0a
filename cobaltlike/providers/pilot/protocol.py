"""How the provider and the exec wrapper talk to a pilot's holder."""

import json
import socket
import time
from collections import deque
from typing import Any

from msgspec import Struct

from cobaltlike.host import json_lines
from cobaltlike.host.sockets import peer_uid
from cobaltlike.providers.pilot.request import PilotRequest

#: The holder's exit status when its request can never be met.
EXIT_REFUSED = 78
MAX_BYTES = 2**20


class HolderInput(Struct, frozen=True):
    """What a holder finds on its standard input."""

    request: PilotRequest
    session: str  # Names its socket and its folders. Nobody can guess it, and take those first.
    account: int  # The daemons' uid.


def address(session: str) -> str:
    """Abstract, as the daemon sees neither /home nor /tmp, and users cannot write in /run."""
    return f"\0cobaltlike-pilot-{session[-32:]}"


class JsonSocket:
    """A blocking Unix socket that carries JSON lines.

    Its methods raise OSError or ValueError. A time limit is for all of its calls together.
    """

    def __init__(self, connection: socket.socket, limit_s: float | None = None) -> None:
        self.connection = connection
        self._deadline = None if limit_s is None else time.monotonic() + limit_s
        self._buffer = json_lines.MessageBuffer(MAX_BYTES)
        self._received: deque[bytes] = deque()

    @classmethod
    def to(cls, where: str, uid: int | None, limit_s: float | None = None) -> "JsonSocket":
        """`uid` is who must be listening."""
        peer = cls(socket.socket(socket.AF_UNIX), limit_s)
        try:
            peer._timed().connect(where)
            if uid is not None and peer_uid(peer.connection) != uid:
                raise PermissionError("another user listens in its place")
        except OSError:
            peer.close()
            raise
        return peer

    def send(self, message: object) -> None:
        self._timed().sendall(json_lines.encode(message))

    def receive(self) -> Any:
        while not self._received:
            data = self._timed().recv(65536)
            if not data:
                raise ConnectionResetError("it has hung up")
            self._received.extend(self._buffer.add(data))
        try:
            return json.loads(self._received.popleft())
        except RecursionError:
            raise ValueError("a message is nested too deeply") from None

    def close(self) -> None:
        self.connection.close()

    def _timed(self) -> socket.socket:
        if self._deadline is not None:
            if (left_s := self._deadline - time.monotonic()) <= 0:
                raise TimeoutError("timed out")
            self.connection.settimeout(left_s)
        return self.connection
