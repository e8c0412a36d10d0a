"""Faults that wait inside the rack until a node or a device reaches a given point.

The campaign sends an order on a connection of its own, and the rack answers when it strikes. If
the campaign closes its side first, the order is withdrawn. The rack closes its side once the fault
has begun, so that the campaign cannot end a fault before then.
"""

import asyncio
import json
import select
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
        while time.monotonic() < deadline and not over.is_set():
            if select.select([line], [], [], 0.5)[0]:
                break
        line.shutdown(socket.SHUT_RD)  # If the rack has not answered yet, it will not strike.
        news = json.loads(line.recv(4096))
        hang_up = select.poll()
        hang_up.register(line, select.POLLHUP)
        hang_up.poll()
        return news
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

    def reach(self, point, victim, begin=lambda order: None, **facts):
        """The order that waited for this point, if there is one. Any thread may call."""
        with self._lock:
            while waiting := self._orders.get(point):
                line, order = waiting.pop(0)
                news = {"victim": victim, "time": time.time(), **facts}
                with line:
                    try:
                        line.send(json.dumps(news).encode())
                    except OSError:
                        continue
                    begin(order)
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
