"""Faults that wait inside the rack until a node or a device reaches a given point.

The campaign sends an order on a connection of its own, and the rack answers when it strikes. If
the campaign closes its side first, the order is withdrawn.
"""

import asyncio
import json
import socket
import threading
import time
from contextlib import suppress


def await_strike(folder, order, patience_s, over):
    """For the campaign. Returns the `victim`, the `time` and any other facts.

    Returns None if the rack has not struck in time, or before the event `over`.
    """
    deadline = time.monotonic() + patience_s
    with (
        suppress(OSError, ValueError),
        _new_socket() as line,
    ):
        line.connect(_address(folder))
        line.send(json.dumps(order).encode())
        line.settimeout(0.5)
        while time.monotonic() < deadline and not over.is_set():
            with suppress(TimeoutError):
                return json.loads(line.recv(4096))
        line.shutdown(socket.SHUT_RDWR)  # The rack can no longer answer, and so will not strike.
        return json.loads(line.recv(4096))
    return None


class Triggers:
    """The rack's side."""

    def __init__(self):
        self._orders = {}
        self._lock = threading.Lock()

    def listen(self, folder):
        listener = _new_socket()
        listener.bind(_address(folder))
        listener.listen(128)
        loop = asyncio.get_running_loop()
        loop.add_reader(listener, lambda: self._take(listener.accept()[0]))

    def reach(self, point, victim, **facts):
        """The order that waited for this point, if there is one. Any thread may call."""
        with self._lock:
            while waiting := self._orders.get(point):
                line, order = waiting.pop(0)
                with suppress(OSError), line:
                    line.send(json.dumps({"victim": victim, "time": time.time(), **facts}).encode())
                    return order
        return None

    def _take(self, line):
        if message := line.recv(4096):
            order = json.loads(message)
            with self._lock:
                self._orders.setdefault(order["point"], []).append((line, order))


def _new_socket():
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _address(folder):
    return f"\0{folder.path}/triggers"
