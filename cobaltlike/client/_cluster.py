"""A site, as its users' programs see it."""

import os
import pwd
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from cobaltlike.client._connection import Connection, new_submit_key
from cobaltlike.client._job_events import Deadline, JobEvents, check_timeout
from cobaltlike.client._jobs import (
    STATUS_FIELDS,
    Attributes,
    Job,
    JobStatus,
    first_warning,
    require_files,
    specs_of,
    status_from,
    with_scripts,
)
from cobaltlike.client._needs import Moment, Role
from cobaltlike.client._reservations import Reserving
from cobaltlike.client._shell import Command
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.parsing.text import quoted

if TYPE_CHECKING:  # ClusterShell is slow to import.
    from cobaltlike.client._allocation import Allocation

T = TypeVar("T")

_AT_ONCE = 1000
#: A job in dep_fail never starts unless somebody alters it.
_ENDED = frozenset({"done", "dep_fail"})
_GOALS = {"ended": _ENDED, "started": _ENDED | {"running", "killing", "exiting"}}


class Cluster(Reserving):
    """A connection to a site, for submitting jobs, and allocating and reserving nodes.

    `server` is what COBALTLIKE_SERVER would hold. Threads may share one.
    """

    def __init__(self, server: str | os.PathLike[str] | None = None) -> None:
        self._server = os.fspath(server) if server else os.environ.get("COBALTLIKE_SERVER")
        self._manager = Connection("queue-manager", self._server)
        self._scheduler = Connection("scheduler", self._server)
        self._cursor: str | None = None  # Saves each wait from reading the whole queue.

    @overload
    def submit(self, jobs: Job, /) -> int: ...
    @overload
    def submit(self, jobs: Iterable[Job], /) -> list[int]: ...
    def submit(self, jobs: Job | Iterable[Job], /) -> int | list[int]:
        """Submit a job, or up to 10,000 in one call: all of them or none. Returns the ids."""
        if isinstance(jobs, str):
            raise TypeError(f"submit takes a Job, as in Job({quoted(jobs)})")
        specs = specs_of([jobs] if isinstance(jobs, Job) else jobs)
        require_files(specs, self._server)
        with_scripts(specs, self._server)
        rows = self._manager.call("add_jobs", specs, ["kernel", "image_digest"])
        if warning := first_warning(specs, rows, self._server):
            warnings.warn(warning, stacklevel=2)
        ids: list[int] = [row["jobid"] for row in rows]
        return ids[0] if isinstance(jobs, Job) else ids

    @overload
    def wait(
        self, ids: int, /, timeout: float | None = ..., until: Literal["started", "ended"] = ...
    ) -> JobStatus: ...
    @overload
    def wait(
        self,
        ids: Iterable[int],
        /,
        timeout: float | None = ...,
        until: Literal["started", "ended"] = ...,
    ) -> list[JobStatus]: ...
    def wait(
        self,
        ids: int | Iterable[int],
        /,
        timeout: float | None = None,
        until: Literal["started", "ended"] = "ended",
    ) -> JobStatus | list[JobStatus]:
        """Wait for all these jobs, through restarts of the daemons. Raises TimeoutError."""
        if isinstance(ids, int):
            return self.wait([ids], timeout, until)[0]
        if (goal := _GOALS.get(until)) is None:
            raise ValueError(f"until is 'started' or 'ended', not {quoted(until)}")
        check_timeout(timeout)
        ids = list(ids)
        deadline = Deadline(timeout)
        events = JobEvents(self._server, self._cursor)
        seen = self._look_up(ids)
        while pending := {jobid for jobid, job in seen.items() if job.state not in goal}:
            if not deadline.left_s:
                raise TimeoutError(_still_waiting([seen[jobid] for jobid in sorted(pending)]))
            awaited = set(pending)
            while awaited and (states := events.listen(awaited, deadline.left_s)) is not None:
                awaited -= {jobid for jobid, state in states.items() if state in goal}
                if not deadline.left_s:
                    break
            try:
                seen |= self._look_up(list(pending))
            except Unavailable:
                events.cursor = None  # What it has told us so far was not acted on.
        self._cursor = events.cursor
        return [seen[jobid] for jobid in ids]

    def cancel(self, ids: int | Iterable[int], /, force: bool = False) -> None:
        """Delete those that have not ended. A running job gets SIGTERM, or with `force` SIGKILL."""
        ids = [ids] if isinstance(ids, int) else list(ids)
        specs = [{"jobid": job.id} for job in self._look_up(ids).values() if job.state != "done"]
        self._manager.call("del_jobs", specs, force)

    def resubmit(self, id: int | str, /) -> int:
        """Run an ended job again, with the same script, images and request. Returns the new id.

        Of an array, named as in "1000[]", the jobs that did not complete are run, as a new array.
        """
        reply = self._manager.call("resubmit_job", id, new_submit_key())
        if reply["message"]:
            warnings.warn(reply["message"], stacklevel=2)
        return int(reply["jobid"])

    def record(self, id: int, /) -> dict[str, Any]:
        """All that is known of how one of your jobs ran, as `cobaltlike history --record` gives."""
        return dict(self._manager.call("get_record", id))

    def allocate(
        self,
        nodes: int | None = None,
        walltime: str | float | None = None,
        *,
        image: str | None = None,
        kernel_options: str | None = None,
        user_data: str | None = None,
        queue: str | None = None,
        attrs: Attributes | None = None,
        where: str | None = None,
        alike: Sequence[str] = (),
        roles: Mapping[str, Role | int] | None = None,
        networks: Sequence[str] = (),
        begin: Moment | None = None,
        preemptable: bool = False,
        after: Sequence[int] = (),
        after_any: Sequence[int] = (),
        after_failure: Sequence[int] = (),
        description: Mapping[str, Any] | None = None,
        name: str | None = None,
        project: str | None = None,
        shared_data: Sequence[str] = (),
        services: Sequence[Command] = (),
        outputs: Sequence[str] = (),
        keepalive: float | None = 120,
        timeout: float | None = None,
    ) -> "Allocation":
        """Ask for nodes. As a context, it waits `timeout` seconds for them, and releases them."""
        from cobaltlike.client._allocation import Allocation
        from cobaltlike.client._description import with_description
        from cobaltlike.client._staging import read_staging

        check_timeout(timeout)
        staging = read_staging(shared_data, services, outputs)
        own = {"nodes": nodes, "walltime": walltime, "image": image, "queue": queue}
        own |= {"name": name, "project": project}
        own |= {"kernel_options": kernel_options, "user_data": user_data}
        request: dict[str, Any] = {key: value for key, value in own.items() if value is not None}
        request |= {"where": where, "alike": alike, "roles": roles or {}, "networks": networks}
        request |= {"after": after, "after_any": after_any, "after_failure": after_failure}
        request["begin"] = begin
        request["preemptable"] = preemptable
        request["attrs"] = dict(attrs or {})
        if description is not None:
            request = with_description(request, description, self._server)
        # The head node may lack our folder, and the job only keeps the nodes.
        (spec,) = specs_of([Job("sleep", cwd="/", **request)])
        spec |= {"mode": "interactive", "command": None, "keepalive": keepalive}
        spec |= {"working_folder": True, "get": staging.outputs_for_head()}
        try:
            (row,) = self._manager.call("add_jobs", [STATUS_FIELDS | spec])
            return Allocation(self._server, status_from(row), row["keepalive"], timeout, staging)
        except KeyboardInterrupt:
            with suppress(Fault):  # By its key, since Ctrl-C may have come before its id.
                self._manager.call("del_jobs", [{"submit_key": spec["submit_key"]}])
            raise

    def attach(self, id: int, /, timeout: float | None = None) -> "Allocation":
        """Take over an allocation that was detached, or a job of qsub -I."""
        from cobaltlike.client._allocation import Allocation
        from cobaltlike.client._keepalive import AllocationLost
        from cobaltlike.client._staging import Staging

        check_timeout(timeout)
        job = self._look_up([id])[id]
        wanted = dict.fromkeys(["mode", "keepalive", "get"], "*")
        rows = self._manager.call("renew_jobs", [{"jobid": id, **wanted}])
        if not rows or job.state in ("killing", "exiting"):
            raise AllocationLost(f"job {id} has ended: {job.reason}")
        if rows[0]["mode"] != "interactive":
            raise Fault(f"job {id} is a batch job, and no allocation")
        staging = Staging(is_inherited=True, head_has_outputs=bool(rows[0]["get"]))
        return Allocation(self._server, job, rows[0]["keepalive"], timeout, staging)

    def _look_up(self, ids: Sequence[int]) -> dict[int, JobStatus]:
        for jobid in ids:
            if not isinstance(jobid, int):  # Text such as "*" would match other jobs.
                raise TypeError(f"a job's id is a whole number, not {quoted(jobid)}")
        found: dict[int, JobStatus] = {}
        for some in _batches(ids):
            specs: list[dict[str, Any]] = [{"jobid": jobid} for jobid in some]
            specs[0] = STATUS_FIELDS | specs[0]  # A reply has the keys of all specs.
            rows = self._manager.call("get_history", specs)
            found |= {row["jobid"]: status_from(row) for row in rows}
        if unknown := set(ids) - found.keys():
            raise Fault(f"there is no job {min(unknown)}")
        return found

    # Last, since from here on the class hides the built-in of this name.
    def list(
        self, ids: Iterable[int] | None = None, /, *, user: str = "", queue: str = "*"
    ) -> list[JobStatus]:
        """These jobs, ended or not; or else your jobs that have not ended. "*" is any user."""
        if ids is not None:
            ids = [*ids]
            found = self._look_up(ids)
            return [found[jobid] for jobid in ids]
        spec = STATUS_FIELDS | {"user": user or pwd.getpwuid(os.geteuid()).pw_name, "queue": queue}
        return [status_from(row) for row in self._manager.call("get_jobs", [spec])]


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE))


def _still_waiting(jobs: list[JobStatus]) -> str:
    more = f", and {len(jobs) - 1} more are awaited" if len(jobs) > 1 else ""
    return f"job {jobs[0].id} is still {jobs[0].state} ({jobs[0].reason}){more}"
