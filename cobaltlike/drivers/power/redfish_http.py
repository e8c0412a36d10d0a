"""Requests to one Redfish service. The login goes to that address and to no other."""

from base64 import b64encode
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urljoin, urlsplit

import msgspec
import treq
from msgspec import Struct, field
from OpenSSL import SSL
from treq.client import HTTPClient
from twisted.internet.defer import CancelledError
from twisted.internet.endpoints import HostnameEndpoint
from twisted.internet.error import ConnectError, ConnectingCancelledError
from twisted.internet.task import Cooperator
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.web.client import Agent, FileBodyProducer, RequestTransmissionFailed, ResponseFailed

from cobaltlike.config.secrets import Secret
from cobaltlike.drivers.power import PowerError, Unreachable
from cobaltlike.drivers.power.bmc import Address
from cobaltlike.drivers.power.tls import Trust
from cobaltlike.host.tls import WrongCertificate
from cobaltlike.parsing.text import printable

T = TypeVar("T")

PORTS = {"https": 443, "http": 80}
MAX_BODY = 2**20

_REDIRECTS = (301, 302, 307, 308)
_MOST_HOPS = 4
_ADVICE = {
    401: "check 'user' and 'password_file'",
    403: "give the user the right to switch power and to set the boot device",
}


class NotFound(PowerError):
    """The service has nothing at this path."""


class _WrongETag(PowerError):
    """The service did not accept the If-Match header, or wants one."""


class Link(Struct):
    """A reference to another resource."""

    path: str = field(name="@odata.id")

    @property
    def id(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]


_ERRORS = {404: NotFound, 412: _WrongETag, 428: _WrongETag, 503: Unreachable}


class _Tagged(Struct):
    etag: str | None = field(name="@odata.etag", default=None)


class _Reply(NamedTuple):
    code: int
    location: str
    etag: str
    body: bytes


class RedfishService:
    """The HTTP client for one BMC's Redfish service."""

    def __init__(
        self, address: Address, trust: Trust | None, user: str, password: Secret, reactor: Any
    ) -> None:
        """Without `trust`, it speaks plain HTTP."""
        self._scheme = "https" if trust else "http"
        self._address = address
        self._origin = f"{self._scheme}://{address.spelled(PORTS[self._scheme])}"
        self._reactor = reactor
        self._tls = trust and trust.options(address.host)
        self._password = password
        self._login = b64encode(f"{user}:{password.reveal()}".encode()).decode()

    async def get(self, path: str, kind: type[T]) -> T:
        return self._decode(path, await self._request("GET", path, None), kind)

    def _decode(self, path: str, reply: _Reply, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(reply.body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            problem = self.shown(f"{path} ({error})")
            raise PowerError(f"does not speak Redfish as expected at {problem}") from None

    async def post(self, path: str, content: object) -> None:
        await self._request("POST", path, msgspec.json.encode(content))

    async def patch(self, path: str, content: object) -> None:
        """Change a resource. Some BMCs need its ETag, and some refuse the very one they gave."""
        reply = await self._request("GET", path, None)
        etag = reply.etag or self._decode(path, reply, _Tagged).etag or ""
        body = msgspec.json.encode(content)
        for spelling in dict.fromkeys([etag, etag.removeprefix("W/")]):
            with suppress(_WrongETag):
                await self._request("PATCH", path, body, spelling)
                return
        await self._request("PATCH", path, body, "*")

    def shown(self, text: str) -> str:
        """The service's error message, short enough to show as a reason."""
        for secret in (self._login, self._password.reveal()):
            text = text.replace(secret, "***")
        return printable(text[:200])

    async def _request(self, method: str, path: str, body: bytes | None, etag: str = "") -> _Reply:
        url = self._follow(self._origin, path)
        for _ in range(_MOST_HOPS):
            reply = await self._exchange(method, url, body, etag)
            if reply.code not in _REDIRECTS:
                break
            url = self._follow(url, reply.location)
        if 200 <= reply.code < 300:
            return reply
        kind = _ERRORS.get(reply.code, PowerError)
        detail = _ADVICE.get(reply.code) or self.shown(_message(reply.body)) or "no reason given"
        raise kind(f"refused {method} {self.shown(path)} with HTTP {reply.code}: {detail}")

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

    async def _exchange(self, method: str, url: str, body: bytes | None, etag: str) -> _Reply:
        headers = {"Authorization": f"Basic {self._login}", "Accept": "application/json"}
        if body is not None:
            headers["Content-Type"] = "application/json"
        if etag:
            headers["If-Match"] = etag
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
            location = response.headers.getRawHeaders("location", [""])[0]
            tag = response.headers.getRawHeaders("etag", [""])[0]
            return _Reply(response.code, location, tag, await _body(response))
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
        if self._tls:
            factory = TLSMemoryBIOFactory(self._tls, True, factory, clock=self._reactor)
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


def _message(body: bytes) -> str:
    """The most specific sentence in a Redfish error."""
    try:
        error = msgspec.json.decode(body)["error"]
        details = error.get("@Message.ExtendedInfo") or [{}]
        return str(details[0].get("Message") or error["message"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return ""
