"""The real system daemon's listener for agents."""

import hashlib
import json
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest
from support.lab import Lab, eventually

from cobaltlike.config.settings import load_settings


@pytest.fixture(scope="module")
def lab():
    lab = Lab("--set=system.agent.discover=false", nodes=1, tls=True)
    try:
        lab.start()
        yield lab
    finally:
        lab.close()


def connect(lab, ciphers=None):
    own = load_settings(lab.folder / "cobaltlike.yaml").system
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if ciphers:  # Python cannot order those of TLS 1.3.
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(ciphers)
    connection = HTTPSConnection(own.callback.address, own.agent.port, timeout=60, context=context)
    connection.connect()
    return closing(connection)


def post(lab, body):
    """The reply, and the certificate that the head showed."""
    with connect(lab) as connection:
        certificate = connection.sock.getpeercert(binary_form=True)
        connection.request("POST", "/", body, {"Content-Type": "application/json"})
        return connection.getresponse().read().decode(), certificate


def call(method, *arguments):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": arguments})


def test_it_shows_the_certificate_of_the_boot_entry_and_offers_no_other_method(lab):
    reply, certificate = post(lab, call("get_resources", [{"name": "*"}]))
    assert "has no method 'get_resources'" in reply
    entry = lab.folder / "tftpboot/pxelinux.cfg/agent"
    eventually(entry.exists)
    assert f"cobaltlike.pin={hashlib.sha256(certificate).hexdigest()}" in entry.read_text()


@pytest.mark.limit("A body sent to the agents' listener", "system.agents.reports.MAX_REPORT")
def test_an_agent_may_send_64_kib(lab):
    assert "has no method 'ping'" in post(lab, call("ping").ljust(65536))[0]
    assert "the limit is" in post(lab, call("ping").ljust(65537))[0]


@pytest.mark.parametrize(
    ("offered", "chosen"), [("CHACHA20:AESGCM", "CHACHA20"), ("AESGCM:CHACHA20", "AES")]
)
def test_a_node_gets_chacha20_only_if_it_prefers_that(lab, offered, chosen):
    with connect(lab, offered) as connection:
        assert chosen in connection.sock.cipher()[0]
