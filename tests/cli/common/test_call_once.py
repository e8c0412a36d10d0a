"""A call whose reply is lost may have taken effect."""

import json
import socketserver
import threading

import pytest

from cobaltlike.cli.main import run


@pytest.fixture
def received(tmp_path, monkeypatch):
    """The methods that reach a queue-manager which answers ping, and hangs up on all else."""
    methods = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n")).lower()
            length = int(head.partition(b"content-length:")[2].split()[0])
            methods.append(json.loads(self.rfile.read(length))["method"])
            if methods[-1] == "ping":
                self.wfile.write(b'HTTP/1.0 200 OK\r\nContent-Length: 13\r\n\r\n{"result":[]}')

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COBALTLIKE_SERVER", str(tmp_path))
    with socketserver.UnixStreamServer("queue-manager.sock", Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield methods
        server.shutdown()


@pytest.mark.parametrize(
    ("line", "method"),
    [
        ("call queue-manager add_jobs []", "add_jobs"),
        ("schedctl --score +1 7", "adjust_job_scores"),
    ],
)
def test_it_is_not_repeated(received, capsys, line, method):
    name, *arguments = line.split()
    assert run(name, name, arguments) == 1
    assert received == ["ping", method]
    assert f"{method} may have taken effect, and was not repeated" in capsys.readouterr().err
