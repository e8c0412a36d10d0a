"""Where a job's script runs."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.host.remote_run import RemoteRun
from cobaltlike.host.ssh_folder import SshAccess


class Place(Enum):
    """Where a script wants to run."""

    ANY = auto()
    HEAD_IF_ALLOWED = auto()  # It is a user's, and works the nodes from outside.
    HEAD = auto()  # It is ours, and must outlast the nodes' reboots.


class Script(NamedTuple):
    """What the forker is to run on the head node, as the job's user."""

    argv: list[str]
    env: dict[str, str]
    cwd: str | None
    stdin: str | None
    umask: int
    nodes: list[str]
    place: Place = Place.ANY
    #: Set for whatever runs on a node. It is private text; forker/task.py says who reads it.
    relay: str | None = None
    #: A lease's command that takes the script to its host. forker/task.py says what it is given.
    through: tuple[str, ...] = ()
    #: What `argv[0]`, an absolute path, held at submission. A copy of this runs in its place.
    contents: bytes | None = None
    tag: str | None = None  # Names that copy.
    #: With a managed image. forker/task.py says how the command finds it.
    ssh: SshAccess | None = None
    run: str = ""  # A name that no other run has, and that stays the same when it is resumed.
    restarts: bool = False  # Whether a script on a node is started again after each reboot.
    resumable: bool = False  # See forker/task.py.
    remote: RemoteRun | None = None  # Set by the SSH launcher.


class Login(NamedTuple):
    """How a job's own commands reach its nodes."""

    ssh: SshSettings | None  # None if the site has not said.
    scratch: str = "/var/tmp"


class Launcher(Protocol):
    """A driver that decides where a job's script runs, and how it gets there."""

    login: Login

    def runs_on_head(self, place: Place) -> bool:
        """Whether a script that wants this place would run on the head node."""

    def wrap(self, script: Script, address: str, is_watched: bool = False) -> Script:
        """What to run, so that `script` runs where it should.

        `address` is the first node's. With `is_watched`, the caller will notice if that node dies.
        """
