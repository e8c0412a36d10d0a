"""JSON-RPC to one daemon."""

import json
import os
import socket
import time
from contextlib import suppress
from typing import Any, Protocol

from cobaltlike.core.faults import Fault, Unavailable, fault_from
from cobaltlike.core.sockets import DEFAULT_FOLDER, socket_address

TIMEOUT_S = 60

#: Long enough for a daemon to be restarted, short enough to learn soon that it is down.
PATIENCE_S = 3


class Route(Protocol):
    """The way to the daemons."""

    #: Lines for the head of each request.
    headers: bytes

    def connect(self, component: str, timeout_s: float) -> socket.socket:
        """Raises a Fault."""

    def start_over(self) -> bool:
        """Forget what may be stale. False if another try would be in vain."""


class Connection:
    """A call is made again while the daemon is away, so it must be safe to repeat."""

    def __init__(
        self,
        component: str,
        server: str | None = None,
        patience_s: float = PATIENCE_S,
        timeout_s: float = TIMEOUT_S,
    ):
        self._timeout_s = timeout_s
        self._component = component
        self._server = server or os.environ.get("COBALTLIKE_SERVER") or DEFAULT_FOLDER
        self._patience_s = patience_s

    def call(self, method: str, *arguments: Any) -> Any:
        route, deadline = _route(self._server), time.monotonic() + self._patience_s
        while True:
            try:
                return exchange(route, self._component, self._timeout_s, method, *arguments)
            except Unavailable:
                if not route.start_over() or time.monotonic() >= deadline:
                    raise
            time.sleep(0.1)


def exchange(route: Route, name: str, timeout_s: float, method: str, *arguments: Any) -> Any:
    """One call, on a connection of its own."""
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": arguments}).encode()
    head = b"POST /RPC2 HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%b\r\n"
    chunks = []
    with route.connect(name, timeout_s) as connection:
        try:
            with suppress(BrokenPipeError):  # It may have said why it hung up.
                connection.sendall(head % (len(body), route.headers) + body)
            while chunk := connection.recv(2**18):
                chunks.append(chunk)
        except TimeoutError:
            raise Unavailable(f"{name} gave no answer in {timeout_s:g} s") from None
        except OSError:
            pass  # Whether the reply is whole is all that counts.
    head, _, reply = b"".join(chunks).partition(b"\r\n\r\n")
    if f"content-length: {len(reply)}\r\n".encode() not in head.lower() + b"\r\n":
        raise Unavailable(f"{name} went away during the call")
    return _result(name, reply)


class _Sockets:
    """Daemons on this host, to which the kernel says who we are."""

    headers = b""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def connect(self, component: str, timeout_s: float) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(timeout_s)
            connection.connect(socket_address(self._folder, component))
        except OSError as error:
            connection.close()
            raise self._explain(component, error) from None
        return connection

    def start_over(self) -> bool:
        return os.path.isdir(self._folder)

    def _explain(self, name: str, error: OSError) -> Fault:
        folder = self._folder
        if isinstance(error, PermissionError):
            return Fault(f"cannot reach {name}: you may not enter {folder}")
        if not os.path.isdir(folder):
            advice = "set COBALTLIKE_SERVER to the folder of the daemons' sockets, or to their URL"
            return Unavailable(f"{name} is not running: there is no {folder}; {advice}")
        return Unavailable(f"{name} is not running: nothing answers at {folder}/{name}.sock")


def _route(server: str) -> Route:
    if "://" not in server:
        return _Sockets(server)
    from cobaltlike.client._https import route_to  # TLS is slow to import.

    return route_to(server)


def _result(name: str, body: bytes) -> Any:
    try:
        reply = json.loads(body)
        if not (error := reply.get("error")):
            return reply["result"]
        fault = fault_from(error["message"], error["code"], error.get("data", {}).get("hint", ""))
    except (ValueError, LookupError, AttributeError, TypeError):
        raise Fault(f"what answers for {name} is no cobaltlike daemon") from None
    raise fault
