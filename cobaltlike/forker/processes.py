"""Finding and signalling a job's processes, through /proc."""

import ctypes
import os
import select
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

STOPPERS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)

_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_CLEAR_ALL = 4
_prctl = ctypes.CDLL(None).prctl


class Process(NamedTuple):
    """A process, as /proc describes it."""

    pid: int
    parent: int
    session: int
    born: int  # In clock ticks since boot. With the boot's id, it tells a reused pid.


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends, so that none can slip away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_on_parent_death(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def forbid_tracing() -> None:
    """Keep this process's memory and descriptors from the user whose ids it has."""
    _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def clear_ambient_capabilities() -> None:
    """An exec would pass them on to a user, from a process whose saved id is still root's."""
    _prctl(_PR_CAP_AMBIENT, *map(ctypes.c_ulong, (_PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)))


def has_children() -> bool:
    """Whether any child still lives. Those that have ended are reaped."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def close_all_but(*kept: int) -> None:
    """Close every descriptor above the standard streams, except these."""
    first = 3
    for descriptor in (*sorted(kept), os.sysconf("SC_OPEN_MAX")):
        os.closerange(first, descriptor)
        first = descriptor + 1


def is_host_shutting_down() -> bool:
    """systemd stops the network and the mounts long before it signals what is left of our unit."""
    if not os.path.exists("/run/nologin"):  # It makes this first, so most calls end here.
        return False
    try:
        state = subprocess.run(["systemctl", "is-system-running"], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return state.stdout.strip() == b"stopping"


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def inspect(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            fields = stat.read().rpartition(b")")[2].split()
        return Process(pid, int(fields[1]), int(fields[3]), int(fields[19]))
    except (OSError, IndexError):
        return None


def has_ended(pid: int) -> bool:
    """A zombie has. False if that cannot be told."""
    try:
        descriptor = os.pidfd_open(pid)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    events = poller.poll(0)
    os.close(descriptor)
    return bool(events)


def signal_family(root: int, number: int) -> None:
    """Signal the descendants of `root` and the other members of its session, but not itself."""
    everyone = list(_everyone())
    children: dict[int, list[int]] = {}
    for process in everyone:
        children.setdefault(process.parent, []).append(process.pid)
    pending = [root, *(process.pid for process in everyone if process.session == root)]
    family: dict[int, None] = {}
    for pid in pending:
        if pid not in family:
            family[pid] = None
            pending.extend(children.get(pid, ()))
    for pid in list(family)[1:]:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _everyone() -> Iterator[Process]:
    for entry in os.listdir("/proc"):
        process = inspect(int(entry)) if entry.isdigit() else None
        if process:
            yield process
