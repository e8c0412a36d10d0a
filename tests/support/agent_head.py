"""A stand-in for the system daemon and the image store, as an agent meets them."""

import hashlib
import json
import math
import ssl
import threading
from dataclasses import asdict, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cobaltlike.agent.image_file import Frame, encode
from cobaltlike.agent.protocol import METHOD, Source, Task
from support.certificates import with_tls, write_certificate


def packed(contents, step=1 << 16):
    """An image's file, in which blocks of zeros are gaps."""
    blocks = ((at, contents[at : at + step]) for at in range(0, len(contents), step))
    frames = [Frame.of(at, data) for at, data in blocks if data != bytes(len(data))]
    return b"".join(encode([*frames, Frame(len(contents), 0, b"")]))


class StandInHead(ThreadingHTTPServer):
    """Serves both on one port of loopback."""

    def __init__(self, folder, patience_s=60):
        super().__init__(("127.0.0.1", 0), _Handler)
        certificate = write_certificate(folder / "head.pem", None)
        pem = certificate.read_text().partition("-----BEGIN PRIVATE")[0]
        self.pin = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()
        self.socket = with_tls(self.socket, certificate)
        self.address = f"127.0.0.1:{self.server_port}"
        self.patience_s = patience_s
        self.changed = threading.Condition()
        self.task = self.given = None
        self.reports, self.callers, self.downloads = [], set(), []
        self.files = {}
        self.bad_replies = []  # Bodies for the next calls. None closes the connection.
        self.mishaps = []  # For the next downloads: a status, ("cut", bytes) or ("stall", bytes).
        self.connections = 0
        self.available = math.inf  # Downloads wait at this byte, until `let_through`.
        self._ids = iter(range(1, 10**6))
        self.is_closed = False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()
        self.shutdown()
        self.server_close()

    def get_request(self):
        try:
            return super().get_request()
        finally:
            with self.changed:
                self.connections += 1
                self.changed.notify_all()

    def handle_error(self, request, client_address):
        """Agents hang up in the middle of calls."""

    def offer(self, file, kind, digest=None):
        digest = digest or hashlib.sha256(file).hexdigest()
        self.files[digest] = file
        return Source(self.address, self.pin, digest, len(file), kind)

    def let_through(self, available=math.inf):
        with self.changed:
            self.available = available
            self.changed.notify_all()

    def give(self, action, **fields):
        with self.changed:
            self.task = action and Task(next(self._ids), action, **fields)
            self.changed.notify_all()
        return self.task

    def change(self, **fields):
        """The task keeps its id."""
        with self.changed:
            self.task = replace(self.task, **fields)
            self.changed.notify_all()

    def until(self, condition):
        with self.changed:
            result = self.changed.wait_for(condition, self.patience_s)
        assert result, self.reports[-3:]
        return result

    def report(self, task, *progress):
        """The first report on a task that has got this far."""

        def found():
            about = (report for report in self.reports if report["task"] == task.id)
            return next((report for report in about if report["progress"] in progress), None)

        return self.until(found)

    def do(self, action, **fields):
        return self.report(self.give(action, **fields), "done", "failed")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        head = self.server
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert (call["jsonrpc"], call["method"]) == ("2.0", METHOD)
        (report,) = call["params"]
        with head.changed:
            head.reports.append(report)
            head.callers.add(self.client_address[0])
            head.changed.notify_all()
            if head.bad_replies:
                body = head.bad_replies.pop(0)
            else:
                if report["progress"] not in ("working", "waiting"):
                    head.changed.wait_for(lambda: head.is_closed or self._has_news(report))
                head.given = head.task
                result = head.task and asdict(head.task)
                body = json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}).encode()
        if body is None:
            self.close_connection = True
        else:
            self._send(200, body)

    def _has_news(self, report):
        head = self.server
        return head.task != head.given or (head.task and head.task.id) != report["task"]

    def do_GET(self):
        head = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        with head.changed:
            head.downloads.append((start, self.headers["Authorization"], self.client_address[0]))
            mishap = head.mishaps.pop(0) if head.mishaps else ("none", None)
            head.changed.notify_all()
        if isinstance(mishap, int):
            self._send(mishap, b"")
            return
        body = head.files[self.path.removeprefix("/images/")][start:]
        self._send(206 if start else 200, body, 0)
        body, sent = body[: mishap[1]], 0
        while sent < len(body) and not head.is_closed:
            with head.changed:
                head.changed.wait_for(lambda at=start + sent: head.available > at or head.is_closed)
                end = min(len(body), head.available - start)
            self.wfile.write(body[sent:end])
            sent = end
        if mishap[0] == "stall":
            self.rfile.read(1)
        self.close_connection = True

    def _send(self, status, body, most=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:most])
