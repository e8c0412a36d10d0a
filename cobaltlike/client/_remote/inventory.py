"""A running job's nodes as an ssh_config, or as an inventory for Ansible."""

import json
import os
import shlex
from typing import Any

from cobaltlike.client._connection import Connection
from cobaltlike.client._remote.hosts import Host
from cobaltlike.client._remote.job_folders import JobFolders
from cobaltlike.client._remote.logins import JobLogins, without
from cobaltlike.host.ssh_folder import option_name

#: ssh would otherwise log in to the head node itself.
_NO_WAY_IN = "ProxyCommand=sh -c 'echo {} is a folder on this host: use cobaltlike ssh >&2'"
#: A role of such a name gets the group role_NAME.
_TAKEN_GROUPS = ("all", "ungrouped", "nodes")
_ANSIBLE_NAMES = {"user": "ansible_user", "port": "ansible_port"}


class Inventory:
    """Describes a job's nodes to other programs. It leaves the job's key where they can read it."""

    def __init__(self, jobid: int, server: str | None = None) -> None:
        folders = JobFolders(server)
        folders.remove_ended()
        self._server = server
        self._logins = JobLogins(jobid, server)
        self._hosts = list(self._logins.hosts.values())
        files = self._logins.key_files() if any(host.ssh for host in self._hosts) else {}
        self._paths = folders.write_keys(jobid, files)

    @property
    def local_hosts(self) -> list[str]:
        """Those that are folders on this host, as in a simulated lab."""
        return [host.name for host in self._hosts if host.ssh is None]

    @property
    def outlasts_job(self) -> bool:
        """Whether it logs in by the site's settings, which do not end with the job."""
        return not self._paths and any(host.ssh for host in self._hosts)

    def ssh_config(self) -> str:
        """It matches only the nodes' names, since others may share an address."""
        lines = [f"# The nodes of job {self._logins.jobid}"]
        for host in self._hosts:
            options = [_NO_WAY_IN.format(host.name)]
            if host.ssh:
                options = self._logins.options(host, self._paths)
            options.append(f"HostName={host.address}")
            lines += [f"Host {host.name}", *(f"    {' '.join(_split(one))}" for one in options)]
        return "\n".join([*lines, ""])

    def ansible(self) -> str:
        """YAML, with the nodes in the group `nodes`, and a group for each role."""
        specs = [{"name": host.name, "attributes": "*"} for host in self._hosts]
        nodes = Connection("system", self._server).call("get_resources", specs)
        attributes = {node["name"]: node["attributes"] for node in nodes}
        hosts = {
            host.name: self._connection(host) | {"cobalt_attrs": attributes.get(host.name, {})}
            for host in self._hosts
        }
        group = {"vars": {"cobalt_jobid": self._logins.jobid}, "hosts": hosts}
        groups: dict[str, Any] = {"nodes": group}
        for role, names in self._logins.roles.items():
            name = f"role_{role}" if role in _TAKEN_GROUPS else role
            members: dict[str, Any] = {host: {} for host in names}
            groups[name] = {"vars": {"cobalt_role": role}, "hosts": members}
        for network, addresses in self._logins.networks.items():
            for name, address in addresses.items():
                hosts[name].setdefault("cobalt_networks", {})[network] = address
        return "\n".join([*_yaml(groups), ""])

    def _connection(self, host: Host) -> dict[str, Any]:
        """The variables that tell Ansible how to reach a host."""
        found: dict[str, Any] = {"ansible_host": host.address}
        if host.ssh is None:
            return found | {"ansible_connection": "local"}
        options = self._logins.options(host, self._paths)
        for name, value in map(_split, options):
            if variable := _ANSIBLE_NAMES.get(name.lower()):
                (word,) = shlex.split(value)
                found.setdefault(variable, int(word) if name.lower() == "port" else word)
        if os.path.basename(host.ssh[0]) != "ssh":
            found["ansible_ssh_executable"] = host.ssh[0]
        if self._paths:
            found["ansible_ssh_private_key_file"] = self._paths["key"]
        # Ansible keeps its connections open by a ControlPath of its own.
        others = without(options, {*_ANSIBLE_NAMES, "controlpath"})
        return found | {"ansible_ssh_common_args": shlex.join(f"-o{one}" for one in others)}


def addresses(jobid: int, server: str | None) -> dict[str, str]:
    """The address of each of a running job's hosts."""
    hosts = Connection("system", server).call("get_access", jobid)["hosts"]
    return {name: address for name, address, _ in hosts}


def networks(jobid: int, server: str | None) -> dict[str, dict[str, str]]:
    """The hosts' addresses on each of a running job's private networks."""
    return dict(Connection("system", server).call("get_access", jobid).get("networks", {}))


def _split(option: str) -> tuple[str, str]:
    length = len(option_name(option))
    return option[:length], option[length:].lstrip("= ")


def _yaml(mapping: dict[str, Any]) -> list[str]:
    """Its lines. The tag !unsafe keeps Ansible from taking text for a template."""
    lines = []
    for key, value in mapping.items():
        name = key if key.startswith(("ansible_", "cobalt_")) and key.isidentifier() else _json(key)
        if isinstance(value, dict) and value:
            lines += [f"{name}:", *(f"  {line}" for line in _yaml(value))]
        else:
            tag = "!unsafe " if isinstance(value, str | list) else ""
            lines.append(f"{name}: {tag}{_json(value)}")
    return lines


def _json(value: object) -> str:
    """YAML reads JSON, but for escapes in two halves and some characters that are not escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
