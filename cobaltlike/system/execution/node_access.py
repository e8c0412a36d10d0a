"""What a user's program must know to reach the hosts of its job."""

import os

from cobaltlike.component.auth.identity import Caller
from cobaltlike.drivers.launch import Login
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.faults import Code, Fault
from cobaltlike.parsing.addresses import is_loopback
from cobaltlike.parsing.queries import Spec
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.process_groups import ProcessGroups
from cobaltlike.system.leases.providers import named
from cobaltlike.system.leases.transitions import LeaseTransitions
from cobaltlike.system.nodes.bench import Bench
from cobaltlike.timing.waiting import together

_NOTICE_SILENCE = ("ServerAliveInterval=15", "ServerAliveCountMax=3", "LogLevel=ERROR")


class NodeAccess:
    def __init__(self, bench: Bench, groups: ProcessGroups, tenancy: LeaseTransitions) -> None:
        self._bench = bench
        self._drivers = bench.drivers
        self._groups = groups
        self._tenancy = tenancy

    async def describe(self, jobid: int, caller: Caller) -> Spec:
        """Each host names one of the `logins`, or none if it is the head node itself."""
        group = self._groups.running(jobid, caller)
        env = forker_tasks.variables_of(group, group.starttime or self._bench.clock.seconds())
        if group.provider:
            if (lease := self._tenancy.of_group(group.id)) is None:
                raise Fault(f"job {jobid} has no active lease", Code.JOB)
            login = named(self._drivers.providers, group.provider).launcher.login
            hosts, env = [(host, host, login) for host in group.location], env | lease.env
        else:
            nodes = [self._bench.db.nodes[name] for name in group.nodes]
            hosts = [(n.name, n.address, self._drivers.launcher(n).login) for n in nodes]
        logins = list(dict.fromkeys(login for _, _, login in hosts))
        are_head = await together(self._is_head(address, login) for _, address, login in hosts)
        return {
            "head": os.uname().nodename,
            "key": group.task,
            "env": env,
            "logins": list(map(_on_the_wire, logins)),
            "hosts": [
                [name, address, None if is_head else logins.index(login)]
                for (name, address, login), is_head in zip(hosts, are_head, strict=True)
            ],
        }

    def pilot_resources(self) -> dict[str, Spec]:
        return {
            name: {key: getattr(lessor.settings, key) for key in ("resource", "access_schema")}
            for name, lessor in self._drivers.providers.items()
            if hasattr(lessor.settings, "access_schema")
        }

    async def _is_head(self, address: str, login: Login) -> bool:
        """A command meant for a real node must never run here for want of a setting."""
        if login.ssh is not None:
            return False
        if address == os.uname().nodename:
            return True
        found = await self._drivers.resolve(address)
        return bool(found) and all(map(is_loopback, found))


def _on_the_wire(login: Login) -> Spec:
    ssh = login.ssh or SshSettings()
    words = ssh.client(*_NOTICE_SILENCE)
    return {"ssh": words, "port": ssh.port, "login": ssh.login, "scratch": login.scratch}
