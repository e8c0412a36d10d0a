"""What a user's program must know to reach the hosts of its job."""

import os
from dataclasses import dataclass

from cobaltlike.component.auth.identity import Caller
from cobaltlike.drivers.launch import Login
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.host.ssh_folder import NOTICE_SILENCE
from cobaltlike.model.privileges import Privilege
from cobaltlike.model.roles import nodes_by_role
from cobaltlike.parsing.queries import Spec
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.host_source import HostSources, is_head, ssh_access
from cobaltlike.system.execution.process_groups import ProcessGroups
from cobaltlike.system.networks.attachments import private_addresses
from cobaltlike.timing.waiting import Clock, together


@dataclass
class NodeAccess:
    """Describes a running job's hosts to the Python client."""

    groups: ProcessGroups
    sources: HostSources
    drivers: Drivers
    clock: Clock

    async def describe(self, jobid: int, caller: Caller) -> Spec:
        """Each host names one of the `logins`, or none if it is the head node itself."""
        group = self.groups.running(jobid, caller, admits_guests=True)
        source = self.sources.of(group)
        hosts = source.hosts(group)
        env = forker_tasks.variables_of(group, group.starttime or self.clock.seconds())
        env |= source.variables(group)
        env |= {name: text for name, text in group.env.items() if name.startswith("COBALT_ARRAY_")}
        logins = list(dict.fromkeys(login for _, _, login in hosts))
        are_head = await together(is_head(host, self.drivers) for host in hosts)
        access = ssh_access(group, hosts)
        nodes = map(self.groups.db.nodes.__getitem__, group.nodes)
        without_root = {node.name: node.pool for node in nodes if Privilege.ROOT in node.withheld}
        return {
            **({"without_root": without_root} if without_root else {}),
            **({"run_keys": access} if access else {}),
            "head": os.uname().nodename,
            "key": group.task,
            "user": group.user,
            "env": env,
            "networks": private_addresses(self.groups.db, group),
            "roles": nodes_by_role(group.roles, group.location),
            "logins": [_on_the_wire(login, group.keys is not None) for login in logins],
            "hosts": [
                [name, address, None if is_here else logins.index(login)]
                for (name, address, login), is_here in zip(hosts, are_head, strict=True)
            ],
        }

    def pilot_resources(self) -> dict[str, Spec]:
        return {
            name: {key: getattr(provider.settings, key) for key in ("resource", "access_schema")}
            for name, provider in self.drivers.providers.items()
            if hasattr(provider.settings, "access_schema")
        }


def _on_the_wire(login: Login, has_keys: bool) -> Spec:
    ssh = login.ssh or SshSettings()
    words = (ssh.run_client if has_keys else ssh.client)(*NOTICE_SILENCE)
    return {"ssh": words, "port": ssh.port, "login": ssh.login, "scratch": login.scratch}
