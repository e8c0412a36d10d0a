"""Commands that run in the background for as long as an allocation lasts."""

import subprocess
from contextlib import suppress

from cobaltlike.client._fanout import describe_failure
from cobaltlike.client._hosts import Host
from cobaltlike.client._scripts import BEGIN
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

    def start(self) -> None:
        if self._process:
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
