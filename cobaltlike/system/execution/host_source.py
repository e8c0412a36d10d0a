"""Where a process group's hosts come from: our own rack, or a lease."""

import os
from typing import NamedTuple, Protocol

from cobaltlike.drivers.launch import Login, Script
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.forker.task import ForkerReport
from cobaltlike.host.ssh_folder import SshAccess, SshHost
from cobaltlike.model.process_groups import Cause
from cobaltlike.model.requests import RunRequest
from cobaltlike.parsing.addresses import is_loopback
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.state import ProcessGroup
from cobaltlike.timing.deadlines import Deadline

#: The least time for which a script on a node is waited for, when it is due to end.
CATCH_UP_S = 300


class Host(NamedTuple):
    """One of a running job's hosts, and the way to log in to it."""

    name: str
    address: str
    login: Login


async def is_head(host: Host, drivers: Drivers) -> bool:
    """A command meant for a real node must never run here for want of a setting."""
    if host.login.ssh is not None:
        return False
    if host.address == os.uname().nodename:
        return True
    found = await drivers.resolve(host.address)
    return bool(found) and all(map(is_loopback, found))


def ssh_access(group: ProcessGroup, hosts: list[Host]) -> SshAccess | None:
    """How the owner logs in, if the run has keys. The private host key is never part of it."""
    if group.keys is None:
        return None
    return SshAccess(
        user=group.user,
        login_key=group.keys.login,
        host_public=group.keys.host_public,
        hosts=list(map(_ssh_host, hosts)),
    )


def _ssh_host(host: Host) -> SshHost:
    ssh = host.login.ssh or SshSettings()
    return SshHost(name=host.name, address=host.address, port=ssh.port, options=ssh.run_options)


class HostSource(Protocol):
    """What a process group needs of its hosts. Methods that are not async run in a transaction."""

    async def require(self, request: RunRequest) -> None:
        """Raise Fault if the site lacks something that this run needs."""

    def plan(self, request: RunRequest) -> str:
        """The first line of the group's timeline."""

    def acquire(self, group: ProcessGroup) -> None:
        """Start to get a new group's hosts. When they are ready, the group becomes `launching`."""

    async def prepare(self, group: ProcessGroup) -> float | None:
        """The step for a group that is building. Returns when to run it again."""

    def wrap(self, group: ProcessGroup, script: Script) -> Script:
        """What the forker is to run, so that the script runs where it should."""

    def hosts(self, group: ProcessGroup) -> list[Host]:
        """A running group's hosts."""

    def variables(self, group: ProcessGroup) -> dict[str, str]:
        """What commands on those hosts need in their environment."""

    def is_up(self, group: ProcessGroup, name: str) -> bool:
        """Whether one of its hosts is expected to answer."""

    def catch_up_deadline(self, group: ProcessGroup, due: float) -> Deadline:
        """Until when to wait for news of a script that was due to end then."""

    async def extend(self, group: ProcessGroup, walltime_s: float) -> None:
        """Make sure that the group can keep its hosts for so long, or raise Fault."""

    def note_end(self, group: ProcessGroup, ends: float) -> None:
        """Record when the group's walltime will be over."""

    def loss(self, group: ProcessGroup) -> str | None:
        """Why a running group must be ended for a host that it has lost, if it must."""

    def loss_cause(self, group: ProcessGroup) -> Cause:
        """The cause with which such a group ends. Only with NODE does its job run again."""

    async def check_after_failure(self, group: ProcessGroup) -> float | None:
        """Learn whether a lost host explains a failed script. Returns when to ask again."""

    def note_result(self, group: ProcessGroup, report: ForkerReport) -> ProcessGroup:
        """Act on the report of a script that has ended, before its group is ended too."""

    def release(self, group: ProcessGroup) -> None:
        """Give back the hosts of a group that is being reaped."""


class HostSources(NamedTuple):
    """The two sources. This is the one place that chooses between them."""

    rack: HostSource
    leases: HostSource

    def of(self, request: RunRequest) -> HostSource:
        return self.leases if request.provider else self.rack
