"""A server on loopback that another scheduler takes for Cobalt's daemons.

Cobalt's scheduler insists on registering as `scheduler`, and admits only callers who have its own
password. So it talks to this server alone, and users' commands still find our scheduler.
"""

import asyncio
import hmac
import ssl
import threading
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socket import socket
from socketserver import ThreadingTCPServer
from typing import Any

from cobaltlike.cli.admin._delegated_calls import DelegatedCalls
from cobaltlike.component.rpc import xmlrpc
from cobaltlike.config import certificates
from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file
from cobaltlike.host.tokens import new_token
from cobaltlike.parsing.urls import LOCATOR, url_of

_ADDRESS = "127.0.0.1"
_TIMEOUT_S = 90
_SMALL_BODY = 65536
# The state is not kept, since a reservation or a --stop in it could not be seen or undone.
_CONFIG = """\
[components]
{addresses}
[communication]
password={password}
key={folder}/key.pem
cert={folder}/key.pem
ca={folder}/ca.pem
[statefiles]
location={folder}
[bgsched]
log_dir={folder}
utility_file=/dev/null
"""

Answer = Callable[[str, Any], Any]


class Gateway:
    """Listens on a port for each daemon. `config` is a cobalt.conf that leads to them."""

    def __init__(self, calls: DelegatedCalls, folder: Path) -> None:
        authority = certificates.new_authority()
        pair = certificates.issue(authority, "scheduler", _ADDRESS)
        replace_file(folder / "ca.pem", authority.public_pem)
        replace_file(folder / "key.pem", pair.private_pem + pair.public_pem, 0o600)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "key.pem")
        password = new_token()
        answers: dict[str, Answer] = {name: partial(calls.answer, name) for name in calls.daemons}
        answers[LOCATOR] = self._locate
        self._servers = {name: _Server(tls, password, answers[name]) for name in answers}
        addresses = "\n".join(f"{name}={server.url}" for name, server in self._servers.items())
        escaped = str(folder).replace("%", "%%")
        text = _CONFIG.format(addresses=addresses, password=password, folder=escaped)
        self.config = folder / "cobalt.conf"
        replace_file(self.config, text.encode(), 0o600)
        for server in self._servers.values():
            threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        for server in self._servers.values():
            server.shutdown()
            server.server_close()

    def _locate(self, method: str, arguments: Any) -> str | None:
        """As service-location, with no scheduler on its list."""
        match method, arguments:
            case "locate", [str(name)]:
                return self._servers[name].url if name in self._servers else ""
            case "register" | "unregister", _:
                return None
        raise Fault(f"a delegated scheduler may not call {LOCATOR}'s {method}")


class _Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, tls: ssl.SSLContext, password: str, answer: Answer) -> None:
        super().__init__((_ADDRESS, 0), _Handler)
        self.url = url_of(_ADDRESS, self.server_address[1])
        self.authorization = b"Basic " + b64encode(f"root:{password}".encode())
        self.answer = answer
        self._tls = tls

    def finish_request(self, request: Any, client_address: Any) -> None:
        """The handshake is in the request's own thread, so a silent caller holds up nobody."""
        assert isinstance(request, socket)
        request.settimeout(_TIMEOUT_S)
        with suppress(OSError), self._tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        shown = self.headers.get("Authorization", "").encode(errors="replace")
        length = self.headers.get("Content-Length", "")
        if not hmac.compare_digest(shown, self.server.authorization):
            self.send_error(401)
            self.connection.settimeout(1)
            self.rfile.read(_SMALL_BODY)  # Or the close could reset the connection first.
        elif not length.isdecimal():
            self.send_error(411)
        else:
            reply = asyncio.run(self._reply(self.rfile.read(int(length))))
            self.send_response(200)
            self.send_header("Content-Type", xmlrpc.CONTENT_TYPE.decode())
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, format: str, *args: Any) -> None:
        """The scheduler has a log of its own."""

    async def _reply(self, body: bytes) -> bytes:
        async def call(method: str, arguments: Any) -> Any:
            return self.server.answer(method, arguments)

        try:
            return b"".join(await xmlrpc.answer(xmlrpc.decode(body), call))
        except Fault as fault:
            return xmlrpc.refusal(fault)
