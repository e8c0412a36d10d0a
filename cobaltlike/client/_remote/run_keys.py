"""A run's SSH keys, as files on the client's host."""

import os
import shutil
import tempfile
import weakref

from cobaltlike.host import ssh_folder
from cobaltlike.host.ssh_folder import SshAccess


class KeyFolder:
    """The run's ssh folder. In a job that has one already, it is that one.

    One of our own is removed by `close`, or else when this object or the program ends.
    """

    def __init__(self, access: SshAccess, is_head: bool) -> None:
        self._is_head = is_head
        self._remove = None
        self.path = os.path.dirname(os.environ.get(ssh_folder.VARIABLE, ""))
        if self.path and ssh_folder.is_for(self.path, access):
            return
        if not is_head:
            access = access.copy()
            access["hosts"] = [{**host, "options": []} for host in access["hosts"]]
        self.path = tempfile.mkdtemp(prefix="cobaltlike-ssh.")
        self._remove = weakref.finalize(self, _remove, self.path, os.getpid())
        ssh_folder.write(self.path, access)

    @property
    def config(self) -> str:
        """Away from the head node, only the user's own settings may know the way to the nodes."""
        return f"{self.path}/{'unattended' if self._is_head else 'config'}"

    def close(self) -> None:
        if self._remove:
            self._remove()


def _remove(path: str, maker: int) -> None:
    if os.getpid() == maker:  # Not when a forked child ends.
        shutil.rmtree(path, ignore_errors=True)
