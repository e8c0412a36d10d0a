"""Serves image files to the nodes: GET /images/DIGEST, with a token that the system daemon gave."""

# mypy: disable-error-code="no-untyped-call"

import os
import re
from io import BytesIO
from typing import Any, BinaryIO

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ServerFactory
from twisted.web.http import Request

from cobaltlike.component.log import log, log_bug
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.rpc.connection_limits import ConnectionLimits
from cobaltlike.component.rpc.http_server import HEAD_TIMEOUT_S
from cobaltlike.component.web_channel import LimitedChannel
from cobaltlike.faults import Fault
from cobaltlike.image_store.disk import DiskThreads
from cobaltlike.image_store.files import ImageFiles
from cobaltlike.image_store.state import ImageStoreState
from cobaltlike.parsing.addresses import as_ip
from cobaltlike.timing.waiting import Clock, Condition

#: A node that takes no data for this long is disconnected. It can resume with a Range.
STALL_S = 300

_BLOCK = 256 << 10
_PATH = re.compile(rb"/images/([0-9a-f]{64})")
_BEARER = re.compile(rb"(?i:bearer) ([!-~]{1,256})")
_RANGE = re.compile(rb"bytes=([0-9]{0,19})-([0-9]{0,19})")


class Refusal(Exception):
    """An HTTP status, and the text that explains it."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class DownloadServer(ServerFactory):
    """The listener for nodes."""

    noisy = False

    def __init__(
        self, clock: Clock, db: ImageStoreState, files: ImageFiles, disk: DiskThreads, system: Peer
    ) -> None:
        self.clock = clock
        self.disk = disk
        self.connection_limits = ConnectionLimits()
        self._db = db
        self._files = files
        self._system = system

    def buildProtocol(self, address: Any) -> "_Channel":
        return _Channel(self, as_ip(address.host) or "")

    async def open(self, token: str, digest: str, address: str) -> tuple[BinaryIO, int]:
        """The file and its size. Permission comes first, so a stranger learns of no digest."""
        try:
            is_allowed = await self._system.call("may_download", token, digest, address)
        except Fault:
            raise Refusal(503, "the system daemon cannot be asked now; try again") from None
        if is_allowed is not True:
            raise Refusal(403, "this token does not allow this download from this address")
        for version in list(self._db.versions_of_digest[digest]):
            if file := await self.disk.run(self._files.open, version):
                return file, version.image.size
        if await self.disk.run(self._files.is_away):
            raise Refusal(503, "the folder of images is away; try again")
        log.error("{address} needs {digest}, whose file is gone", address=address, digest=digest)
        raise Refusal(410, "the image's file is missing or cut short")


class _Download(Request):
    """One request. It is also the producer of its reply, which the connection pauses when full."""

    channel: Any

    def gotLength(self, length: int | None) -> None:
        self.content = BytesIO()

    def handleContentChunk(self, data: bytes) -> None:
        """No request needs a body, so none is kept."""

    def process(self) -> None:
        self._connection: _Channel = self.channel
        self._is_paused = False
        self._is_lost = False
        self._changed = Condition()
        self.notifyFinish().addErrback(lambda _: self.stopProducing())
        self._connection.allow(STALL_S)
        Deferred.fromCoroutine(self._process())

    def pauseProducing(self) -> None:
        self._is_paused = True

    def resumeProducing(self) -> None:
        self._is_paused = False
        self._changed.notify()

    def stopProducing(self) -> None:
        self._is_lost = True
        self._changed.notify()

    async def _process(self) -> None:
        try:
            file, size = await self._open()
            with file:
                await self._send(file, size)
        except Refusal as refusal:
            self._refuse(refusal.status, str(refusal))
        except Fault as fault:
            log.error("a download failed: {fault}", fault=fault)
            self._refuse(503, str(fault))
        except Exception:
            log_bug("a download")
            self._connection.hang_up()

    async def _open(self) -> tuple[BinaryIO, int]:
        if self.method != b"GET":
            self.setHeader("allow", "GET")
            raise Refusal(405, "images can only be read here")
        if not (path := _PATH.fullmatch(self.path)):
            raise Refusal(404, "expected /images/DIGEST")
        if not (bearer := _BEARER.fullmatch(self.getHeader(b"authorization") or b"")):
            raise Refusal(403, "expected 'Authorization: Bearer TOKEN'")
        connection = self._connection
        return await connection.server.open(
            bearer[1].decode(), path[1].decode(), connection.address
        )

    async def _send(self, file: BinaryIO, size: int) -> None:
        if self._is_lost:
            return
        offset, end = self._range(size)
        self.setHeader("content-type", "application/octet-stream")
        self.setHeader("content-length", str(end - offset))
        self.setHeader("accept-ranges", "bytes")
        self.registerProducer(self, True)
        disk = self._connection.server.disk
        while offset < end:
            block = await disk.run(os.pread, file.fileno(), min(_BLOCK, end - offset), offset)
            if not block:
                raise Fault(f"{file.name} was cut short while it was sent")
            while self._is_paused and not self._is_lost:
                await self._changed.wait()
            if self._is_lost:
                return
            self._connection.allow(STALL_S)
            self.write(block)
            offset += len(block)
        self.unregisterProducer()
        self.finish()

    def _range(self, size: int) -> tuple[int, int]:
        """The first byte to send, and the one after the last. Other kinds of Range are ignored."""
        found = _RANGE.fullmatch(self.getHeader(b"range") or b"")
        if not found or not any(found.groups()):
            return 0, size
        first, last = found.groups()
        start = int(first) if first else max(size - int(last), 0)
        end = min(int(last) + 1, size) if first and last else size
        if start >= end:
            self.setHeader("content-range", f"bytes */{size}")
            raise Refusal(416, f"the file has {size} bytes")
        self.setResponseCode(206)
        self.setHeader("content-range", f"bytes {start}-{end - 1}/{size}")
        return start, end

    def _refuse(self, status: int, text: str) -> None:
        if self._is_lost or self.producer:  # A reply that has begun can only be cut short.
            self._connection.hang_up()
            return
        body = f"{text}\n".encode()
        self._connection.allow(HEAD_TIMEOUT_S)
        self.setResponseCode(status)
        self.setHeader("content-type", "text/plain; charset=utf-8")
        self.setHeader("content-length", str(len(body)))
        self.write(body)
        self.finish()


class _Channel(LimitedChannel):
    requestFactory: Any = _Download

    def __init__(self, server: DownloadServer, address: str) -> None:
        super().__init__(address, server.connection_limits, server.clock)
        self.server = server
