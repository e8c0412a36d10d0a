"""Whatever comes down a connection gets a well-formed reply, or the connection is closed."""

import json
import re
import xmlrpc.client
from types import SimpleNamespace

import pytest
from support.fakes import InlineWorker
from support.fuzzing import capped, files
from support.lines import Line
from support.world import ADMIN
from twisted.internet.error import ConnectionDone
from twisted.internet.testing import StringTransport
from twisted.python.failure import Failure

from cobaltlike.component.rpc import http_server
from cobaltlike.image_store.disk import DiskThreads
from cobaltlike.image_store.downloads import DownloadServer

_ARGUMENTS = ([{"name": "*", "a": [1, -2.5, True, None, "é"], "b": {"c": []}}],)
_CALL = {"jsonrpc": "2.0", "id": 1, "method": "get_resources", "params": _ARGUMENTS}
BODIES = {
    "application/json": [json.dumps(_CALL), json.dumps([_CALL | {"method": "ping"}, _CALL])],
    "text/xml": [
        xmlrpc.client.dumps(_ARGUMENTS, name, allow_none=True) for name in ("ping", "get_resources")
    ],
}
_TAGS = (
    "value array data struct member name int i8 double boolean nil base64 dateTime.iso8601 fault"
)
WORDS = [
    *(f"<{tag}{end}>" for tag in [*_TAGS.split(), "bigdecimal", "params"] for end in ("", "/")),
    *("<bigdecimal>1</bigdecimal>", "<int>1</int>", '{"a":', '"id":', "\\ud800", "\\u0000", "NaN"),
]


@pytest.fixture
def connect(make_world, monkeypatch):
    async def at_once(work, *arguments):
        return work(*arguments)

    monkeypatch.setattr(http_server, "deferToThread", at_once)
    world = make_world(nodes=1, daemons=["system"])
    listener = http_server.RpcServer(
        world.clock, world.lives["system"].dispatcher, lambda line: ADMIN
    )
    return lambda: Line(world, listener, ADMIN)


@pytest.mark.parametrize("kind", BODIES)
def test_bodies(fuzz, connect, errors, kind):
    def check(body):
        head = f"POST /RPC2 HTTP/1.1\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
        with capped():
            status, _, reply = (line := connect()).send(head.encode() + body).partition("\r\n\r\n")
        line.close()
        assert status.startswith("HTTP/1.1 200") and not errors
        try:
            json.loads(reply or "null") if "json" in kind else xmlrpc.client.loads(reply)
        except xmlrpc.client.Fault as fault:
            assert fault.faultString

    fuzz(files(BODIES[kind], WORDS), check, examples=200)


def test_heads(fuzz, connect, errors):
    start, body = "POST /RPC2?a HTTP/1.1\r\nContent-Type: application/json\r\n", json.dumps(_CALL)
    requests = [
        f"{start}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n{body}",
        f"{start}Transfer-Encoding: chunked\r\n\r\n{len(body):x}\r\n{body}\r\n0\r\nA: b\r\n\r\n",
    ]

    def check(data):
        with capped():
            line = connect()
            reply = line.send(data[:70]) + line.send(data[70:])
        assert reply[:9] in ("HTTP/1.1 ", "") and not errors
        if not (line.disconnecting or reply):
            line.world.clock.advance(http_server.BODY_TIMEOUT_S)
            assert line.disconnected
        line.close()

    words = ["\r\n", "\r\nContent-Length: 1", "\r\nConnection: close", "Upgrade: a\r\n", *requests]
    fuzz(files(requests, words), check, examples=200)


def test_requests_to_the_image_store(fuzz, clock, errors, tmp_path):
    (image := tmp_path / "image").write_bytes(b"0123456789")
    request = (
        f"GET /images/{'a' * 64} HTTP/1.1\r\nAuthorization: Bearer token\r\n"
        "Range: bytes=2-5\r\nContent-Length: 0\r\n\r\n"
    )

    async def open_image(*request):
        return image.open("rb"), 10

    server = DownloadServer(clock, None, None, DiskThreads(InlineWorker), None)
    server.open = open_image

    def check(data):
        channel, wire = server.buildProtocol(SimpleNamespace(host="127.0.0.1")), StringTransport()
        channel.makeConnection(wire)
        with capped():
            channel.dataReceived(data)
            clock.advance(http_server.HEAD_TIMEOUT_S)
        head, _, body = wire.value().partition(b"\r\n\r\n")
        assert wire.disconnecting and not errors
        if part := re.search(rb"(?i)content-range: bytes (\d+)-(\d+)/10", head):
            assert body == image.read_bytes()[int(part[1]) : int(part[2]) + 1]
        channel.connectionLost(Failure(ConnectionDone()))
        return body

    assert check(request.encode()) == b"2345"
    words = ["\r\n", "\r\nTransfer-Encoding: chunked", "\r\nExpect: 100-continue", request]
    fuzz(files([request], words), check, examples=100)
