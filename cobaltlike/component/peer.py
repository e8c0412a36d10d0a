"""Calling another daemon. Peers connect on demand, so the other may start later, or restart."""

from io import BytesIO
from pathlib import Path
from typing import Any, Protocol

import msgspec
from OpenSSL import SSL
from twisted.internet.defer import CancelledError
from twisted.internet.endpoints import HostnameEndpoint, UNIXClientEndpoint, wrapClientTLS
from twisted.internet.error import ConnectError, ConnectingCancelledError
from twisted.web.client import (
    Agent,
    FileBodyProducer,
    HTTPConnectionPool,
    RequestTransmissionFailed,
    ResponseFailed,
    readBody,
)
from twisted.web.http_headers import Headers

from cobaltlike.component.credentials import Credentials
from cobaltlike.core.faults import Unavailable, fault_from
from cobaltlike.core.sockets import socket_address
from cobaltlike.core.waiting import within

TIMEOUT_S = 20

_CONNECT_TIMEOUT_S = 5


class Peer(Protocol):
    async def call(self, method: str, *arguments: Any, timeout_s: float = TIMEOUT_S) -> Any:
        """The result. Raises the peer's Fault, or Unavailable if it cannot be reached."""


class _HttpPeer:
    def __init__(self, reactor: Any, name: str, headers: dict[bytes, list[bytes]]) -> None:
        self._reactor = reactor
        self._name = name
        self._headers = {b"content-type": [b"application/json"], **headers}
        self._pool = pool = HTTPConnectionPool(reactor)
        pool.maxPersistentPerHost = 16
        pool._factory.noisy = False
        self._agent = Agent.usingEndpointFactory(reactor, self, pool=pool)

    async def call(self, method: str, *arguments: Any, timeout_s: float = TIMEOUT_S) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": arguments}
        try:
            body = await within(self._reactor, timeout_s, self._post(msgspec.json.encode(request)))
        except TimeoutError:
            self._pool.closeCachedConnections()  # They may all lead to a host that is gone.
            raise Unavailable(f"{self._name} gave no answer in {timeout_s:g} s") from None
        except ConnectingCancelledError:
            raise CancelledError from None
        except (ConnectError, OSError) as error:
            raise Unavailable(self._absence(error)) from None
        except (ResponseFailed, RequestTransmissionFailed) as error:
            if any(reason.check(CancelledError) for reason in error.reasons):
                raise CancelledError from None
            raise Unavailable(self._break([reason.value for reason in error.reasons])) from None
        return result_of(body)

    def _absence(self, error: Exception) -> str:
        return f"{self._name} is not running"

    def _break(self, errors: list[Exception]) -> str:
        return f"{self._name} went away during the call"

    async def _post(self, body: bytes) -> bytes:
        producer = FileBodyProducer(BytesIO(body), readSize=2**20)
        headers = Headers(self._headers)
        response = await self._agent.request(b"POST", b"http://peer/RPC2", headers, producer)
        reply = await readBody(response)
        if response.code != 200:
            raise Unavailable(f"{self._name} answers {response.code}: it does not know our token")
        return reply


class SocketPeer(_HttpPeer):
    """A daemon on this host."""

    def __init__(self, reactor: Any, folder: Path, name: str) -> None:
        super().__init__(reactor, name, {})
        self._folder = folder

    def endpointForURI(self, uri: object) -> UNIXClientEndpoint:
        return UNIXClientEndpoint(self._reactor, socket_address(self._folder, self._name))


class TlsPeer(_HttpPeer):
    """A daemon on another host. It is given our token only once it has proved who it is."""

    def __init__(self, reactor: Any, credentials: Credentials, name: str) -> None:
        host, _, port = endpoint = credentials.network.endpoint(name)
        authorization = {b"authorization": [f"Bearer {credentials.token}".encode()]}
        super().__init__(reactor, f"{name} at {endpoint.url}", authorization)
        plain: Any = HostnameEndpoint(reactor, host, port, timeout=_CONNECT_TIMEOUT_S)
        self._endpoint = wrapClientTLS(credentials.as_client(host), plain)

    def endpointForURI(self, uri: object) -> Any:
        return self._endpoint

    def _absence(self, error: Exception) -> str:
        return f"cannot reach {self._name}: {str(error).rstrip('.')}"

    def _break(self, errors: list[Exception]) -> str:
        if any(isinstance(e, SSL.Error) or "Verification" in type(e).__name__ for e in errors):
            return f"{self._name} has no certificate for that host from our authority"
        return super()._break(errors)


def result_of(body: bytes) -> Any:
    reply = msgspec.json.decode(body)
    if error := reply.get("error"):
        raise fault_from(error["message"], error["code"], error.get("data", {}).get("hint", ""))
    return reply["result"]
