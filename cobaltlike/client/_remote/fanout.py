"""Scripts on many hosts at once, through ClusterShell."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self, task_terminate
from ClusterShell.Worker.Exec import ExecClient, ExecWorker

from cobaltlike.client._remote.hosts import Host
from cobaltlike.client._remote.scripts import BEGIN
from cobaltlike.parsing.text import printable

FANOUT = 64
UNREACHED = 255
MAX_KEPT_BYTES = 16 * 2**20
TICK_S = 0.1

Sink = Callable[[bytes], object]


class OutputTail(bytearray):
    """The last MAX_KEPT_BYTES of an output stream."""

    is_truncated = False

    def add(self, chunk: bytes) -> None:
        self.extend(chunk)
        self.is_truncated |= len(self) > MAX_KEPT_BYTES
        del self[:-MAX_KEPT_BYTES]

    @property
    def text(self) -> str:
        return self.decode(errors="replace")


@dataclass(eq=False)
class HostCall:
    """One script to run on one host, with its output and exit status.

    `request` is what the host's shell reads: bytes, which leave its input open, or a file.
    """

    host: Host
    request: bytes | str
    timeout_s: float | None = None
    on_stdout: Sink | None = None
    on_stderr: Sink | None = None
    on_end: Callable[["HostCall"], object] | None = None
    keeps_stdout: bool = True
    stdout: OutputTail = field(default_factory=OutputTail)
    stderr: OutputTail = field(default_factory=OutputTail)
    has_begun: bool = False
    status: int | None = None  # Stays None if we ended it.

    def receive(self, stream: str, chunk: bytes) -> None:
        if stream == "stdout" and not self.has_begun:
            _, begin, rest = (bytes(self.stdout[-len(BEGIN) :]) + chunk).partition(BEGIN)
            if not begin:
                self.stdout.add(chunk)
                return
            self.has_begun = True
            chunk = rest
            self.stdout = OutputTail()
        self.keep(stream, chunk)

    def keep(self, stream: str, chunk: bytes) -> None:
        if stream == "stderr" or self.keeps_stdout:
            (self.stdout if stream == "stdout" else self.stderr).add(chunk)
        sink = self.on_stdout if stream == "stdout" else self.on_stderr
        if chunk and sink:
            sink(chunk)

    @property
    def failure(self) -> str:
        return describe_failure(self.host.name, self.status, self.stderr.text)


def describe_failure(host: str, status: int | None, stderr: str) -> str:
    words = printable("; ".join(filter(None, stderr.splitlines()[-3:]))[-500:])
    ending = "ran out of time" if status is None else f"status {status}"
    return f"{host}: {words} ({ending})" if words else f"{host}: {ending}"


class Fanout:
    """Runs scripts on many hosts in parallel, once.

    `guard` is called periodically. If it raises, every script is ended.
    """

    def __init__(self, guard: Callable[[], object], width: int = FANOUT) -> None:
        self._guard = guard
        self._width = width
        self._workers: list[_Worker] = []

    def run(self, calls: Iterable[HostCall]) -> None:
        task = task_self()
        try:
            task.set_info("fanout", self._width)
            task.timer(TICK_S, _Tick(self._guard), interval=TICK_S, autoclose=True)
            for call in calls:
                self.add(call)
            task.resume()
        finally:
            task_terminate()  # A thread's task would outlive it.

    def add(self, call: HostCall) -> None:
        """Start one more script. This may be called during `run`."""
        worker = _Worker(call)
        self._workers.append(worker)
        task_self().schedule(worker)
        if isinstance(call.request, bytes):
            worker.write(call.request)

    def stop(self, only: HostCall | None = None) -> None:
        for worker in self._workers:
            if only in (None, worker.call):
                worker.abort()


class _Tick(EventHandler):  # type: ignore[misc]
    def __init__(self, guard: Callable[[], object]) -> None:
        self._guard = guard

    def ev_timer(self, timer: object) -> None:
        self._guard()


class _Client(ExecClient):  # type: ignore[misc]
    """Replaces ClusterShell's client, which expands %h in commands and splits output into lines."""

    def _build_cmd(self) -> tuple[list[str], None]:
        call: HostCall = self.worker.call
        feeder = ["/bin/sh", "-c", 'exec "$@" <"$0"']
        words = [*feeder, call.request] if isinstance(call.request, str) else []
        return [*words, *call.host.shell()], None

    def _handle_read(self, stream: str) -> None:
        self.worker.call.receive(stream, self._read(stream))

    def _close(self, abort: bool, timeout: bool) -> None:
        call: HostCall = self.worker.call
        if self.popen is None:  # It never got its turn.
            return
        super()._close(abort, timeout)
        if not abort:
            status = self.popen.returncode
            call.status = 128 - status if status < 0 else status
        if not call.has_begun:
            call.status = call.status if abort else UNREACHED
            call.keep("stderr", bytes(call.stdout))  # Such as why the account is closed.
            call.stdout = OutputTail()
        if call.on_end and (timeout or not abort):
            call.on_end(call)


class _Worker(ExecWorker):  # type: ignore[misc]
    SHELL_CLASS: Any = _Client

    def __init__(self, call: HostCall) -> None:
        self.call = call
        # To ClusterShell, a time-out below 0 is none at all.
        timeout_s = None if call.timeout_s is None else max(call.timeout_s, 0)
        super().__init__("host", None, timeout_s, command="sh", stderr=True)
