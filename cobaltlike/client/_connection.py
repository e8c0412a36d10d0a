"""JSON-RPC to one daemon."""

import _socket as socket  # The wrapper would add a tenth to a command's time.
import os
import select
import time
from contextlib import closing, suppress
from typing import Any, Protocol

from cobaltlike.client._jsonrpc import post, result_of
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.host.sockets import DEFAULT_FOLDER, socket_address
from cobaltlike.timing.backoff import Backoff

TIMEOUT_S = 60

#: Long enough for a daemon to be restarted, short enough to learn soon that it is down.
PATIENCE_S = 3

_KEPT_S = 30


class Route(Protocol):
    """How a client reaches the daemons: through Unix sockets, or over HTTPS."""

    #: Lines for the head of each request.
    headers: bytes

    def connect(self, component: str, timeout_s: float) -> socket.socket:
        """A socket that is connected to this daemon. Raises a Fault."""

    def start_over(self) -> bool:
        """Forget what may be stale. False if another try would be in vain."""


class Connection:
    """A client's connection to one daemon.

    A call is made again while the daemon is away, so it must be safe to repeat.
    """

    def __init__(
        self,
        component: str,
        server: str | None = None,
        patience_s: float = PATIENCE_S,
        timeout_s: float = TIMEOUT_S,
    ):
        self._idle: list[tuple[socket.socket, tuple[int, int], float]] = []
        self._timeout_s = timeout_s
        self._component = component
        self._server = server or os.environ.get("COBALTLIKE_SERVER") or DEFAULT_FOLDER
        self._patience_s = patience_s

    def call(self, method: str, *arguments: Any) -> Any:
        route = _route(self._server)
        deadline = time.monotonic() + self._patience_s
        backoff = Backoff(first_s=0.1)
        while True:
            try:
                return self._call(route, method, arguments)
            except Unavailable:
                if not route.start_over() or time.monotonic() >= deadline:
                    raise
            time.sleep(backoff.failed())

    def __del__(self) -> None:
        for sock, _, _ in self._idle:
            sock.close()

    def _call(self, route: Route, method: str, arguments: tuple[Any, ...]) -> Any:
        sock = self._idle_socket() or route.connect(self._component, self._timeout_s)
        try:
            reply, is_open = post(sock, self._component, route.headers, method, arguments)
        except BaseException:
            sock.close()
            raise
        if is_open:
            self._idle.append((sock, (os.getpid(), os.geteuid()), time.monotonic() + _KEPT_S))
        else:
            sock.close()
        return result_of(self._component, reply)

    def _idle_socket(self) -> socket.socket | None:
        """An open socket to use again. Those from before a fork or a change of user are closed."""
        with suppress(IndexError):  # Threads take them too.
            while True:
                sock, owner, until = self._idle.pop()
                poll = select.poll()
                poll.register(sock, select.POLLIN)
                is_ours = owner == (os.getpid(), os.geteuid())
                if is_ours and time.monotonic() < until and not poll.poll(0):
                    return sock
                sock.close()
        return None


def new_submit_key() -> str:
    """Makes a submission safe to repeat. Keys in the order of time are the cheapest to store."""
    return f"{time.time_ns():x}{os.urandom(8).hex()}"


def exchange(route: Route, name: str, timeout_s: float, method: str, *arguments: Any) -> Any:
    """One call, on a connection of its own."""
    with closing(route.connect(name, timeout_s)) as sock:
        reply, _ = post(sock, name, route.headers, method, arguments)
    return result_of(name, reply)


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
