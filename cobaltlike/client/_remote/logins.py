"""How a person's own ssh logs in to the nodes of a running job."""

import os
from collections.abc import Collection, Iterable
from typing import Any

from cobaltlike.client._connection import Connection
from cobaltlike.client._remote.hosts import Host, hosts_in, is_on_head
from cobaltlike.faults import Fault
from cobaltlike.host import ssh_folder
from cobaltlike.host.ssh_folder import SshAccess
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.parsing.staged_files import job_folder
from cobaltlike.parsing.text import quoted, suggestion

#: The launcher sets these because nobody attends it. A person may want a prompt, or a tunnel.
_ONLY_UNATTENDED = {"batchmode", "remotecommand", "clearallforwardings"}
_FLAGS = {"-p": "Port={}".format, "-l": ssh_folder.user_option}


class JobLogins:
    """A running job's hosts, with the ssh options for each. Raises unless the caller may get in."""

    def __init__(self, jobid: int, server: str | None = None) -> None:
        server = server or os.environ.get("COBALTLIKE_SERVER")
        facts: dict[str, Any] = Connection("system", server).call("get_access", jobid)
        self.jobid = jobid
        self.owner: str = facts["user"]
        self.env: dict[str, str] = facts["env"]
        self.run_keys: SshAccess | None = facts.get("run_keys")
        self.is_head = is_on_head(facts, server)
        self.hosts = {host.name: host for host in hosts_in(facts, self.is_head)}
        self.roles: dict[str, list[str]] = facts.get("roles", {})
        self.networks: dict[str, dict[str, str]] = facts.get("networks", {})
        self._facts = facts
        self._key: str = facts["key"]
        self._ports = {
            host["name"]: host["port"] for host in (self.run_keys["hosts"] if self.run_keys else ())
        }

    def host(self, name: str | None) -> Host:
        """By its own name, or by that of a role with one node. By default, the first."""
        if name is None:
            return next(iter(self.hosts.values()))
        if name in self.hosts:
            return self.hosts[name]
        if name not in self.roles:
            kinds = "node or role" if self.roles else "node"
            hint = suggestion(name, [*self.hosts, *self.roles])
            raise Fault(f"job {self.jobid} has no {kinds} {quoted(name)}{hint}")
        first, *others = self.roles[name]
        if others:
            raise Fault(f"role {name} has several nodes; name one of {some_of(self.roles[name])}")
        return self.hosts[first]

    def require_root(self, host: Host) -> None:
        require_root(self._facts, host.name)

    def folder(self, host: Host) -> str:
        """The job's folder on a host, which may not exist."""
        return job_folder(host.scratch, self._key, host.name)

    def key_files(self) -> dict[str, str]:
        """The text of each file that `options` needs, by its name."""
        if self.run_keys is None:
            return {}
        known_hosts = ssh_folder.known_hosts(self.run_keys)
        return {"key": self.run_keys["login_key"], "known_hosts": known_hosts}

    def options(self, host: Host, paths: dict[str, str]) -> list[str]:
        """Each is NAME=VALUE, and the first value counts. `paths` says where `key_files` are."""
        options = []
        if self.run_keys:
            keys = ssh_folder.key_options(paths["key"], paths["known_hosts"])
            options += [ssh_folder.user_option(self.owner), f"Port={self._ports[host.name]}"]
            options += [f"{name}={value}" for name, value in keys.items()]
        words = iter((host.ssh or ())[1:])
        for word in words:
            if word in _FLAGS:
                options.append(_FLAGS[word](next(words)))
            elif word.startswith("-o"):
                options.append(word[2:])
        return without(options, _ONLY_UNATTENDED)


def require_root(facts: dict[str, Any], node: str) -> None:
    """Name the cause, where ssh would only be denied. `facts` are from `get_access`."""
    if pool := facts.get("without_root", {}).get(node):
        raise Fault(f"{node} is in pool {pool}, which gives no root")


def without(options: Iterable[str], names: Collection[str]) -> list[str]:
    """The other ssh options, each once. `names` are in lower case."""
    return [one for one in dict.fromkeys(options) if ssh_folder.option_name(one) not in names]
