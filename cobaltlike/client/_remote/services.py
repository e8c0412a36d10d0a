"""Commands that run in the background for as long as an allocation lasts."""

import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Self

from cobaltlike.client._remote.fanout import describe_failure
from cobaltlike.client._remote.hosts import Host
from cobaltlike.client._remote.remote_dir import RemoteDir, require_success
from cobaltlike.client._remote.scripts import BEGIN
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted

_STOP_S = 10


class BackgroundService:
    """One background command on one host.

    It ends with this process, unless `stop_after` has given it longer.
    """

    def __init__(self, host: Host, request: bytes, label: str) -> None:
        self.host = host
        self._request = request
        self._label = label
        self._process: subprocess.Popen[bytes] | None = None
        self.is_dismissed = False

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        if self._process or self.is_dismissed:
            return
        pipe = subprocess.PIPE
        # Ctrl-C must not reach it before the outputs have been fetched.
        self._process = process = subprocess.Popen(
            self.host.shell(), stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(self._request)
            process.stdin.flush()
        if not any(line.endswith(BEGIN) for line in process.stdout):
            process.wait()
            self.check()

    def check(self) -> None:
        """Raises, once, if it has failed."""
        if self._process and self._process.poll() is not None:
            status = self._process.returncode
            stderr = self.stop_after(0).decode(errors="replace")
            if status:
                problem = describe_failure(self.host.name, status, stderr)
                raise Fault(f"the service {quoted(self._label)} failed on {problem}")

    def dismiss(self) -> None:
        """Stop it for good. Raises if it had failed."""
        self.is_dismissed = True
        self.check()
        self.stop_after(0)

    def stop_after(self, delay_s: int) -> bytes:
        """Stop it after `delay_s`, or when its folder is removed. Returns its error output."""
        if (process := self._process) is None:
            return b""
        self._process = None
        try:
            return process.communicate(b"%d\n" % delay_s, _STOP_S)[1]
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            return b""


class Service:
    """A background command, from `Allocation.start_service`. As a context, it stops at exit."""

    def __init__(self, parts: Sequence[BackgroundService], remote_dir: RemoteDir, log: str) -> None:
        self._parts = {part.host.name: part for part in parts}
        self._remote_dir = remote_dir
        self._log = log

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            self.stop()
        except Fault:
            if kind is None:  # Otherwise the block's own exception says more.
                raise

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(self._parts)

    @property
    def running(self) -> bool:
        """Whether it runs on all its hosts, as far as this program still holds it."""
        return all(part.is_running for part in self._parts.values())

    def log(self, host: str | None = None) -> str:
        """Its output and errors so far on one host, by default its first."""
        name = self.hosts[0] if host is None else host
        if name not in self._parts:
            raise Fault(f"the service was not started on {quoted(name)}")
        # It may not have opened the file yet.
        command = f"[ ! -e {self._log} ] || cat {self._log}"
        results = self._remote_dir.run([self._parts[name].host], command, {})
        require_success(f"reading {self._log}", results)
        return results[0].stdout

    def stop(self) -> None:
        """End it on all its hosts, and wait for that. Raises if it had failed unnoticed."""
        with ExitStack() as steps:
            for part in self._parts.values():
                steps.callback(part.dismiss)
