"""Requests to one Redfish service. The login goes to that address and to no other."""

import re
from collections.abc import Mapping
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import treq
from OpenSSL import SSL
from treq.client import HTTPClient
from twisted.internet.defer import CancelledError
from twisted.internet.endpoints import HostnameEndpoint
from twisted.internet.error import ConnectError, ConnectingCancelledError
from twisted.internet.task import Cooperator
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.web.client import Agent, FileBodyProducer, RequestTransmissionFailed, ResponseFailed

from cobaltlike.drivers.power import PowerError, Unreachable
from cobaltlike.drivers.power.bmc import Address
from cobaltlike.drivers.power.tls import Trust
from cobaltlike.host.tls import WrongCertificate
from cobaltlike.parsing.text import printable

PORTS = {"https": 443, "http": 80}
MAX_BODY = 2**20

_REDIRECTS = (301, 302, 307, 308)
_MOST_HOPS = 4
_OLD_TLS = re.compile("protocol|handshake failure|too small|too weak|legacy|wrong signature type")


class Reply(NamedTuple):
    """What a service has answered, and those of its headers that matter here."""

    code: int
    location: str
    etag: str
    token: str
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.code < 300


class RedfishHttp:
    """The HTTP client for one BMC."""

    def __init__(self, address: Address, trust: Trust | None, reactor: Any) -> None:
        """Without `trust`, it speaks plain HTTP."""
        #: What `shown` hides, by name.
        self.secrets: dict[str, str] = {}
        self._scheme = "https" if trust else "http"
        self._address = address
        self._origin = f"{self._scheme}://{address.spelled(PORTS[self._scheme])}"
        self._reactor = reactor
        self._tls = trust and trust.options(address.host)

    def shown(self, text: str) -> str:
        """The service's error message, short enough to show as a reason."""
        for secret in sorted(self.secrets.values(), key=len, reverse=True):
            text = text.replace(secret, "***")
        return printable(text[:200])

    async def request(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Reply:
        """Follows redirects. Raises PowerError only if there is no answer that can be used."""
        url = self._follow(self._origin, path)
        for _ in range(_MOST_HOPS):
            reply = await self._exchange(method, url, body, headers)
            if reply.code not in _REDIRECTS:
                break
            url = self._follow(url, reply.location)
        return reply

    def _follow(self, url: str, link: str) -> str:
        try:
            target = urlsplit(urljoin(url, link))
            address = Address.parse(target.netloc, PORTS[self._scheme])
            if (target.scheme, address) == (self._scheme, self._address):
                return target.geturl()
        except ValueError:
            pass
        raise PowerError(
            f"points away from itself, to {self.shown(link)}; check its address and 'scheme'"
        )

    async def _exchange(
        self, method: str, url: str, body: bytes | None, extra: Mapping[str, str]
    ) -> Reply:
        headers = {"Accept": "application/json", **extra}
        if body is not None:
            headers["Content-Type"] = "application/json"
        endpoint = _AbortableEndpoint(self._reactor, self._address, self._tls)
        try:
            response = await HTTPClient(
                Agent.usingEndpointFactory(self._reactor, endpoint)
            ).request(
                method,
                url,
                headers=headers,
                data=body and _producer(body, self._reactor),
                allow_redirects=False,
                unbuffered=True,
                reactor=self._reactor,
            )
            location, etag, token = (
                response.headers.getRawHeaders(name, [""])[0]
                for name in ("location", "etag", "x-auth-token")
            )
            return Reply(response.code, location, etag, token, await _body(response))
        except Exception as error:
            endpoint.abort()
            raise self._explained(error) from None

    def _explained(self, error: BaseException) -> BaseException:
        if isinstance(error, ResponseFailed | RequestTransmissionFailed):
            error = error.reasons[0].value
        if isinstance(error, PowerError):
            return error
        if isinstance(error, CancelledError | ConnectingCancelledError):
            return CancelledError()
        if isinstance(error, WrongCertificate):
            return PowerError(
                f"has a certificate that {error}; the outlet's address must be in the"
                " certificate's subjectAltName, unless you set 'verify_tls: false'"
            )
        if isinstance(error, SSL.Error) and "certificate verify failed" in str(error):
            return PowerError(
                "has a certificate that has expired or is not trusted; name its authority in"
                " 'ca_file', or set 'verify_tls: false'"
            )
        if isinstance(error, SSL.Error) and _OLD_TLS.search(str(error)):
            return PowerError(
                f"agrees on no kind of TLS: {self.shown(str(error))}; update its firmware, or set"
                " 'old_tls: true'"
            )
        text = str(error) if isinstance(error, ConnectError | OSError) else repr(error)
        return Unreachable(f"cannot be asked at {self._origin}: {self.shown(text)}")


class _AbortableEndpoint:
    """An endpoint for one request, which can be cut: a frozen BMC never ends a polite close."""

    def __init__(self, reactor: Any, address: Address, tls: Any) -> None:
        self._reactor = reactor
        self._address = address
        self._tls = tls
        self._transport: Any = None

    def endpointForURI(self, uri: object) -> "_AbortableEndpoint":
        return self

    def connect(self, factory: Any) -> Any:
        factory.noisy = False
        if self._tls:
            factory = TLSMemoryBIOFactory(self._tls, True, factory, clock=self._reactor)
            factory.noisy = False
        endpoint: Any = HostnameEndpoint(self._reactor, *self._address)
        return endpoint.connect(factory).addCallback(self._connected)

    def abort(self) -> None:
        if self._transport is not None:
            self._transport.abortConnection()

    def _connected(self, protocol: Any) -> Any:
        self._transport = protocol.transport
        return protocol.wrappedProtocol if self._tls else protocol


def _producer(body: bytes, reactor: Any) -> Any:
    """Left to itself, treq would send the body on the global reactor and not on ours."""
    cooperator: Any = Cooperator(scheduler=partial(reactor.callLater, 0))
    return FileBodyProducer(BytesIO(body), cooperator)


async def _body(response: Any) -> bytes:
    body = bytearray()

    def keep(data: bytes) -> None:
        body.extend(data)
        if len(body) > MAX_BODY:
            raise PowerError(f"sent more than the limit of {MAX_BODY // 2**20} MiB")

    await treq.collect(response, keep)
    return bytes(body)
