"""SpiNNaker boards from a spalloc server. A handle is the server's job id and our tag: 17/TAG.

A server that starts cold counts from 1 again, so a job is ours only if its owner ends in the tag.
Nearly every question about one job renews it. The list of all jobs does not.
"""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Struct

from cobaltlike.config.values import Host, Period, Port
from cobaltlike.parsing import fields
from cobaltlike.parsing.text import counted, quoted, suggestion
from cobaltlike.providers import LeaseReport, LeaseRequest, LeaseStatus, Refused, Site, Unreachable
from cobaltlike.providers.attributes import agreed_count, read_attributes

CHIPS_PER_BOARD = 48
MACHINE_VERSION = 5
MAX_TIMEOUT_S = 90

_QUEUED = 1
_SWITCHING = 2
_READY = 3
_DESTROYED = 4
_IMPOSSIBLE = "No suitable machines"
_MIN_RATIO = 0.333  # Of an allocation's height to its width, as spalloc's own client asks.


def boards_for(chips: int) -> int:
    """Some chips are always dead, so a tenth of a board must be spare."""
    boards = math.ceil(chips / CHIPS_PER_BOARD)
    spare = boards * CHIPS_PER_BOARD - chips
    return boards + 1 if spare < CHIPS_PER_BOARD / 10 else boards


class Spalloc:
    """The provider that leases SpiNNaker boards from a spalloc server."""

    requires: ClassVar[Mapping[str, str]] = {"spalloc_client": "spalloc>=1!7.4,<1!8"}
    has_logins = False

    class Settings(Struct, frozen=True):
        server: Host = "localhost"
        port: Port = 22244
        owner: Annotated[str, fields.line] = "cobaltlike"
        machine: Annotated[str, fields.line] | None = None
        timeout_s: Period = 30

        def __post_init__(self) -> None:
            if ":" in self.server:
                raise ValueError("spalloc's client takes no IPv6 address")
            if self.timeout_s > MAX_TIMEOUT_S:
                raise ValueError(f"the timeout may be at most {MAX_TIMEOUT_S}s")

    def __init__(self, settings: Settings, site: Site) -> None:
        self._settings = settings
        self._site = site

    @staticmethod
    def check(settings: Settings, request: LeaseRequest) -> int:
        chips = read_attributes(request, {"chips": fields.positive}).get("chips")
        if chips is None:
            return request.nodes
        boards = boards_for(chips)
        return agreed_count(request, boards, f"chips={chips} takes {counted(boards, 'board')}")

    def request(self, request: LeaseRequest) -> str:
        boards = self.check(self._settings, request)
        with self._connect(complaint=Refused) as server:
            job_id = server.call(
                "create_job",
                boards,
                owner=f"{self._settings.owner} {request.tag}",
                keepalive=self._site.keepalive_s,
                machine=self._settings.machine,
                min_ratio=_MIN_RATIO,
                max_dead_boards=0,
                require_torus=False,
            )
        return f"{job_id}/{request.tag}"

    def poll(self, handle: str) -> LeaseReport:
        with self._connect() as server:
            if (job := server.jobs().get(handle)) is None:
                self._note(handle).unlink(missing_ok=True)
                return _gone(server, int(handle.partition("/")[0]))
            if noted := self._noted(handle):
                return noted
            if job["state"] == _QUEUED:
                return LeaseReport(LeaseStatus.PENDING, "queued until enough boards are free")
            if job["state"] == _SWITCHING:
                return LeaseReport(LeaseStatus.PENDING, "the boards are being powered on")
            if not job["power"]:  # Which the server calls ready too.
                return LeaseReport(LeaseStatus.PENDING, "somebody has switched the boards off")
            status = _active(job["job_id"], server.call("get_job_machine_info", job["job_id"]))
        if status.standing is LeaseStatus.ACTIVE:
            self._note(handle).parent.mkdir(parents=True, exist_ok=True)
            self._note(handle).write_bytes(msgspec.json.encode(status))
        return status

    def renew(self, handle: str) -> None:
        with self._connect() as server:
            if job := server.jobs().get(handle):
                server.call("job_keepalive", job["job_id"])

    def extend(self, handle: str, walltime_s: float) -> None:
        """The server knows no walltime: a job lasts while it is renewed."""
        with self._connect() as server:
            server.job(handle)

    def release(self, handle: str) -> None:
        with self._connect() as server:
            if job := server.jobs().get(handle):
                server.call("destroy_job", job["job_id"], reason="released by cobaltlike")
        self._note(handle).unlink(missing_ok=True)

    def find_ours(self) -> dict[str, str]:
        with self._connect() as server:
            tags = {handle: handle.partition("/")[2] for handle in server.jobs()}
        return {handle: tag for handle, tag in tags.items() if tag.startswith(self._site.prefix)}

    def control(self, handle: str, action: str, arguments: list[str]) -> dict[str, Any]:
        actions = {"power": self._power, "where": self._where}
        if action not in actions:
            raise Refused(f"spalloc has no action {quoted(action)}{suggestion(action, actions)}")
        return actions[action](handle, arguments)

    def _power(self, handle: str, arguments: list[str]) -> dict[str, Any]:
        if arguments not in ([], ["on"], ["off"]):
            raise Refused(f"power is on or off, not {quoted(' '.join(arguments))}")
        # No lease is renewed while this waits.
        give_up = time.monotonic() + min(self._settings.timeout_s / 2, self._site.keepalive_s / 4)
        with self._connect() as server:
            job = server.job_with_boards(handle)
            if arguments:
                server.call(f"power_{arguments[0]}_job_boards", job["job_id"])
                job = server.job(handle)
                while job["state"] == _SWITCHING and time.monotonic() < give_up:
                    time.sleep(0.2)
                    job = server.job(handle)
        power = "on" if job["power"] else "off"
        return {"power": power if job["state"] == _READY else f"switching {power}"}

    def _where(self, handle: str, arguments: list[str]) -> dict[str, Any]:
        try:
            x, y = map(fields.integer, arguments)
        except ValueError:
            raise Refused(f"{quoted(' '.join(arguments))} is not a chip's x and y") from None
        with self._connect() as server:
            job_id = server.job_with_boards(handle)["job_id"]
            place = server.call("where_is", job_id=job_id, chip_x=x, chip_y=y)
        # The server wraps any coordinates around its machine, and answers for another chip.
        if place is None or place["job_chip"] != [x, y]:
            raise Refused(f"the job's boards have no chip {x} {y}")
        cabinet, frame, board = place["physical"]
        return {"machine": place["machine"], "cabinet": cabinet, "frame": frame, "board": board}

    def _note(self, handle: str) -> Path:
        """Asking for the boards' addresses renews the job, so the answer is kept."""
        return Path(self._site.folder, handle.replace("/", "-") + ".json")

    def _noted(self, handle: str) -> LeaseReport | None:
        try:
            return msgspec.json.decode(self._note(handle).read_bytes(), type=LeaseReport)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    @contextmanager
    def _connect(self, complaint: type[Exception] = Unreachable) -> Iterator["_Connection"]:
        """A restart breaks the connection, so an id means one job for as long as that lasts."""
        import spalloc_client as library

        server = self._settings.server
        port = self._settings.port
        timeout_s = self._settings.timeout_s
        place = f"spalloc at {server}:{port}"
        deadline = time.monotonic() + timeout_s
        try:
            with library.ProtocolClient(server, port, timeout_s) as client:
                yield _Connection(client, deadline)
        except library.SpallocServerException as error:
            raise complaint(f"{place} says: {error}") from None
        except (library.ProtocolTimeoutError, TimeoutError):
            raise Unreachable(f"{place} did not answer within {timeout_s:g}s") from None
        except (library.ProtocolError, OSError) as error:
            raise Unreachable(f"{place}: {getattr(error, 'strerror', None) or error}") from None
        except ValueError:
            raise Unreachable(f"what answers at {server}:{port} is not spalloc") from None


