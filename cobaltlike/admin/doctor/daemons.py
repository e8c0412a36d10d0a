"""Whether the daemons run, and answer."""

import os
import socket
from collections.abc import Iterator
from functools import partial

from cobaltlike.admin.databases import DAEMONS
from cobaltlike.admin.doctor import Finding
from cobaltlike.admin.listeners import lives_here
from cobaltlike.client._connection import TIMEOUT_S, Connection
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.host.sockets import listener_pid, socket_address
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR

_found = partial(Finding, "daemons")


def check(settings: Settings) -> Iterator[Finding]:
    names = ["forker", *DAEMONS, IMAGE_STORE]
    if settings.network:
        names.append(LOCATOR)
    if settings.console.is_used:
        names.append(CONSOLE)
    for name in filter(partial(lives_here, settings), names):
        unit = f"cobaltlike-{name}"
        try:
            if listener_pid(settings.run_dir, name) is None:
                remedy = f"systemctl start {unit}  # if that fails: journalctl -u {unit}"
                yield _found(f"{name} is not running", remedy)
            elif name == "forker":
                _ask_forker(settings)
            else:
                yield from _ask(name, Connection(name, os.fspath(settings.run_dir), patience_s=0))
        except (Fault, OSError) as error:
            yield _found(f"{name} does not answer: {error}", f"systemctl restart {unit}")


def _ask_forker(settings: Settings) -> None:
    with socket.socket(socket.AF_UNIX) as forker:
        forker.settimeout(TIMEOUT_S)
        forker.connect(socket_address(settings.run_dir, "forker"))
        forker.sendall(b'["names"]\n')
        if not forker.recv(1):
            raise Fault("it hung up")


def _ask(name: str, daemon: Connection) -> Iterator[Finding]:
    daemon.call("ping")
    if name == "scheduler" and not daemon.call("sched_status"):
        yield _found("scheduling is disabled, so no job starts", "schedctl --start")
