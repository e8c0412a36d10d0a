"""A token goes only to a server whose certificate names its host, whoever signed it."""

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.certificates import with_tls, write_certificate
from support.reactor import Runner

from cobaltlike.client._https import Https
from cobaltlike.component.auth.tls import Credentials
from cobaltlike.component.rpc.client import TlsPeer
from cobaltlike.config.provision import provision
from cobaltlike.config.settings import parse_settings
from cobaltlike.faults import Fault


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.tokens.append(self.headers["Authorization"])


@pytest.fixture
def server(tmp_path):
    """Its certificate has no subjectAltName."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.tokens, server.certificate = [], write_certificate(tmp_path / "server.pem", None)
        server.socket = with_tls(server.socket, server.certificate)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_daemon_refuses_a_certificate_that_names_no_host(server, tmp_path):
    text = f"network: {{folder: {tmp_path}/network, system: {{port: {server.server_port}}}}}"
    provision(network := parse_settings(text, tmp_path / "test.yaml").network)
    network.files.authority.write_bytes(server.certificate.read_bytes())
    with closing(Runner()) as runner, pytest.raises(Fault) as refusal:
        runner.run(TlsPeer(runner.reactor, Credentials(network, "scheduler"), "system").call("x"))
    assert server.tokens == []
    assert "has no certificate for that host" in str(refusal.value)


def test_a_client_refuses_a_certificate_that_names_no_host(server):
    route = Https(f"https://127.0.0.1:{server.server_port}", server.certificate, "token")
    with pytest.raises(Fault, match=r"cannot trust service-location .* mismatch"):
        route.connect("service-location", 30)


def test_a_client_does_not_take_the_common_name_for_the_host(server):
    route = Https(f"https://localhost:{server.server_port}", server.certificate, "token")
    with pytest.raises(Fault, match=r"cannot trust service-location .* mismatch"):
        route.connect("service-location", 30).close()
