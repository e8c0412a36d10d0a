"""A daemon's calls to one on another host."""

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.certificates import with_tls
from support.lab import eventually
from support.reactor import Runner

from cobaltlike.component.auth.tls import Credentials
from cobaltlike.component.rpc.client import TlsPeer
from cobaltlike.config.provision import provision
from cobaltlike.config.settings import parse_settings
from cobaltlike.timing.waiting import sleep


class HangingUp(BaseHTTPRequestHandler):
    """It says that it keeps the connection, and then ends as a daemon that is killed."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = b'{"jsonrpc": "2.0", "id": 1, "result": "pong"}'
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


def test_a_call_works_after_the_kept_connection_was_lost(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HangingUp) as server, closing(Runner()) as runner:
        text = f"network: {{folder: {tmp_path}/network, system: {{port: {server.server_port}}}}}"
        provision(network := parse_settings(text, tmp_path / "test.yaml").network)
        server.socket = with_tls(server.socket, network.files.key("system"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr("twisted.protocols.tls._get_default_clock", lambda: runner.reactor)
        peer = TlsPeer(runner.reactor, Credentials(network, "scheduler"), "system")

        async def is_lost():
            await sleep(runner.reactor, 0.01)
            return not any(connection.is_usable for connection in peer._idle)

        try:
            assert runner.run(peer.call("ping")) == "pong"
            eventually(lambda: runner.run(is_lost()))
            assert runner.run(peer.call("ping")) == "pong"
            eventually(lambda: runner.run(is_lost()))
        finally:
            server.shutdown()
