"""The dashboard's HTTP server. It takes GET and HEAD alone, and changes nothing."""

# Twisted's HTTP classes have no annotations yet.
# mypy: disable-error-code="no-untyped-call"

from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from msgspec.json import encode
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.protocol import ServerFactory
from twisted.web.http import Request

from cobaltlike.component.auth.tokens import LoginRefused
from cobaltlike.component.rpc.connection_limits import ConnectionLimits
from cobaltlike.component.rpc.http_server import HEAD_TIMEOUT_S
from cobaltlike.component.web_channel import LimitedChannel
from cobaltlike.dashboard import metrics
from cobaltlike.dashboard.api import Dashboard
from cobaltlike.dashboard.auth import Authenticator
from cobaltlike.dashboard.stream import EventStream
from cobaltlike.faults import Fault, Unavailable

_PAGE = Path(__file__).with_name("page")
_TEXT = "text/plain; charset=utf-8"
_JSON = "application/json"
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class WebServer(ServerFactory):
    """Serves the page, its event stream, the answers to its questions, and the metrics."""

    noisy = False

    def __init__(self, dashboard: Dashboard, authenticator: Authenticator) -> None:
        self.dashboard = dashboard
        self.authenticator = authenticator
        self.connection_limits = ConnectionLimits()
        self._metrics = metrics.Metrics(dashboard)
        files = (file for file in _PAGE.iterdir() if file.suffix in _TYPES)
        self._files = {f"/{file.name}": (_TYPES[file.suffix], file.read_bytes()) for file in files}
        self._files["/"] = self._files["/index.html"]

    def buildProtocol(self, address: Any) -> "_Channel":
        return _Channel(self, address.host)

    async def find(self, target: str) -> tuple[str, bytes] | None:
        """The content type and the body for a path with its query, or None. It may raise Fault."""
        path, _, query = target.partition("?")
        folder, _, name = path.rpartition("/")
        questions = self.dashboard.questions
        if path == "/metrics":
            return metrics.CONTENT_TYPE, self._metrics.text()
        if folder == "/history":
            return _JSON, encode(await questions.ask("history", {"name": unquote(name)}))
        if folder == "/ask" and name in questions.kinds:
            arguments = dict(parse_qsl(query, keep_blank_values=True))
            return _JSON, encode(await questions.ask(name, arguments))
        return self._files.get(path)


class _Request(Request):
    channel: Any

    def gotLength(self, length: int | None) -> None:
        self.content = BytesIO()

    def handleContentChunk(self, data: bytes) -> None:
        """No request needs a body, so none is kept."""

    def process(self) -> None:
        for name, value in _HEADERS.items():
            self.setHeader(name, value)
        ended = self.notifyFinish()
        answer = Deferred.fromCoroutine(self._process())
        ended.addErrback(lambda _: answer.cancel())

    async def _process(self) -> None:
        with suppress(CancelledError):
            try:
                await self._authenticate()
            except Fault as fault:
                status = fault.status if isinstance(fault, LoginRefused) else 503
                self._reply(status, _TEXT, f"{fault}\n".encode())
            else:
                await self._answer()

    async def _authenticate(self) -> None:
        host = self.getHeader(b"host")
        authorization = self.getHeader(b"authorization")
        await self.channel.server.authenticator.authenticate(
            self.channel.address, host, authorization
        )

    async def _answer(self) -> None:
        path = self.path.decode("latin-1")
        if self.method not in (b"GET", b"HEAD"):
            self.setHeader("allow", "GET, HEAD")
            self._reply(405, _TEXT, b"the dashboard is read-only\n")
        elif path == "/events" and self.method == b"GET":
            await self._stream()
        else:
            await self._send_found()

    async def _send_found(self) -> None:
        self.channel.allow(None)  # A question may wait for its turn.
        try:
            found = await self.channel.server.find(self.uri.decode("latin-1"))
        except Fault as fault:
            status = 503 if isinstance(fault, Unavailable) else 400
            self._reply(status, _TEXT, f"{fault}\n".encode())
        else:
            self._reply(200 if found else 404, *found or (_TEXT, b"there is no such page\n"))

    async def _stream(self) -> None:
        dashboard = self.channel.server.dashboard
        stream = EventStream(dashboard.clock, dashboard.view_model, self.write)
        self.channel.allow(None)
        self.setHeader("content-type", "text/event-stream")
        self.setHeader("x-accel-buffering", "no")  # Or nginx would hold the events back.
        self.registerProducer(stream, True)
        with suppress(LoginRefused):
            await stream.run(self._authenticate)
        self.channel.transport.abortConnection()

    def _reply(self, status: int, content_type: str, body: bytes) -> None:
        if self.channel is None:
            return
        self.channel.allow(HEAD_TIMEOUT_S)
        self.setResponseCode(status)
        if status == 401:
            self.setHeader("www-authenticate", 'Basic realm="cobaltlike"')
        self.setHeader("content-type", content_type)
        self.setHeader("content-length", str(len(body)))
        self.write(body)
        self.finish()


class _Channel(LimitedChannel):
    requestFactory: Any = _Request

    def __init__(self, server: WebServer, address: str) -> None:
        super().__init__(address, server.connection_limits, server.dashboard.clock)
        self.server = server
