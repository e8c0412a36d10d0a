"""Debian's OAR with its PostgreSQL, and four nodes that are addresses of this host."""

import hashlib
import json
from contextlib import contextmanager
from pathlib import Path

from support.allocators import Allocator
from support.allocators.cache import installed, output_of
from support.lab import eventually
from support.namespace import Namespace

_SCRIPT = Path(__file__).with_suffix(".sh")
_PACKAGES = (
    *("oar-server", "oar-server-pgsql", "oar-node", "oar-user", "oar-user-pgsql"),
    *("libjson-perl", "postgresql", "openssh-server"),
)
_CROWD = "daemon"


class OarCluster(Allocator):
    """node1 and node2 are the cluster `red`, node3 and node4 `blue`.

    `user` can ssh to each of them, and to `frontend`, on port 22 with the key in its home.
    """

    driver = "oar"
    user = "nobody"

    def __init__(self):
        self.settings, self.env = {}, {"HOME": "/var/lib/nobody"}
        self.possible = {"nodes": 2, "attrs": {"cluster": "red"}}
        self.impossible = {"nodes": 3, "attrs": {"cluster": "red"}}

    def start(self):
        # The layer holds what this host lacks, so it suits only the host as it is.
        recipe = _SCRIPT.read_text() + output_of("dpkg-query", "-W", "libc6", "perl-base")
        folder = installed(f"oar-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}", _install)
        self.namespace = Namespace()
        self._do("start", folder)

    def close(self):
        if self.namespace:
            self.namespace.close()

    def listing(self):
        return self._jobs(self.user)

    def revoke(self):
        self._delete(self.user)

    @contextmanager
    def outage(self):
        """Its database is down. That is what its commands talk to."""
        self._do("database", "stop")
        try:
            yield
        finally:
            self._do("database", "start")

    @contextmanager
    def serverless(self):
        """Its commands store what they are asked, but cannot tell the server."""
        self._do("server_port", 1)
        try:
            yield
        finally:
            self._do("server_port", 6666)
            self.namespace.run("/usr/sbin/oarnotify", "Scheduling")

    @contextmanager
    def crowded(self):
        """Another user's job is first in line for all the nodes."""
        quiet = ("-O", "/dev/null", "-E", "/dev/null")
        self.namespace.run("oarsub", *quiet, "-l", "/nodes=4", "sleep 7200", user=_CROWD)
        try:
            if not self.listing():
                eventually(lambda: [job["state"] for job in self._jobs(_CROWD)] == ["Running"])
            yield
        finally:
            self._delete(_CROWD)

    def _jobs(self, user):
        return list(
            json.loads(self.namespace.run("oarstat", "-J", "-u", user).stdout or "{}").values()
        )

    def _delete(self, user):
        if ids := [job["Job_Id"] for job in self._jobs(user)]:
            done = self.namespace.run("oardel", *ids, check=False)
            assert done.returncode in (0, 6), done.stderr  # 6: it was being deleted already.

    def _do(self, *step):
        output_of(*self.namespace.enter(), "sh", _SCRIPT, *step)


def _install(folder):
    output_of("sh", _SCRIPT, "download", folder, *_PACKAGES)
    namespace = Namespace()
    try:
        output_of(*namespace.enter(), "sh", _SCRIPT, "install", folder)
    finally:
        namespace.close()
