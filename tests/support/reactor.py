"""The real reactor, for tests of drivers. It runs only while a test waits for something."""

import asyncio
import signal
import socket
import time
from pathlib import Path

from twisted.internet.asyncioreactor import AsyncioSelectorReactor
from twisted.internet.defer import Deferred


class Runner:
    def __init__(self):
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self.reactor = AsyncioSelectorReactor(self.loop)
        self.reactor.monotonic = time.monotonic
        # The reactor needs SIGCHLD to see a command end. Ctrl-C and SIGTERM stay pytest's.
        ours = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        self.reactor.startRunning()
        for number, handler in ours.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(wakeups := signal.set_wakeup_fd(-1))
        self._wakeups = wakeups

    def run(self, work):
        signal.set_wakeup_fd(self._wakeups)  # Another runner may have taken SIGCHLD since.

        async def on_the_loop():
            return await Deferred.fromCoroutine(work).asFuture(self.loop)

        return self.loop.run_until_complete(on_the_loop())

    def close(self):
        if self.reactor.threadpool:
            self.reactor.threadpool.stop()


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_bound(port, protocol="tcp"):
    """Whether a server has the port yet. Unlike connecting, this works for UDP as well."""
    waiting = "0A" if protocol.startswith("tcp") else "07"
    rows = map(str.split, Path("/proc/net", protocol).read_text().splitlines()[1:])
    return any(row[1].endswith(f":{port:04X}") and row[3] == waiting for row in rows)
