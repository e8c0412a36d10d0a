"""One JSON-RPC request and its reply, over HTTP on a socket that is already connected."""

import _socket as socket  # The wrapper would add a tenth to a command's time.
import json
from contextlib import suppress
from typing import Any

from cobaltlike.faults import Fault, Unavailable, result_in

_HEAD = b"POST /RPC2 HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%b\r\n"
_LONGEST_HEAD = 2**16
_PART = 2**16


def post(
    sock: socket.socket, name: str, headers: bytes, method: str, arguments: tuple[Any, ...]
) -> tuple[bytes, bool]:
    """Send a call. Return the reply's body, and whether the connection stays open."""
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": arguments}).encode()
    try:
        with suppress(BrokenPipeError):  # It may have said why it hung up.
            sock.sendall(_HEAD % (len(body), headers) + body)
        if reply := _read_reply(sock):
            return reply
    except TimeoutError:
        raise Unavailable(f"{name} gave no answer in {sock.gettimeout():g} s") from None
    except OSError:
        pass  # Whether the reply is whole is all that counts.
    raise Unavailable(f"{name} went away during the call")


def result_of(name: str, body: bytes) -> Any:
    try:
        return result_in(json.loads(body.decode()))
    except (ValueError, LookupError, AttributeError, TypeError):
        raise Fault(f"what answers for {name} is no cobaltlike daemon") from None


def _read_reply(sock: socket.socket) -> tuple[bytes, bool] | None:
    data = b""
    while b"\r\n\r\n" not in data:
        if len(data) > _LONGEST_HEAD:
            return None
        part = sock.recv(_PART)
        if not part:
            return None
        data += part
    head, _, first = data.partition(b"\r\n\r\n")
    length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0].strip()
    if not length.isdigit():
        return None
    body = bytearray(first)
    while len(body) < int(length):
        part = sock.recv(_PART)
        if not part:
            break
        body += part
    if len(body) != int(length):
        return None
    return bytes(body), b"connection: keep-alive" in head.lower()
