"""Other ways to get a file to many hosts. Each returns the seconds until the last has it."""

import filecmp
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from benchmarks.figures import wait_for
from benchmarks.links import HEAD, MBIT, Host, running

_PATIENCE_S = 900
#: By default aria2 would look for peers beyond its tracker, and stop seeding after one copy.
_ARIA2 = (
    *("aria2c", "--no-conf", "--quiet", "--enable-dht=false", "--enable-dht6=false"),
    *("--bt-enable-lpd=false", "--seed-ratio=0", "--file-allocation=none"),
)


def by_http(file: Path, hosts: Sequence[Host]) -> float:
    with _serving(partial(_Files, directory=file.parent)) as url, _copies(file, hosts) as copies:
        curl = ("curl", "--disable", "--silent", "--fail", "--noproxy", "*", f"{url}/{file.name}")
        return _until_all_end([[*host.enter, *curl, "--output", copy] for host, copy in copies])


def by_udpcast(file: Path, hosts: Sequence[Host]) -> float:
    """Without a limit on its rate, it loses packets at the switch and is slower."""
    common = ("--nokbd", "--interface", "eth0", "--file")
    rate, count = f"--max-bitrate={MBIT * 95 // 100}m", f"--min-receivers={len(hosts)}"
    sender = ["udp-sender", "--full-duplex", rate, count, *common, str(file)]
    with running(sender, stderr=subprocess.PIPE) as process, _copies(file, hosts) as copies:
        assert process.stderr
        next(line for line in process.stderr if line.startswith("Broadcasting"))
        threading.Thread(target=process.stderr.read, daemon=True).start()
        return _until_all_end([[*host.enter, "udp-receiver", *common, to] for host, to in copies])


def by_aria2(file: Path, hosts: Sequence[Host]) -> float:
    """BitTorrent. The hosts go on seeding until the last has the file."""
    peers: dict[bytes, None] = {}
    with ExitStack() as exits:
        url = exits.enter_context(_serving(partial(_Tracker, peers)))
        copies = exits.enter_context(_copies(file, hosts))
        torrent, hook = file.with_name("torrent"), file.with_name("hook")
        hook.write_text('#!/bin/sh\n: > "$3.done"\n')
        hook.chmod(0o755)
        make = ["mktorrent", "-a", f"{url}/announce", "-o", str(torrent), str(file)]
        subprocess.run(make, check=True, capture_output=True)
        aria2 = [*_ARIA2, f"--torrent-file={torrent}"]
        exits.enter_context(running([*aria2, "--bt-seed-unverified", f"--dir={file.parent}"]))
        wait_for(lambda: peers, "the seed")
        began = time.monotonic()
        for host, copy in copies:
            own = f"--dir={copy.parent}", f"--on-bt-download-complete={hook}"
            exits.enter_context(running([*host.enter, *aria2, *own]))
        marks = [Path(f"{copy}.done") for _, copy in copies]
        wait_for(lambda: all(map(Path.exists, marks)), "aria2", _PATIENCE_S)
        return time.monotonic() - began


def _until_all_end(commands: Sequence[Sequence[str | Path]]) -> float:
    began = time.monotonic()
    with ExitStack() as exits:
        started = [exits.enter_context(running(one, stderr=subprocess.DEVNULL)) for one in commands]
        for process in started:
            process.wait(_PATIENCE_S)
        return time.monotonic() - began


@contextmanager
def _copies(file: Path, hosts: Sequence[Host]) -> Iterator[list[tuple[Host, Path]]]:
    """Where each host is to put the file. The copies are compared with it in the end."""
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        copies = [(host, Path(folder, host.port, file.name)) for host in hosts]
        for _, copy in copies:
            copy.parent.mkdir()
        yield copies
        if not all(filecmp.cmp(file, copy, shallow=False) for _, copy in copies):
            raise RuntimeError("a copy differs from the file")


@contextmanager
def _serving(handler: Callable[..., BaseHTTPRequestHandler]) -> Iterator[str]:
    with _Server((HEAD, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HEAD}:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self) -> None:
        """The library's would look the address up."""
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *arguments: object) -> None:
        pass


class _Tracker(_Files):
    """Tells each peer of all that have called."""

    def __init__(self, peers: dict[bytes, None], *arguments: object) -> None:
        self._peers = peers
        super().__init__(*arguments)  # type: ignore[arg-type]

    def do_GET(self) -> None:
        (port,) = parse_qs(urlsplit(self.path).query)["port"]
        self._peers[socket.inet_aton(self.client_address[0]) + int(port).to_bytes(2)] = None
        peers = b"".join(list(self._peers))
        body = b"d8:intervali60e5:peers%d:%be" % (len(peers), peers)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
