"""Leased machines, as the hosts of process groups."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.drivers.launch import Script
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.forker.task import ForkerReport
from cobaltlike.model.leases import Lease, LeaseState
from cobaltlike.model.process_groups import Cause
from cobaltlike.model.requests import RunRequest
from cobaltlike.parsing.text import counted
from cobaltlike.system.execution.host_source import CATCH_UP_S, Host
from cobaltlike.system.leases.providers import ConfiguredProvider, named
from cobaltlike.system.leases.reconciler import LeaseReconciler
from cobaltlike.system.leases.transitions import LeaseTransitions
from cobaltlike.system.state import ProcessGroup
from cobaltlike.timing.deadlines import Deadline, Deadlines


@dataclass
class LeasedHosts:
    """The HostSource for groups that have a provider. The group's lease does most of the work."""

    providers: Mapping[str, ConfiguredProvider]
    leases: LeaseTransitions
    reconciler: LeaseReconciler
    deadlines: Deadlines

    async def require(self, request: RunRequest) -> None:
        named(self.providers, str(request.provider))

    def plan(self, request: RunRequest) -> str:
        return f"asking {request.provider} for {counted(request.nodecount or 1, 'node')}"

    def acquire(self, group: ProcessGroup) -> None:
        self.leases.open(group)

    async def prepare(self, group: ProcessGroup) -> float | None:
        """The lease's own steps move the group on."""
        return None

    def wrap(self, group: ProcessGroup, script: Script) -> Script:
        lease = self.leases.of_group(group.id)
        if lease is None or lease.provider not in self.providers:
            raise Unavailable("its lease is over")  # And the group is about to be ended.
        script = script._replace(through=lease.through, env=script.env | lease.env)
        return self.providers[lease.provider].launcher.wrap(script, lease.hosts[0])

    def hosts(self, group: ProcessGroup) -> list[Host]:
        login = named(self.providers, self._lease(group).provider).launcher.login
        return [Host(name, name, login) for name in group.location]

    def variables(self, group: ProcessGroup) -> dict[str, str]:
        return self._lease(group).env

    def is_up(self, group: ProcessGroup, name: str) -> bool:
        """The hosts of a lease that is lost may be somebody else's."""
        lease = self.leases.of_group(group.id)
        return bool(lease and lease.state is LeaseState.ACTIVE and lease.provider in self.providers)

    def catch_up_deadline(self, group: ProcessGroup, due: float) -> Deadline:
        return self.deadlines.after(due, CATCH_UP_S)

    async def extend(self, group: ProcessGroup, walltime_s: float) -> None:
        await self.reconciler.extend(group, walltime_s)

    def note_end(self, group: ProcessGroup, ends: float) -> None:
        """Nothing is planned on leased hosts, so nobody needs to know."""

    def loss(self, group: ProcessGroup) -> str | None:
        """A lease that is lost ends its group by itself."""
        return None

    def loss_cause(self, group: ProcessGroup) -> Cause:
        return Cause.SYSTEM

    async def check_after_failure(self, group: ProcessGroup) -> float | None:
        await self.reconciler.confirm(group)
        return None

    def note_result(self, group: ProcessGroup, report: ForkerReport) -> ProcessGroup:
        """A script keeps its success if its lease was found gone only later, after an outage.

        One that never reached the host of a lost lease may run again.
        """
        if group.cause is not Cause.SYSTEM:
            return group
        if report.status == 0 and (report.ended or math.inf) < group.since:
            return replace(group, cause=None)
        if report.cause == Cause.NODE and not report.may_linger:
            return replace(group, cause=Cause.NODE)
        return group

    def release(self, group: ProcessGroup) -> None:
        """The lease was given back when the group ended."""

    def _lease(self, group: ProcessGroup) -> Lease:
        lease = self.leases.of_group(group.id)
        if lease is None:
            raise Fault(f"job {group.jobid} has no active lease", Code.JOB)
        return lease
