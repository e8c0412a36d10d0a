"""One connection that brings an image's file from some offset on: from the store, or a relay."""

from http import HTTPStatus
from http.client import HTTPResponse
from typing import Protocol

from cobaltlike.agent.connection import PinnedConnection
from cobaltlike.agent.image_file import DamagedImage
from cobaltlike.agent.protocol import Blame, Relay, Source
from cobaltlike.agent.transfer.relay import ACCEPTED, HEADER, REFUSED, REQUEST, Pace, proof
from cobaltlike.agent.transfer.window import PIECE
from cobaltlike.agent.work import TaskFailed

#: A relay that does not take a connection within this time is passed over,
CONNECT_S = 0.4
#: and so is one that then says nothing for this long.
SILENCE_S = 1.2


class Refused(ConnectionError):
    """The relay is there, and does not have what was asked for."""


class Stream(Protocol):
    """Its methods raise what `UNREACHABLE` lists."""

    connection: PinnedConnection
    pace: Pace

    def open(self, offset: int) -> None: ...

    def read(self) -> bytes:
        """The next piece. It is empty if the other side is alive, and has nothing yet."""

    def close(self) -> None: ...


class StoreStream:
    """From the image store. Opening it may also raise TaskFailed and DamagedImage."""

    pace = Pace()

    def __init__(self, source: Source, token: str, address: str | None, stall_s: float) -> None:
        self.connection = PinnedConnection(source.server, source.pin, stall_s, address)
        self._source = source
        self._token = token
        self._response: HTTPResponse | None = None
        self._left = 0

    def open(self, offset: int) -> None:
        headers = {"Authorization": f"Bearer {self._token}"}
        if offset:
            headers["Range"] = f"bytes={offset}-"
        self.connection.request("GET", f"/images/{self._source.digest}", headers=headers)
        self._response = response = self.connection.getresponse()
        self._left = self._source.size - offset
        if response.status in (HTTPStatus.GONE, HTTPStatus.NOT_FOUND):
            raise TaskFailed(Blame.IMAGE, "the image's file is damaged or missing in the store")
        if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise DamagedImage("it is cut short")
        if response.status != (HTTPStatus.PARTIAL_CONTENT if offset else HTTPStatus.OK):
            raise ConnectionError(f"it answers with status {response.status}")
        if response.length not in (None, self._left):
            raise DamagedImage("its file in the store has the wrong size")

    def read(self) -> bytes:
        assert self._response
        if not (piece := self._response.read(min(PIECE, self._left))):
            raise ConnectionError("it closed the connection")
        self._left -= len(piece)
        return piece

    def close(self) -> None:
        if self._response:
            self._response.close()
        self.connection.close()


class RelayStream:
    """From another node of the chain."""

    def __init__(self, server: str, relay: Relay, source: Source) -> None:
        self.connection = PinnedConnection(server, relay.pin, SILENCE_S, relay.address, CONNECT_S)
        self.pace = Pace()
        self._proof = proof(relay, source.digest)
        self._left = source.size
        self._buffer = memoryview(bytearray(PIECE))

    def open(self, offset: int) -> None:
        self.connection.connect()
        self.connection.sock.sendall(REQUEST.pack(self._proof, offset))
        self._left -= offset
        if self._exactly(len(REFUSED)) != ACCEPTED:
            raise Refused("it does not have the next bytes")

    def read(self) -> bytes:
        length, *pace = HEADER.unpack(self._exactly(HEADER.size))
        self.pace = Pace(*pace)
        if length > min(PIECE, self._left):
            raise ConnectionError("it sends too much")
        self._left -= length
        return self._exactly(length)

    def close(self) -> None:
        self.connection.close()

    def _exactly(self, count: int) -> bytes:
        tls, filled = self.connection.sock, 0
        while filled < count:
            if not (more := tls.recv_into(self._buffer[filled:count])):
                raise ConnectionError("it closed the connection")
            filled += more
        return bytes(self._buffer[:count])
