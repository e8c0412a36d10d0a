"""Starts, asks and ends the holders, through the forker. The handle is the tag.

The forker's word settles whether a pilot exists. The holder's shepherd keeps the time of the
last renewal, as a walltime that each one pushes back.
"""

import os
import pwd
import secrets
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cobaltlike.forker.task import ForkerReport, ForkerTask
from cobaltlike.host.sockets import socket_address
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.text import is_name, printable, quoted
from cobaltlike.providers import (
    TASK_PREFIX,
    LeaseReport,
    LeaseRequest,
    LeaseStatus,
    Refused,
    Site,
    Unreachable,
)
from cobaltlike.providers.pilot.protocol import EXIT_REFUSED, HolderInput, JsonSocket, address
from cobaltlike.providers.pilot.request import Settings, pilot_request
from cobaltlike.providers.worker import encode

_FORKER_TIMEOUT_S = 20
_HOLDER_TIMEOUT_S = 5
#: For a holder to stage out, cancel its pilot and clean up.
_GRACE_S = 600
#: How long the reason for a pilot's end is kept.
_MEMORY_S = 86400
_CANNOT_START = (126, 127)


class _Record(Struct, frozen=True):
    session: str
    uid: int
    nodes: int
    lasts_s: float
    began: float  # On the monotonic clock, which the shepherd keeps too.
    status: LeaseReport = LeaseReport(LeaseStatus.PENDING, "the pilot's client is starting")


class _HolderStatus(Struct, frozen=True):
    """What a holder says. It is a user's process."""

    state: str
    hosts: tuple[str, ...]


