"""The framing between our own processes on one host: each message is one line of JSON.

The forker, the providers' workers and the pilots' holders all speak it. The forker may use only
the standard library, so a caller that has msgspec encodes with that and passes it to `frame`.
"""

import json


class MessageTooLong(ValueError):
    """A message is longer than its reader allows. The stream cannot be used any further."""


def frame(encoded: bytes) -> bytes:
    """The bytes to send for a message that is JSON already, without indentation."""
    return encoded + b"\n"


def encode(message: object) -> bytes:
    """The bytes to send for a message."""
    return frame(json.dumps(message).encode())


class MessageBuffer:
    """Cuts a stream into messages, however its bytes arrive. `max_bytes` leaves out the newline."""

    def __init__(self, max_bytes: int | None = None) -> None:
        self._max_bytes = max_bytes
        self._incomplete = bytearray()

    def add(self, data: bytes) -> list[bytes]:
        """The messages that `data` completes, still as JSON. Raises MessageTooLong."""
        *endings, rest = data.split(b"\n")
        messages = []
        for ending in endings:
            self._extend(ending)
            messages.append(bytes(self._incomplete))
            self._incomplete.clear()
        self._extend(rest)
        return messages

    def _extend(self, part: bytes) -> None:
        if self._max_bytes is not None and len(self._incomplete) + len(part) > self._max_bytes:
            self._incomplete.clear()
            raise MessageTooLong(f"a message is longer than the limit of {self._max_bytes:,} bytes")
        self._incomplete += part
