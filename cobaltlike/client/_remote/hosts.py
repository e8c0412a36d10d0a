"""A job's hosts, and how to log in to each."""

import os
import re
from typing import Any, NamedTuple

from cobaltlike.client._connection import Connection
from cobaltlike.client._remote.run_keys import KeyFolder
from cobaltlike.faults import Fault
from cobaltlike.host.sockets import DEFAULT_FOLDER
from cobaltlike.parsing.text import quoted

_UNATTENDED = ("-T", "-oBatchMode=yes", "-oConnectTimeout=30")
_OWN_SSH = (*_UNATTENDED, "-oStrictHostKeyChecking=accept-new")
#: A build makes new host keys, so one that was stored for an earlier job would lock the user out.
#: The keys that the system lists in ssh_known_hosts, as a managed image does, are still checked.
_STORE_NO_KEY = "-oUserKnownHostsFile=/dev/null"
_SSH_TO_REBUILT = (*_OWN_SSH, _STORE_NO_KEY, "-oLogLevel=ERROR")
_WORD = re.compile(r"[\w/:][\w/:.+-]*", re.ASCII)
#: A job may start while the system daemon is being restarted.
_PATIENCE_IN_JOB_S = 300


class Host(NamedTuple):
    """One host of a job, and the ssh command that reaches it."""

    name: str
    address: str
    ssh: tuple[str, ...] | None  # All that comes before `-- ADDRESS COMMAND`. None for this host.
    scratch: str = "/var/tmp"
    keys: KeyFolder | None = None  # The files that `ssh` names last as long as this.

    def shell(self) -> list[str]:
        """Starts a shell there, which takes its commands from the first line of its input.

        They are in base64, so that no login shell reads them, and no argument list shows them.
        """
        for word in (self.name, self.scratch):
            if not _WORD.fullmatch(word):
                raise Fault(f"{quoted(word)} cannot be the name of a host or of its folder")
        start = f"cl_host={self.name} cl_scratch={self.scratch}; read -r cl_text"
        start += '; eval "$(echo $cl_text | base64 -d)"'
        if self.ssh is None:
            return ["/bin/sh", "-c", start]
        return [*self.ssh, "--", self.address, f"exec /bin/sh -c '{start}'"]


class JobAccess(NamedTuple):
    """What a client needs to run commands on a job's hosts."""

    hosts: list[Host]
    env: dict[str, str]  # What a script of the job would get.
    key: str  # The same for all who hold the job, and not to be guessed by others.
    keys: KeyFolder | None  # With a managed image.


def access_to(jobid: int, system: Connection, server: str | None) -> JobAccess:
    facts = system.call("get_access", jobid)
    is_head = is_on_head(facts, server)
    keys = KeyFolder(facts["run_keys"], is_head) if "run_keys" in facts else None
    return JobAccess(hosts_in(facts, is_head, keys), facts["env"], facts["key"], keys)


def hosts_in(facts: dict[str, Any], is_head: bool, keys: KeyFolder | None = None) -> list[Host]:
    """Those in an answer of get_access. A run that has keys needs `keys`, or options for them."""
    hosts = {}
    for name, address, number in facts["hosts"]:
        if number is None and not is_head:
            raise Fault(f"{name} is on the head node {facts['head']}; run this program there")
        if number is None:
            hosts[name] = Host(name, address, None)
            continue
        login = facts["logins"][number]
        if is_head:
            words = login["ssh"]
        elif "run_keys" in facts:
            words = ["ssh", *_UNATTENDED]
        else:  # The site's keys and options are for the head node. Elsewhere, ssh_config decides.
            own = _SSH_TO_REBUILT if _STORE_NO_KEY in login["ssh"] else _OWN_SSH
            words = ["ssh", *own, "-p", str(login["port"])]
            words += ["-l", login["login"]] if login["login"] else []
        config = ("-F", keys.config) if keys else ()
        hosts[name] = Host(name, address, (*words, *config), login["scratch"], keys)
    return list(hosts.values())


def is_on_head(facts: dict[str, Any], server: str | None) -> bool:
    return "://" not in (server or "") or facts["head"] == os.uname().nodename


def hosts_of_this_job() -> list[Host]:
    jobid = os.environ.get("COBALT_JOBID", "")
    nodefile = os.environ.get("COBALT_NODEFILE")
    if not jobid.isdecimal() or not nodefile:
        raise Fault("this is not a job: run it in a script that qsub submits, or after qsub -I")
    server = os.environ.get("COBALTLIKE_SERVER") or DEFAULT_FOLDER
    is_on_node = {"COBALTLIKE_HOST", "RP_PILOT_SANDBOX"} & os.environ.keys()
    if is_on_node and "://" not in server and not os.path.isdir(server):  # No daemon can be asked.
        with open(nodefile) as file:
            names = dict.fromkeys(file.read().split())
        here = os.environ.get("COBALTLIKE_HOST") or next(iter(names))
        ssh = ("ssh", *_SSH_TO_REBUILT)
        return [Host(name, name, None if name == here else ssh) for name in names]
    system = Connection("system", patience_s=_PATIENCE_IN_JOB_S)
    return access_to(int(jobid), system, server).hosts