class Pilot:
    """The provider that leases pilots from RADICAL-Pilot."""

    Settings = Settings
    requires: ClassVar[Mapping[str, str]] = {"radical.pilot": "radical.pilot>=1.103,<2"}
    runs_scripts = True
    has_logins = False

    def __init__(self, settings: Any, site: Site) -> None:
        self._settings = settings
        self._site = site
        self._folder = Path(site.folder)

    @staticmethod
    def check(settings: Any, request: LeaseRequest) -> int:
        return pilot_request(settings, request).nodes

    def request(self, request: LeaseRequest) -> str:
        pilot = pilot_request(self._settings, request)
        if self._lives(request.tag):
            return request.tag
        holder_input = HolderInput(pilot, f"{request.tag}.{secrets.token_hex(8)}", os.geteuid())
        lasts_s = pilot.runtime_min * 60 - self._settings.margin_s
        record = _Record(
            holder_input.session, _uid(request.user), pilot.nodes, lasts_s, time.monotonic()
        )
        self._save(request.tag, record)
        task = ForkerTask(
            name=TASK_PREFIX + request.tag,
            user=request.user,
            argv=[*_python("holder"), request.tag],
            env={},
            cwd=None,
            stdin=None,
            stdout=None,
            stderr=None,
            log=None,
            umask=0o077,
            nodes=[],
            walltime_s=self._site.keepalive_s,
            grace_s=_GRACE_S,
            # As a relay it alone is told to end, and it can leave a reason with its shepherd.
            relay=encode(holder_input).decode(),
        )
        self._forker("start", asdict(task))
        return request.tag

    def poll(self, handle: str) -> LeaseReport:
        lives = self._lives(handle)
        record = self._load(handle)
        if not lives:
            if record and record.status.standing is LeaseStatus.GONE:
                return record.status
            return LeaseReport(LeaseStatus.GONE, "the forker knows no such pilot")
        if record is None:
            raise Unreachable(f"the pilot runs, but its record in {self._folder} is lost")
        if (status := self._ask(record)) != record.status:
            self._save(handle, replace(record, status=status))
        return status

    def renew(self, handle: str) -> None:
        if record := self._load(handle):
            until_s = time.monotonic() - record.began + self._site.keepalive_s
            self._forker("extend", TASK_PREFIX + handle, until_s)

    def extend(self, handle: str, walltime_s: float) -> None:
        record = self._load(handle) if self._lives(handle) else None
        if record is None:
            raise Refused("the pilot is gone")
        if walltime_s > record.lasts_s:
            has = as_words(record.lasts_s)
            raise Refused(f"a pilot's runtime cannot be extended, and this one has {has} in all")

    def release(self, handle: str) -> None:
        if self._lives(handle):
            self._forker("signal", TASK_PREFIX + handle, signal.SIGTERM, "the pilot was released")

    def find_ours(self) -> dict[str, str]:
        names = [name for name in self._forker("names") if name.startswith(TASK_PREFIX)]
        tags = [name.removeprefix(TASK_PREFIX) for name in names]
        ours = {tag: tag for tag in tags if tag.startswith(self._site.prefix) and self._lives(tag)}
        for file in self._folder.glob("*.json"):
            if file.stem not in ours and time.time() - file.stat().st_mtime > _MEMORY_S:
                file.unlink()
        return ours

    def control(self, handle: str, action: str, arguments: list[str]) -> dict[str, Any]:
        raise Refused(f"a pilot has no action {quoted(action)}")

    def _lives(self, tag: str) -> bool:
        """Of a holder that has ended, the reason moves from the forker's spool to the record."""
        if (fields := self._forker("report", TASK_PREFIX + tag)) is None:
            return False
        if (report := ForkerReport(**fields)).status is None:
            return True
        if record := self._load(tag):
            self._save(tag, replace(record, status=_ending(report)))
        self._forker("forget", TASK_PREFIX + tag)
        return False

    def _ask(self, record: _Record) -> LeaseReport:
        try:
            with closing(
                JsonSocket.to(address(record.session), record.uid, _HOLDER_TIMEOUT_S)
            ) as peer:
                peer.send("status")
                holder = msgspec.convert(peer.receive(), _HolderStatus)
        except (OSError, ValueError) as error:
            if isinstance(error, ConnectionError) and record.status.standing is LeaseStatus.PENDING:
                return record.status
            problem = printable(str(error)[:200])
            raise Unreachable(f"the pilot's client does not answer: {problem}") from None
        if not holder.hosts:
            return LeaseReport(LeaseStatus.PENDING, printable(holder.state[:200]))
        if not all(map(is_name, holder.hosts)):
            raise Unreachable("the pilot's client names a host that cannot be one")
        through = (*_python("exec_wrapper"), record.session)
        return LeaseReport(LeaseStatus.ACTIVE, hosts=holder.hosts[: record.nodes], through=through)

    def _forker(self, *request: object) -> Any:
        try:
            where = socket_address(self._site.run_dir, "forker")
            with closing(JsonSocket.to(where, None, _FORKER_TIMEOUT_S)) as peer:
                peer.send(request)
                while "ended" in (reply := peer.receive()):
                    pass
        except OSError as error:
            raise Unreachable(f"the forker does not answer: {error.strerror or error}") from None
        if "error" in reply:
            raise Unreachable(f"forker: {reply['error']}")
        return reply["result"]

    def _load(self, tag: str) -> _Record | None:
        try:
            return msgspec.json.decode((self._folder / f"{tag}.json").read_bytes(), type=_Record)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def _save(self, tag: str, record: _Record) -> None:
        """No fsync: what would lose a record ends its pilot too."""
        self._folder.mkdir(parents=True, exist_ok=True)
        (fresh := self._folder / "new").write_bytes(encode(record))
        fresh.replace(self._folder / f"{tag}.json")


def _python(module: str) -> tuple[str, ...]:
    """Isolated, so that a job's PYTHONPATH is the script's alone."""
    return (sys.executable, "-I", "-m", f"{__package__}.{module}")


def _uid(user: str) -> int:
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        if user == str(os.geteuid()):  # A lab's user may have no name.
            return os.geteuid()
        raise Refused(f"the head node has no user {quoted(user)}") from None


def _ending(report: ForkerReport) -> LeaseReport:
    reason = report.reason.replace("the script", "the pilot's client")
    if report.cause == "walltime":
        reason = "the pilot was not renewed in time"
    elif report.cause is None and report.status == 0:
        reason = reason.partition(";")[0]
    final = report.status in (EXIT_REFUSED, *_CANNOT_START)
    return LeaseReport(LeaseStatus.GONE, printable(reason[:1000]), final=final)
