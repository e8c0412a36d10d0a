"""Messages between the forker, a shepherd and its starter, over pairs of sockets.

A task may be large, so it goes in a file in memory, and its sender never waits for the reader.
"""

import json
import os
import socket
from typing import Any

_MOST_DESCRIPTORS = 2


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(channel: socket.socket, message: object, *descriptors: int) -> None:
    """Send JSON and copies of descriptors. Raises ConnectionError if the reader has gone."""
    with open(os.memfd_create("task"), "wb") as memory:
        memory.write(json.dumps(message).encode())
        memory.seek(0)
        socket.send_fds(channel, [b"task"], [memory.fileno(), *descriptors])


def receive(channel: socket.socket) -> tuple[Any, list[int]] | None:
    """Wait for what `send` has sent. Returns None once the sender has gone."""
    try:
        _, descriptors, _, _ = socket.recv_fds(channel, 16, _MOST_DESCRIPTORS)
    except ConnectionResetError:  # It went without reading our last message. Its own may be left.
        return receive(channel)
    if not descriptors:
        return None
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    with open(descriptors[0], "rb", buffering=0) as memory:
        return json.loads(memory.read()), descriptors[1:]
