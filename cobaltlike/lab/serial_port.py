"""A lab node's serial port: a Unix socket that only the lab's owner can reach."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import cast

from cobaltlike.host.sockets import socket_address

_UNSENT_BYTES = 1 << 20  # A reader who is further behind loses text, as on a real line.
_LINE_BYTES = 200


class SerialPort:
    """It stays open while its node is off, as a terminal server's port does."""

    def __init__(self) -> None:
        self.on_keys: Callable[[bytes], None] | None = None
        self.readers: set[asyncio.WriteTransport] = set()

    async def listen(self, folder: Path, node: str) -> None:
        folder.mkdir(0o700, exist_ok=True)
        loop = asyncio.get_running_loop()
        await loop.create_unix_server(lambda: _Connection(self), socket_address(folder, node))

    def write(self, data: bytes) -> None:
        for reader in self.readers:
            if reader.get_write_buffer_size() < _UNSENT_BYTES and not reader.is_closing():
                reader.write(data)

    def say(self, line: str) -> None:
        self.write(f"{line}\r\n".encode())


class _Connection(asyncio.Protocol):
    def __init__(self, port: SerialPort) -> None:
        self._port = port

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)
        self._port.readers.add(self._transport)

    def data_received(self, data: bytes) -> None:
        if self._port.on_keys:
            self._port.on_keys(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._port.readers.discard(self._transport)


class Prompt:
    """What answers on a simulated node that is up. It repeats each line, and runs nothing."""

    def __init__(self, port: SerialPort, node: str) -> None:
        self._port = port
        self._node = node
        self._line = bytearray()
        port.write(f"{node}> ".encode())

    def __call__(self, keys: bytes) -> None:
        name = self._node.encode()
        echo = bytearray()
        for key in keys:
            if key in b"\r\n":
                heard = b"%b heard: %b\r\n" % (name, bytes(self._line)) if self._line else b""
                echo += b"\r\n%b%b> " % (heard, name)
                self._line.clear()
            elif key in b"\b\x7f":
                echo += b"\b \b" if self._line else b""
                del self._line[-1:]
            elif len(self._line) < _LINE_BYTES:
                self._line.append(key)
                echo.append(key)
        self._port.write(bytes(echo))
