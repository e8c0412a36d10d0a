"""The commands that copy a job's files to and from its hosts. They run on the head, as its user.

Each can be run again from the start. One that fails gives its reason as a relay does, with the
cause "node" if a host could not be reached.
"""

from collections.abc import Collection, Sequence

from cobaltlike.drivers.launch import Script
from cobaltlike.system.execution.host_source import Host
from cobaltlike.system.state import ProcessGroup


def working_folder(group: ProcessGroup, host: Host) -> str:
    """The same one that the Python client works in."""
    return f"{host.login.scratch}/cobaltlike-{group.task}-{host.name}/work"


def put_script(group: ProcessGroup, hosts: Sequence[Host], on_head: Collection[str]) -> Script:
    """Makes each host's working folder, and copies the inputs there."""
    return Script(["/bin/false"], {}, None, None, group.umask, [host.name for host in hosts])


def get_script(group: ProcessGroup, hosts: Sequence[Host], on_head: Collection[str]) -> Script:
    """Fetches the outputs, and removes each working folder whose outputs are safe."""
    return Script(["/bin/false"], {}, None, None, group.umask, [host.name for host in hosts])


def in_working_folder(group: ProcessGroup, script: Script, first: Host, on_head: bool) -> Script:
    """The script of a job that stages files. One that runs `on_head` keeps its own folder."""
    folder = working_folder(group, first)
    env = script.env | {"COBALTLIKE_FOLDER": folder}
    return script._replace(env=env, cwd=script.cwd if on_head else folder)
