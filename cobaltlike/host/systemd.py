"""A daemon's side of its service manager: readiness, the watchdog and reloading.

Daemons survive being killed at any moment, so a reload is a check of the settings and an exec.
"""

import faulthandler
import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file

_CHECK_TIMEOUT_S = 25
_PINGS_PER_TIMEOUT = 4
_STDERR = 2  # Twisted replaces sys.stderr with something that has no descriptor.
_MANAGER_KEYS = (
    *("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "CREDENTIALS_DIRECTORY"),
    *("INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID"),
)


def defer_reloads() -> None:
    """Keep SIGHUP pending, even across an exec, until `Service.on_reload` names its handler."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])


def refusal_file(run_dir: Path, name: str) -> Path:
    """Why a daemon last refused to reload. Only it can tell: ExecReload= gets no credentials."""
    return run_dir / f"{name}.refusal"


class ServiceManager:
    """A daemon's connection to systemd.

    Takes systemd's variables out of the environment, so that no child inherits them.

    `command` is the `cobaltlike serve` that starts this daemon. Without systemd, nothing is sent.
    """

    def __init__(self, command: Sequence[str], refusal: Path) -> None:
        self._command = list(command)
        self._refusal = refusal
        self._given = {key: os.environ.pop(key) for key in _MANAGER_KEYS if key in os.environ}
        self.ping_period_s = self._read_ping_period()
        if self.ping_period_s:
            faulthandler.enable(_STDERR)  # The watchdog's SIGABRT then logs where we were stuck.

    def on_reload(self, handler: Callable[[], object]) -> None:
        signal.signal(signal.SIGHUP, lambda *_: handler())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])

    def ready(self) -> None:
        self._notify("READY=1")

    def ping(self) -> None:
        self._notify("WATCHDOG=1")

    def check_settings(self) -> None:
        """Raise a Fault unless a fresh start could take over from us. Blocks."""
        if problem := self._settings_problem():
            with suppress(OSError):
                self._publish(problem)
            raise Fault(problem)

    def start_afresh(self) -> NoReturn:
        defer_reloads()
        self._notify("RELOADING=1\nWATCHDOG=1")
        os.execve(self._command[0], self._command, os.environ | self._given)

    def _settings_problem(self) -> str | None:
        import subprocess  # Here, since it adds work to each of the forker's forks.

        command = [*self._command, "--check", f"--replacing={os.getpid()}"]
        try:
            done = subprocess.run(
                command,
                env=os.environ | self._given,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_CHECK_TIMEOUT_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"cannot check the settings: {error}"
        # The forker ignores SIGCHLD, which makes every status read as 0. Only success prints.
        if done.returncode or not done.stdout:
            complaint = done.stderr.strip().rpartition("\n")[2].removeprefix("cobaltlike serve: ")
            return complaint or "the check of the settings was killed"
        return None

    def _publish(self, problem: str) -> None:
        """By a rename, which follows no link that was left in the shared folder."""
        replace_file(self._refusal, problem.encode(), 0o600)

    def _read_ping_period(self) -> float | None:
        timeout_us = self._given.get("WATCHDOG_USEC", "")
        is_ours = self._given.get("WATCHDOG_PID") in (None, str(os.getpid()))
        if not (is_ours and timeout_us.isdecimal()):
            return None
        return int(timeout_us) / 1e6 / _PINGS_PER_TIMEOUT or None

    def _notify(self, message: str) -> None:
        if not (address := self._given.get("NOTIFY_SOCKET")):
            return
        if address.startswith("@"):
            address = f"\0{address[1:]}"
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.settimeout(1)
            manager.sendto(message.encode(), address)
