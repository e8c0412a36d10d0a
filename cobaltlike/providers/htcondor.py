"""Whole machines of an HTCondor pool, each held by a placeholder job that sleeps.

A lease is one cluster of placeholders, and its handle the cluster's id and our tag: 17/TAG.
Jobs are always picked by both, as a schedd that has lost its spool counts from 1 again.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

from msgspec import Struct

from cobaltlike.config.values import Period
from cobaltlike.parsing import fields
from cobaltlike.parsing.text import counted, quoted, suggestion
from cobaltlike.providers import LeaseReport, LeaseRequest, LeaseStatus, Refused, Site, Unreachable
from cobaltlike.providers.attributes import agreed_count, comma_list, read_attributes
from cobaltlike.providers.htcondor_pool import Ad, Pool

MAX_TIMEOUT_S = 30  # A method makes up to three calls.

_IDLE = 1
_RUNNING = 2
_REMOVED = 3
_COMPLETED = 4
_HELD = 5
_SUSPENDED = 7
_LIVE = f"JobStatus != {_REMOVED} && JobStatus != {_COMPLETED}"
_OUR_MARK = "cobaltlike: "
_PLAIN = r"[\w.+-]+"
_READ = (
    *("ProcId", "JobStatus", "EnteredCurrentStatus", "JobCurrentStartExecutingDate"),
    *("RemoteHost", "LastRemoteHost", "RemoveReason", "HoldReason", "VacateReason"),
    "LastVacateTime",
    *("CobaltlikeSize", "CobaltlikeMachine", "CobaltlikeUntil"),
)
# LastRemoteHost appears when a job leaves a machine, and not when a restarted schedd finds it.
_EVICTED = "LastRemoteHost =!= undefined"
# Unless it mentions Arch, a job runs only on machines like the one that submits it.
_THE_NAMED_MACHINE = "TARGET.Machine == MY.CobaltlikeMachine && TARGET.Arch =!= undefined"
_PLACEHOLDER = {
    "executable": "/bin/sleep",
    "arguments": str(2**31 - 1),
    "initialdir": "/",  # The one folder that a remote schedd is sure to have.
    "transfer_executable": "false",
    "should_transfer_files": "yes",
    "transfer_output_files": '""',
    "notification": "never",
    # RequiresWholeMachine means nothing to a stock pool. Asking for all that there is does.
    "request_cpus": "TARGET.TotalCpus ?: 1",
    "request_memory": "TARGET.TotalSlotMemory ?: 1",
    "request_disk": "1024",
    "periodic_remove": f"time() > CobaltlikeUntil || {_EVICTED}",
}


def _matching(pattern: str, meaning: str) -> fields.Reader:
    def read(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{quoted(text)} is not {meaning}")
        return text

    return read


_machine = _matching(r"[^\W_][\w.-]{0,127}", "a machine's name")
_suffix = _matching(r"\.?[^\W_][\w.-]*", "the end of a host name, such as .example.org")
_schedd = _matching(r"\w[\w.@-]*", "a schedd's name")
_collector = _matching(r"(\w[\w.-]*|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?", "HOST or HOST:PORT")


class HtCondor:
    """The provider that leases whole machines from an HTCondor pool."""

    requires: ClassVar[Mapping[str, str]] = {"htcondor2": "htcondor>=25,<26"}

    class Settings(Struct, frozen=True):
        condor_config: Path | None = None
        collector: Annotated[str, _collector] | None = None
        schedd: Annotated[str, _schedd] | None = None
        host_suffix: Annotated[str, _suffix] | None = None
        timeout_s: Period = 20

        def __post_init__(self) -> None:
            if self.timeout_s > MAX_TIMEOUT_S:
                raise ValueError(f"the timeout may be at most {MAX_TIMEOUT_S}s")

    def __init__(self, settings: Settings, site: Site) -> None:
        self._settings = settings
        self._site = site
        # HTCondor's clocks count whole seconds.
        self._keepalive_s = int(site.keepalive_s) + 1
        self._pool = Pool(
            settings.condor_config, settings.collector, settings.schedd, settings.timeout_s
        )

    @staticmethod
    def check(settings: Settings, request: LeaseRequest) -> int:
        if not (named := _named_machines(settings, request)):
            return request.nodes
        return agreed_count(request, len(named), f"machines names {len(named)}")

    def request(self, request: LeaseRequest) -> str:
        size = self.check(self._settings, request)
        named = _named_machines(self._settings, request)
        self._refuse_the_impossible(size, named)
        description = _PLACEHOLDER | {
            "batch_name": request.tag,
            "requirements": "TARGET.Cpus == TARGET.TotalCpus",
            # How long a machine and its schedd may be out of touch. The default is 40 minutes.
            "job_lease_duration": str(max(self._keepalive_s, 60)),
            "MY.CobaltlikeTag": _literal(request.tag),
            "MY.CobaltlikeSize": str(size),
            # By the schedd's clock, which need not agree with ours.
            "MY.CobaltlikeUntil": f"QDate + {self._keepalive_s}",
        }
        if named:
            description["MY.CobaltlikeMachine"] = "$(wanted)"
            description["requirements"] += f" && {_THE_NAMED_MACHINE}"
        items = [{"wanted": _literal(machine)} for machine in named or ["any"] * size]
        return f"{self._pool.submit(description, items)}/{request.tag}"

    def poll(self, handle: str) -> LeaseReport:
        jobs = sorted(self._pool.queued(_jobs_of(handle), _READ), key=lambda job: job["ProcId"])
        if (reason := self._why_gone(handle, jobs)) is not None:
            if any(job["JobStatus"] not in (_REMOVED, _COMPLETED) for job in jobs):
                self._remove(handle, reason)
            return LeaseReport(LeaseStatus.GONE, reason)
        if waiting := [job for job in jobs if not _holds_a_machine(job)]:
            held = f"{len(jobs) - len(waiting)} of {counted(len(jobs), 'machine')} held"
            names = ", ".join(filter(None, (job.get("CobaltlikeMachine") for job in waiting)))
            return LeaseReport(
                LeaseStatus.PENDING, f"{held}; waiting for {names or 'an empty one'}"
            )
        hosts = tuple(map(_host, jobs))
        return LeaseReport(
            LeaseStatus.ACTIVE, hosts=hosts, env={"HTCONDOR_CLUSTER": _cluster(handle)}
        )

    def renew(self, handle: str) -> None:
        live = f"{_jobs_of(handle)} && {_LIVE}"
        if jobs := self._pool.queued(live, ["ServerTime"]):
            until = jobs[0]["ServerTime"] + self._keepalive_s
            try:
                self._pool.edit(live, "CobaltlikeUntil", until)
            except Unreachable:  # Editing no job at all is an error too.
                if self._pool.queued(live, ["ProcId"]):
                    raise

    def extend(self, handle: str, walltime_s: float) -> None:
        """Placeholders have no walltime: they last while they are renewed."""
        if (status := self.poll(handle)).standing is LeaseStatus.GONE:
            raise Refused(status.reason)

    def release(self, handle: str) -> None:
        self._remove(handle, "released")

    def find_ours(self) -> dict[str, str]:
        prefix = self._site.prefix
        ours = f"substr(CobaltlikeTag, 0, {len(prefix)}) =?= {_literal(prefix)} && {_LIVE}"
        jobs = self._pool.queued(ours, ["ClusterId", "CobaltlikeTag"])
        # Any user of the pool may give a job this attribute, with any expression for its value.
        tags = {job["ClusterId"]: str(job.get("CobaltlikeTag")) for job in jobs}
        plausible = re.compile(re.escape(prefix) + _PLAIN, re.ASCII).fullmatch
        return {f"{cluster}/{tag}": tag for cluster, tag in tags.items() if plausible(tag)}

    def control(self, handle: str, action: str, arguments: list[str]) -> dict[str, Any]:
        raise Refused(f"HTCondor has no action {quoted(action)}")

    def _refuse_the_impossible(self, size: int, named: tuple[str, ...]) -> None:
        """A job that no machine suits would stay idle for ever."""
        slots = self._pool.machines(["Machine", "TotalCpus", "TotalSlotCpus"])
        if not slots:  # As after the collector's restart.
            raise Unreachable("the collector lists no machines")
        known = {slot["Machine"].lower() for slot in slots}
        whole = {
            slot["Machine"].lower()
            for slot in slots
            if slot.get("TotalSlotCpus") == slot.get("TotalCpus")
        }
        for machine in named:
            if machine not in known:
                raise Refused(f"the pool has no machine {machine}{suggestion(machine, known)}")
            if machine not in whole:
                raise Refused(f"{machine} cannot be held whole, as no slot has all of its CPUs")
        if size > len(whole):
            have = counted(len(whole), "machine")
            raise Refused(f"the pool has only {have} that can be held whole, not {size}")

    def _why_gone(self, handle: str, jobs: list[Ad]) -> str | None:
        """The loss of one placeholder is the loss of all."""
        lost = [job for job in jobs if _is_lost(job)]
        if not jobs or len(jobs) < jobs[0]["CobaltlikeSize"]:
            try:
                lost += self._pool.last_ended(_jobs_of(handle), _READ)
            except Unreachable:  # The queue has given the verdict. History only has the reason.
                return _loss(lost[0]) if lost else "a placeholder has left the queue"
            if not lost:
                return f"the schedd has forgotten cluster {_cluster(handle)}"
        return _loss(min(lost, key=lambda job: job["EnteredCurrentStatus"])) if lost else None

    def _remove(self, handle: str, reason: str) -> None:
        self._pool.remove(f"{_jobs_of(handle)} && {_LIVE}", _OUR_MARK + reason)


def _named_machines(settings: HtCondor.Settings, request: LeaseRequest) -> tuple[str, ...]:
    given = read_attributes(request, {"machines": comma_list(_machine)}).get("machines", ())
    suffix = f".{settings.host_suffix.lstrip('.')}" if settings.host_suffix else ""
    full = ((name if "." in name else name + suffix).lower() for name in given)
    return tuple(dict.fromkeys(full))


def _literal(name: str) -> str:
    """A ClassAd string, of nothing that it or a submit file could read as more than text."""
    if not re.fullmatch(_PLAIN, name, re.ASCII):
        raise Refused(f"{quoted(name)} is not a plain name")
    return f'"{name}"'


def _cluster(handle: str) -> str:
    return str(int(handle.partition("/")[0]))


def _jobs_of(handle: str) -> str:
    tag = _literal(handle.partition("/")[2])
    return f"ClusterId == {_cluster(handle)} && CobaltlikeTag =?= {tag}"


def _host(job: Ad) -> str:
    return str(job.get("LastRemoteHost") or job.get("RemoteHost", "")).rpartition("@")[2]


def _holds_a_machine(job: Ad) -> bool:
    return job["JobStatus"] == _RUNNING and "JobCurrentStartExecutingDate" in job


def _is_lost(job: Ad) -> bool:
    """An evicted job waits to run again, or already does."""
    return job["JobStatus"] not in (_IDLE, _RUNNING) or "LastRemoteHost" in job


def _loss(job: Ad) -> str:
    removal = str(job.get("RemoveReason", ""))
    which = f"the placeholder on {_host(job)}" if _host(job) else "a placeholder"
    if removal.startswith(_OUR_MARK):
        return removal.removeprefix(_OUR_MARK).rsplit(" (by user ", 1)[0]
    if job["JobStatus"] == _REMOVED and "PeriodicRemove" not in removal:
        return f"{which} was removed: {removal or 'no reason was given'}"
    if "HoldReason" in job:
        return f"{which} was put on hold: {job['HoldReason']}"
    if job["JobStatus"] == _COMPLETED:
        return f"{which} was killed"
    if job["JobStatus"] == _SUSPENDED:
        return f"{which} was suspended"
    left_at = max(job["EnteredCurrentStatus"], job.get("LastVacateTime", 0))
    if removal and ("LastRemoteHost" not in job or left_at > job["CobaltlikeUntil"]):
        return "the placeholders were not renewed in time"
    return ": ".join(filter(None, [f"{which} was evicted", job.get("VacateReason")]))