class _Connection:
    def __init__(self, client: Any, deadline: float) -> None:
        self._client = client
        self._deadline = deadline

    def call(self, command: str, *arguments: Any, **options: Any) -> Any:
        if (left_s := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return self._client.call(command, left_s, *arguments, **options)

    def jobs(self) -> dict[str, dict[str, Any]]:
        """Everybody's live jobs, each by the handle that it would have if it were ours."""
        jobs = self.call("list_jobs")
        return {f"{job['job_id']}/{job['owner'].rpartition(' ')[2]}": job for job in jobs}

    def state_of(self, job_id: int) -> Any:
        """The Java server raises for a job that it has forgotten. The Python one gives a state."""
        import spalloc_client as library

        try:
            return self.call("get_job_state", job_id)
        except library.SpallocServerException as error:
            if "no such job" not in str(error):
                raise
            return None

    def job(self, handle: str) -> dict[str, Any]:
        if (job := self.jobs().get(handle)) is None:
            raise Refused("spalloc no longer has this job")
        return job

    def job_with_boards(self, handle: str) -> dict[str, Any]:
        if (job := self.job(handle))["state"] == _QUEUED:
            raise Refused("the job has no boards yet")
        return job


def _active(job_id: int, machine: dict[str, Any]) -> LeaseReport:
    if machine["connections"] is None:  # Destroyed just now. The next poll learns why.
        return LeaseReport(LeaseStatus.PENDING)
    hosts = tuple(host for _chip, host in sorted(machine["connections"]))
    env = {
        "SPALLOC_HOSTNAME": hosts[0],
        "SPALLOC_JOB_ID": job_id,
        "SPALLOC_MACHINE": machine["machine_name"],
        "SPALLOC_MACHINE_VERSION": MACHINE_VERSION,
        "SPALLOC_WIDTH": machine["width"],
        "SPALLOC_HEIGHT": machine["height"],
    }
    return LeaseReport(LeaseStatus.ACTIVE, hosts=hosts, env={key: str(env[key]) for key in env})


def _gone(server: _Connection, job_id: int) -> LeaseReport:
    # Asking about a stranger's live job would renew it.
    taken = any(job["job_id"] == job_id for job in server.jobs().values())
    job = None if taken else server.state_of(job_id)
    if job is None or job["state"] != _DESTROYED:
        return LeaseReport(
            LeaseStatus.GONE, f"spalloc has forgotten job {job_id}; was it restarted?"
        )
    reason = (job["reason"] or "").removeprefix("Cancelled: ") or "destroyed, with no reason given"
    return LeaseReport(LeaseStatus.GONE, reason, final=reason.startswith(_IMPOSSIBLE))
