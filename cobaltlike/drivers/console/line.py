"""A session over one of Twisted's transports."""

from collections.abc import Callable, Iterable
from typing import Any


class TransportLine:
    """The Line of a socket or a process. As its producer, it hears when the buffer is full."""

    def __init__(self, transport: Any, encode: Callable[[bytes], bytes] = bytes) -> None:
        self.is_full = False
        self._transport = transport
        self._encode = encode
        transport.registerProducer(self, True)

    def write(self, keys: bytes) -> None:
        self._transport.write(self._encode(keys))

    def pause(self) -> None:
        self._transport.pauseProducing()

    def resume(self) -> None:
        self._transport.resumeProducing()

    def pauseProducing(self) -> None:
        self.is_full = True

    def resumeProducing(self) -> None:
        self.is_full = False

    def stopProducing(self) -> None:
        self.is_full = True


class EscapeGuard:
    """Leaves out each key that would complete one of these sequences, however they are split."""

    def __init__(self, escapes: Iterable[str]) -> None:
        self._escapes = tuple(escape.encode() for escape in escapes)
        self._longest = max(map(len, self._escapes))
        self._sent = b"\r"  # Programs take the start of a session for the start of a line.

    def __call__(self, keys: bytes) -> bytes:
        passed = bytearray()
        for key in keys:
            sent = self._sent + bytes([key])
            if not sent.endswith(self._escapes):
                passed.append(key)
                self._sent = sent[-self._longest :]
        return bytes(passed)
