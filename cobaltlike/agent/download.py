"""Reads an image's file from the store, and outlasts the store's absence."""

import hashlib
from http import HTTPStatus
from http.client import HTTPResponse

from cobaltlike.agent.connection import UNREACHABLE, PinnedConnection, cause_of
from cobaltlike.agent.image_file import DamagedImage
from cobaltlike.agent.protocol import Blame, Source
from cobaltlike.agent.work import TaskFailed, Work

_STALL_S = 30
_FIRST_RETRY_S = 0.1
_LAST_RETRY_S = 2.0
_PIECE = 1 << 20


class Download:
    """The bytes of one stored file, in order. After a broken connection it asks for the rest."""

    def __init__(self, source: Source, token: str, address: str | None, work: Work) -> None:
        self._source = source
        self._token = token
        self._work = work
        self._connection = PinnedConnection(source.server, source.pin, _STALL_S, address)
        self._response: HTTPResponse | None = None
        self._received = 0
        self._hash = hashlib.sha256()

    def read(self, count: int) -> bytes:
        """Fewer bytes only at the file's end."""
        pieces = []
        end = min(self._received + count, self._source.size)
        while self._received < end:
            piece = self._next_piece(min(end - self._received, _PIECE))
            self._hash.update(piece)
            self._received += len(piece)
            pieces.append(piece)
            self._work.advance(self._received / self._source.size, "writing the image")
        return b"".join(pieces)

    def check_digest(self) -> None:
        """For when everything has been read."""
        if self._hash.hexdigest() != self._source.digest:
            raise DamagedImage("its digest is wrong")

    def abort(self) -> None:
        self._connection.abort()

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._response = None
        self._connection.close()

    def _next_piece(self, most: int) -> bytes:
        retry_s = _FIRST_RETRY_S
        while True:
            if self._work.is_paused:
                self.close()  # The store would drop an idle connection anyway.
                self._work.wait_while_paused()
            try:
                if piece := (self._response or self._request()).read(most):
                    return piece
                cause = "it closed the connection"
            except UNREACHABLE as error:
                cause = cause_of(error)
            self.close()
            self._work.wait(retry_s, f"waiting for the image store: {cause}")
            retry_s = min(2 * retry_s, _LAST_RETRY_S)

    def _request(self) -> HTTPResponse:
        headers = {"Authorization": f"Bearer {self._token}"}
        if self._received:
            headers["Range"] = f"bytes={self._received}-"
        self._connection.request("GET", f"/images/{self._source.digest}", headers=headers)
        self._response = response = self._connection.getresponse()
        if response.status in (HTTPStatus.GONE, HTTPStatus.NOT_FOUND):
            raise TaskFailed(Blame.IMAGE, "the image's file is damaged or missing in the store")
        if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise DamagedImage("it is cut short")
        if response.status != (HTTPStatus.PARTIAL_CONTENT if self._received else HTTPStatus.OK):
            raise ConnectionError(f"it answers with status {response.status}")
        if response.length is not None and self._received + response.length != self._source.size:
            raise DamagedImage("its file in the store has the wrong size")
        return response
