"""Writing to a connection: at once where that works, and else as fast as the other end reads."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from twisted.internet.abstract import FileDescriptor


class WriteBuffer:
    """Holds the bytes for one connection until its other end is ready to read them."""

    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self._waiting: deque[bytes] = deque()
        self._is_paused = False
        self._is_closing = False
        transport.registerProducer(self, True)

    @property
    def is_full(self) -> bool:
        return self._is_paused

    def send(self, chunks: Iterable[bytes]) -> None:
        self._waiting.extend(chunks)
        self._flush()

    def close(self) -> None:
        """Close the connection once everything has been sent."""
        if not self._is_closing:
            self._is_closing = True
            self._flush()

    def pauseProducing(self) -> None:
        self._is_paused = True

    def resumeProducing(self) -> None:
        self._is_paused = False
        self._flush()

    def stopProducing(self) -> None:
        self._waiting.clear()

    def _flush(self) -> None:
        while self._waiting and not self._is_paused:
            self._write(self._waiting.popleft())
        if self._is_closing and not self._waiting and self._transport is not None:
            transport = self._transport
            self._transport = None
            transport.unregisterProducer()
            transport.loseConnection()

    def _write(self, data: bytes) -> None:
        """Twisted would first ask whether the socket has room, which costs more than the call."""
        transport: Any = self._transport
        is_plain = isinstance(transport, FileDescriptor) and transport.connected
        if is_plain and not (transport.dataBuffer or transport._tempDataLen):
            sent = transport.writeSomeData(data)
            if isinstance(sent, int):  # Otherwise it is an error, which Twisted will meet too.
                data = data[sent:]
        if transport and data:
            transport.write(data)
