"""The processes of a lab: started together, restarted when they die, stopped together."""

import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from cobaltlike.forker.processes import signal_on_parent_death

_STOP_TIMEOUT_S = 5
_SHORT_LIFE_S = 1


class LabProcesses:
    """Starts, polls and stops the lab's daemons and its rack."""

    def __init__(self, commands: Mapping[str, Sequence[str]], logs: Path) -> None:
        self._commands = commands
        self._logs = logs
        self._running: dict[str, tuple[subprocess.Popen[bytes], float]] = {}

    def start(self, name: str) -> None:
        with self.log(name).open("ab") as log:
            process = subprocess.Popen(
                self._commands[name],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for us; we stop them in our own time.
                preexec_fn=lambda: signal_on_parent_death(signal.SIGKILL),
            )
        self._running[name] = process, time.monotonic()

    def pid(self, name: str) -> int:
        return self._running[name][0].pid

    def log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def dead(self) -> dict[str, int]:
        """Exit codes by name. One that failed at once is reported late, so as not to spin."""
        return {
            name: code
            for name, (process, began) in self._running.items()
            if (code := process.poll()) is not None
            and (code < 0 or time.monotonic() > began + _SHORT_LIFE_S)
        }

    def stop(self) -> None:
        for process, _ in self._running.values():
            process.terminate()
            process.send_signal(signal.SIGCONT)
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        for process, _ in self._running.values():
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
