"""scripts/node-done-building, with nothing but busybox."""

import os
import subprocess
import threading
import xmlrpc.client
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.lab import eventually
from support.reactor import free_port

from cobaltlike.lab.layout import Folder

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "scripts/node-done-building"
TAKEN = 200, xmlrpc.client.dumps((None,), methodresponse=True, allow_none=True)
FAULT = 200, xmlrpc.client.dumps(xmlrpc.client.Fault(20, "the disk is full"))


class Head(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append((self.path, *xmlrpc.client.loads(body)))
        status, reply = self.server.replies.pop(0)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(reply.encode())


@pytest.fixture
def head():
    with HTTPServer(("127.0.0.1", 0), Head) as server:
        server.calls, server.replies = [], [TAKEN]
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def call(program, tmp_path):
    (path := tmp_path / "bin").mkdir()
    subprocess.run([program("busybox"), "--install", "-s", path], check=True)

    def call(*arguments, prefix=()):
        command = [*prefix, path / "sh", SCRIPT, *arguments]
        env = {"PATH": str(path), "http_proxy": f"http://127.0.0.1:{free_port()}"}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

    return call


def test_it_calls_until_the_head_takes_the_call(call, head):
    head.replies = [(503, ""), FAULT, TAKEN]
    done = call(head.address, "n1")
    assert (done.returncode, head.calls) == (0, [("/RPC2", ("n1",), "node_done_building")] * 3)
    assert "refuses: the disk is full\n" in done.stderr


@pytest.mark.parametrize("reply", [FAULT, (200, "<html>It works</html>"), (200, TAKEN[1][:-20])])
def test_only_a_whole_answer_is_success(call, head, reply):
    head.replies = [reply]
    assert call("-n", "1", head.address, "n1").returncode == 1


def test_a_head_that_is_down_is_named(call):
    done = call("-n", "1", address := f"127.0.0.1:{free_port()}", "n1")
    assert done.returncode == 1
    assert f"no answer from {address}" in done.stderr and "refused" in done.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make the namespaces")
@pytest.mark.parametrize(("more", "name"), [("cobaltlike.node=n7", "n7"), ("", "n9")])
def test_the_kernel_line_and_the_host_name_do_for_arguments(
    call, head, program, tmp_path, more, name
):
    (line := tmp_path / "cmdline").write_text(f"ro * cobaltlike.head={head.address} {more}\n")
    setup = 'hostname n9 && mount --bind "$0" /proc/cmdline && exec "$@"'
    done = call(prefix=[program("unshare"), "--mount", "--uts", "sh", "-c", setup, line])
    assert (done.returncode, head.calls[0][1]) == (0, (name,))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name the head node"),
        (["127.0.0.1:1", "<a>"], "is not a node's name"),
        (["::1", "n1"], "in brackets"),
        (["127.0.0.1:1/x", "n1"], "is not HEAD"),
        (["-n", "0"], "-n needs a number"),
    ],
)
def test_bad_usage_is_not_retried(call, arguments, words):
    done = call(*arguments)
    assert (done.returncode, words in done.stderr) == (2, True)


def test_the_real_system_daemon_is_understood(call, make_lab):
    lab = make_lab(nodes=1)
    wiring = Folder(lab.folder).read_wiring()
    address = f"{wiring.head}:{wiring.port}"
    assert "refuses: permission denied" in call("-n", "1", address, "node01").stderr
    lab.run("cobaltlike", "lab", "fault", lab.folder, "node01", "no-callback")
    lab.system.set_attributes([{"name": "node01"}], {"attributes": {"address": "127.0.0.1"}})
    lab.submit()
    eventually(lambda: lab.phases()["node01"] == "building")
    assert call("-n", "1", address, "node01").returncode == 0
    assert lab.phases()["node01"] == "booting"
