"""The real process, with stand-ins for the system daemon and the queue-manager."""

import base64
import hashlib
import http.client
import json
import os
import random
import shutil
import socket
import socketserver
import ssl
import subprocess
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from support.lab import PROGRAMS, eventually

from cobaltlike.agent.image_file import Frame, encode
from cobaltlike.client._connection import Connection
from cobaltlike.config.provision import provision
from cobaltlike.config.settings import load_settings
from cobaltlike.faults import Fault

MIB = 1 << 20
BLOB = b"".join(
    encode(
        [
            *(Frame.of(n * MIB, random.Random(n).randbytes(MIB)) for n in range(12)),
            Frame(12 * MIB, 0, b""),
        ]
    )
)
DIGEST = hashlib.sha256(BLOB).hexdigest()


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = {"result": []}
        if call["method"] == "may_download":
            reply = {"result": call["params"] == ["good", DIGEST, "127.0.0.1"]}
            if call["params"][0] == "away":
                reply = {"error": {"code": 20, "message": "away"}}
        body = json.dumps({"jsonrpc": "2.0", "id": call.get("id"), **reply}).encode()
        head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)


class Site:
    def __init__(self, root):
        self.root = root
        with socket.socket() as one, socket.socket() as two:
            one.bind(("127.0.0.1", 0))
            two.bind(("127.0.0.1", 0))
            self.port, users = one.getsockname()[1], two.getsockname()[1]
        self.file = root / "cobaltlike.yaml"
        self.file.write_text(
            "run_dir: run\nstate_dir: state\nnetwork: {folder: network}\n"
            f"image_store: {{port: {users}}}\nsystem: {{agent: {{image_port: {self.port}}}}}\n"
        )
        provision(load_settings(self.file).network)
        self.call = Connection("image-store", str(root / "run"), patience_s=60).call

    def start(self):
        command = [PROGRAMS / "cobaltlike", "serve", "image-store", "--config", self.file]
        with (self.root / "log").open("a") as log:
            self.process = subprocess.Popen(command, stderr=log)
        self.call("ping")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def begin(self, name):
        return self.call("begin_image_upload", name, DIGEST, len(BLOB), "disk", 12 * MIB)

    def send(self, upload, offset):
        data = base64.b64encode(BLOB[offset : offset + 4 * MIB]).decode()
        return self.call("add_image_chunk", upload, offset, data)

    def add(self, name):
        upload, received = self.begin(name).values()
        while received < len(BLOB):
            received = self.send(upload, received)
        return self.call("finish_image_upload", upload)

    def request(self, token="good", digest=DIGEST, **headers):
        context = ssl.create_default_context(cafile=self.root / "network/ca.pem")
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.port, context=context, timeout=60
        )
        headers["Authorization"] = f"Bearer {token}"
        connection.request("GET", f"/images/{digest}", headers=headers)
        return connection

    def get(self, *arguments, **headers):
        with closing(self.request(*arguments, **headers)) as connection:
            reply = connection.getresponse()
            return reply.status, reply.read()

    def bytes_read(self):
        return int(Path(f"/proc/{self.process.pid}/io").read_text().split()[1])

    def memory(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def open_images(self):
        links = Path(f"/proc/{self.process.pid}/fd").iterdir()
        return [link for link in links if os.path.realpath(link).endswith(".image")]


@pytest.fixture(scope="module")
def running():
    root = Path(tempfile.mkdtemp(prefix="store-", dir="/tmp"))
    (root / "run").mkdir()
    servers = [
        socketserver.ThreadingUnixStreamServer(str(root / f"run/{name}.sock"), StandIn)
        for name in ("system", "queue-manager")
    ]
    for server in servers:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    site = Site(root)
    site.start()
    yield site
    site.kill()
    for server in servers:
        server.shutdown()
        server.server_close()
    log = (root / "log").read_text()
    shutil.rmtree(root)
    assert "Traceback" not in log, log
    assert "add_image_chunk" not in log


@pytest.fixture
def site(running):
    yield running
    for name in {image["name"] for image in running.call("get_managed_images")}:
        running.call("delete_image", name)


def test_upload_resumes_after_sigkill(site):
    upload = site.begin("resumed")["upload"]
    received = site.send(upload, 0)
    site.kill()
    site.start()
    assert site.begin("resumed") == {"upload": upload, "received": received}
    image = site.add("resumed")
    site.kill()
    site.start()
    assert site.call("finish_image_upload", upload) == image
    assert site.get() == (200, BLOB)


def test_ranges(site):
    site.add("ranges")
    assert site.get(Range="bytes=1000-") == (206, BLOB[1000:])
    assert site.get(Range="bytes=5-9") == (206, BLOB[5:10])
    assert site.get(Range="bytes=-7") == (206, BLOB[-7:])
    assert site.get(Range=f"bytes={len(BLOB)}-")[0] == 416


def test_refusals(site):
    site.add("refused")
    assert site.get("bad")[0] == site.get("")[0] == site.get("good", "0" * 64)[0] == 403
    assert site.get("away")[0] == 503
    assert site.get("good", "../image-store.db")[0] == 404
    (file,) = site.root.glob("state/images/*.image")
    away = file.parent.rename(site.root / "away")
    assert site.get()[0] == 503
    away.rename(file.parent)
    os.truncate(file, 10)
    assert site.get()[0] == 410


def test_file_is_closed_when_a_node_goes_away(site):
    site.add("left")
    with closing(site.request()) as connection, connection.getresponse() as reply:
        assert reply.read(100) == BLOB[:100]
    eventually(lambda: not site.open_images())


@pytest.mark.parametrize(
    ("ranges", "taken"),
    [(["0-"], 0), (["0-"], MIB), (["0-262143"] * 48, 0), (["0-262143"] * 24 + ["0-"], 0)],
    ids=["stalled", "slow", "many requests", "a large request after many"],
)
def test_the_store_buffers_little_for_a_node_that_does_not_read(site, ranges, taken):
    kernels_buffer = int(Path("/proc/sys/net/ipv4/tcp_wmem").read_text().split()[2])
    most = taken + kernels_buffer + 2 * MIB
    if most >= len(BLOB):
        pytest.skip("the kernel's own buffer would hold the image")
    site.add("stalled")
    assert site.get() == (200, BLOB)  # This loads all that a download needs.
    before = site.bytes_read()
    context = ssl.create_default_context(cafile=site.root / "network/ca.pem")
    head = f"GET /images/{DIGEST} HTTP/1.1\r\nHost: head\r\nAuthorization: Bearer good\r\n"
    with context.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as node:
        node.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        node.settimeout(60)
        node.connect(("127.0.0.1", site.port))
        node.sendall("".join(f"{head}Range: bytes={one}\r\n\r\n" for one in ranges).encode())
        with node.makefile("rb") as replies:
            assert b" 206 " in replies.readline()
            replies.read(taken)
            for _ in range(4):  # A store that did not wait would read it all in this time.
                assert site.get() == (200, BLOB)
            assert 0 < site.bytes_read() - before - 4 * len(BLOB) < most
            if len(ranges) == 1:  # The reply is still under way, and the node talks on.
                memory = site.memory()
                for _ in range(64):
                    node.sendall(bytes(MIB))
                assert site.memory() - memory < 24 * MIB
    eventually(lambda: not site.open_images())


def test_sharing_with_an_unknown_key_is_refused(site):
    site.add("typo")
    with pytest.raises(Fault, match="unknown field user"):
        site.call("share_image", "typo", {"user": ["ann"]})


def test_lab_runs_it_and_users_reach_it_over_tls(make_lab):
    lab = make_lab(tls=True, nodes=1)
    env = lab.env | {"XDG_CONFIG_HOME": str(lab.root / "home")}
    token = json.loads(lab.run("cobaltlike", "token", "new", "--save", "--json", env=env).stdout)
    env["COBALTLIKE_SERVER"] = token["server"]
    done = lab.run("cobaltlike", "call", "image-store", "get_managed_images", env=env)
    assert json.loads(done.stdout) == []
    rows = json.loads(lab.run("cobaltlike", "status", "--json", env=env).stdout)
    assert {row["daemon"]: row["health"] for row in rows}["image-store"] == "ok"
