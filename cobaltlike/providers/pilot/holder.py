"""The process that owns one pilot, as the job's user. The forker starts it as a relay.

It is told "status" by the worker, and "run" by the exec wrapper. When it has ended, its shepherd
kills all the processes that RADICAL-Pilot has started.
"""

import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from cobaltlike.host.sockets import peer_uid
from cobaltlike.providers import Refused
from cobaltlike.providers.pilot import scripts
from cobaltlike.providers.pilot.client import OURS, Client
from cobaltlike.providers.pilot.protocol import EXIT_REFUSED, HolderInput, JsonSocket, address
from cobaltlike.providers.pilot.staging import copy_profiles, stage

_COMPLAINTS = 3
_SIGNALS = 5
_TICK_S = 0.1
_COUNTERS = ".radical/utils"


class Lost(Exception):
    """The pilot has ended, but another might not."""


class Holder:
    """Starts one pilot, answers questions about it, and runs the job's script in it."""

    def __init__(self, holder_input: HolderInput) -> None:
        self._input = holder_input
        self._request = holder_input.request
        self._folder = Path.home() / ".radical" / "cobaltlike" / holder_input.session
        self._state = "the pilot's client is starting"
        self._hosts: list[str] = []
        self._client: Client
        self._sandbox: Path | None = None
        self._submission = threading.Lock()  # Taken for good by whoever comes first.
        self._released = threading.Event()
        self._terminated = threading.Event()
        self._staged = threading.Event()
        self._staging_out = threading.Lock()
        self._owes_outputs = False
        self._problems: list[str] = []

    def run(self) -> None:
        """Returns once it is released. Raises Refused or Lost."""
        self._listen()
        self._settle()
        threading.Thread(target=self._await_release, daemon=True).start()
        for source, _ in self._request.stage_in:
            if not os.access(source, os.R_OK):
                raise Refused(f"cannot stage in {source}: it is missing or unreadable")
        self._client = Client(self._request, self._input.session)
        self._submission.acquire()
        signal.signal(signal.SIGTERM, lambda *_: self._terminated.set())
        self._sandbox = sandbox = self._client.submit()
        try:
            self._furnish(sandbox)
            self._watch(sandbox)
        finally:
            self._client.close()
            with suppress(OSError):
                Path("/tmp", self._input.session).rmdir()  # A local agent makes it.
            self._stage_out(sandbox)
            if self._request.profile:
                profiles = Path(self._request.cwd, f"{self._input.session}.profiles")
                copy_profiles([self._folder / self._input.session, sandbox.parent], profiles)
        if not self._client.is_over:
            raise Lost(f"{self._client.state()}, and could not be cancelled")
        self._clean_up()

    def _settle(self) -> None:
        try:
            self._folder.mkdir(parents=True)
            os.chdir(self._folder)
            log = os.open("holder.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError as error:
            raise Refused(f"cannot make {self._folder}: {error.strerror}") from None
        os.dup2(log, 1)
        os.dup2(log, 2)

    def _await_release(self) -> None:
        os.read(_SIGNALS, 64)
        self._released.set()
        if self._submission.acquire(blocking=False):
            self._clean_up()
            _end(0)

    def _furnish(self, sandbox: Path) -> None:
        (ours := sandbox / OURS).mkdir(parents=True, exist_ok=True)
        for number, argv in enumerate(self._request.services):
            script = ours / f"service.{number}"
            script.write_text(scripts.service(script, ours / "staged", argv, self._request.cwd))

        def stage_in() -> None:
            self._problems = stage(self._request.stage_in, sandbox, "in")
            if not self._problems:
                (ours / "staged").touch()
            self._staged.set()

        threading.Thread(target=stage_in, daemon=True).start()

    def _watch(self, sandbox: Path) -> None:
        while not self._released.wait(_TICK_S):
            if self._terminated.is_set():
                raise Lost("the pilot's client was sent SIGTERM")
            if self._client.is_over:
                raise Lost(self._client.state())
            services_run = self._services_run(sandbox)
            if not self._staged.is_set():
                self._state = "the pilot's data is being staged in"
            elif not self._hosts:
                if self._problems:
                    raise Refused(self._problems[0])
                self._state = self._client.state()
                self._hosts = self._client.hosts() if services_run else []

    def _services_run(self, sandbox: Path) -> bool:
        """One that ends well may have left a daemon. One that fails ends the pilot."""
        paths = [sandbox / OURS / f"service.{n}" for n in range(len(self._request.services))]
        for argv, path in zip(self._request.services, paths, strict=True):
            with suppress(FileNotFoundError):
                if status := int(Path(f"{path}.status").read_text()):
                    raise Refused(
                        f"the service {argv[0]} exited with status {status}; see {path}.log"
                    )
        return all(Path(f"{path}.started").exists() for path in paths)

    def _stage_out(self, sandbox: Path) -> list[str]:
        with self._staging_out:
            if self._owes_outputs:
                self._problems = stage(self._request.stage_out, sandbox, "out")
                self._owes_outputs = False
            return self._problems

    def _clean_up(self) -> None:
        """Not after trouble: the sandbox may hold the only copy of an output."""
        if not self._request.cleanup or self._problems:
            return
        parents = [self._folder.parent, Path.home() / _COUNTERS]
        if self._sandbox:
            parents += [self._sandbox.parents[1], self._sandbox.parents[1] / _COUNTERS]
        for parent in parents:
            shutil.rmtree(parent / self._input.session, ignore_errors=True)

    def _listen(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address(self._input.session))
        listener.listen()

        def accept() -> None:
            while True:
                connection, _ = listener.accept()
                if peer_uid(connection) in (os.geteuid(), self._input.account):
                    threading.Thread(
                        target=self._serve, args=[JsonSocket(connection)], daemon=True
                    ).start()
                else:
                    connection.close()

        threading.Thread(target=accept, daemon=True).start()

    def _serve(self, peer: JsonSocket) -> None:
        with closing(peer), suppress(ConnectionError):
            if peer.receive() != "run":
                peer.send({"state": self._state, "hosts": self._hosts})
            elif peer_uid(peer.connection) == os.geteuid() and self._hosts and self._sandbox:
                self._run_task(peer, self._sandbox)

    def _run_task(self, peer: JsonSocket, sandbox: Path) -> None:
        """The exec wrapper is given a folder, fills it, and is told how the task has ended."""
        folder = Path(tempfile.mkdtemp(prefix="job.", dir=sandbox / OURS))
        peer.send(str(folder))
        peer.receive()
        self._owes_outputs = True
        task = self._client.run(f"{folder.name}/task.sh")
        while True:
            failure = self._client.failure(task)
            if failure or (folder / "status").exists():
                break
            if select.select([peer.connection], [], [], _TICK_S)[0]:  # The exec wrapper was killed.
                with (folder / "signals").open("a") as signals:
                    signals.write(f"{signal.SIGKILL:d}\n")
                return
        try:
            status = int((folder / "status").read_text())
        except FileNotFoundError:
            peer.send({"status": None, "problems": [failure]})
        else:
            peer.send({"status": status, "problems": self._stage_out(sandbox)})


def _end(status: int, reason: str = "") -> NoReturn:
    """At once: RADICAL-Pilot's threads would keep the process."""
    if reason:
        os.write(_COMPLAINTS, f"system {reason[:1000]}".encode(errors="replace"))
    os._exit(status)


def main() -> None:
    for descriptor in (_COMPLAINTS, _SIGNALS):
        os.set_inheritable(descriptor, False)
    try:
        text = sys.stdin.read()
        Holder(
            msgspec.json.decode(text, type=HolderInput, dec_hook=lambda _, path: Path(path))
        ).run()
    except Refused as error:
        _end(EXIT_REFUSED, str(error))
    except Lost as error:
        _end(1, str(error))
    except Exception as error:
        traceback.print_exc()
        _end(1, f"the pilot's client failed with {type(error).__name__}: {error}")
    _end(0)


if __name__ == "__main__":
    main()
