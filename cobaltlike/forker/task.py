"""What the forker is asked to run, and what it says of it."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, field

from cobaltlike.forker.copies import Copy
from cobaltlike.host.remote_run import RemoteRun
from cobaltlike.host.ssh_folder import SshAccess

FAILED = 255
#: The system daemon enforces the walltime. The shepherd or the node steps in when it is this late.
LAST_RESORT_S = 3
WALLTIME_RAN_OUT = "the walltime ran out"


@dataclass(frozen=True)
class ForkerTask:
    """A script for the forker to run as a user.

    With `relay`, `argv` only relays a script, which its last word names, to a node. It has:

    0  the text of `relay`
    3  a pipe on which to give up, with "node REASON" or "system REASON"
    4  the script's standard input
    5  a pipe with the number of each signal for the script, one to a line; SIGKILL is not passed
       on, but kills the relay

    With `remote` too, no relay is run. The forker's own follower starts the script detached on
    the node, and `relay` has the commands that turn a shell there into the script. `run` names its
    folder on the node, and with `restarts` it is started again after each reboot of the node.

    With `through`, that command runs in place of `argv`. It finds `argv`, `contents` and `tag` as
    JSON on descriptor 3, since anybody can read a process's arguments.

    With `contents`, which is base64, a copy of them runs in place of the script. `tag` names the
    copy. It is removed at the end, even one that another host has made in a shared folder.

    With `ssh`, the command has the folder and the variables of host/ssh_folder.py while it runs.

    A `resumable` task does not end with its shepherd, or with the head. Its report then says
    `is_interrupted`, and it goes on when it is started again, with the time between counted as run.
    """

    name: str
    user: str
    uid: int | None = field(default=None, kw_only=True)  # If given, `user` must still have it.
    argv: list[str]
    env: dict[str, str]
    cwd: str | None
    stdin: str | None
    stdout: str | None
    stderr: str | None
    log: str | None
    umask: int
    nodes: list[str]
    walltime_s: float
    grace_s: float
    relay: str | None = None
    through: Sequence[str] = ()
    contents: str | None = None
    tag: str | None = None
    ssh: SshAccess | None = field(default=None, repr=False)
    run: str = ""
    restarts: bool = False
    resumable: bool = False
    remote: RemoteRun | None = None

    @property
    def script(self) -> str:
        return self.argv[0 if self.relay is None else -1]

    @property
    def copy(self) -> Copy | None:
        return Copy(self.user, self.script, self.tag) if self.tag else None


@dataclass(frozen=True)
class ForkerReport:
    """The state of a task.

    A task that has a `status` has ended. `cause` is set if it did not end by itself:

    walltime  its time ran out
    system    it could not be started, or cannot go on
    node      its node could not be reached
    reboot    its node restarted without warning, as after a power cut
    outage    the head was away from its node for too long before the script could start
    head      it ran on the head, which was shut down or lost its shepherd
    """

    started: float | None = None
    ended: float | None = None
    status: int | None = None
    reason: str = ""
    cause: str | None = None
    ran_s: float = 0  # By the monotonic clock.
    is_interrupted: bool = False
    #: Its script is on a node that it has no news from, or has ended and its output is on the way.
    is_behind: bool = False
    #: For a script on a node: the extended walltime that the node has taken, or 0.
    extended_to_s: float | None = None
    may_linger: bool = False  # It has ended, but its processes on a node were not seen to end.
    is_unsignalled: bool = False  # It was seen to end before any SIGTERM or SIGKILL reached it.
    is_unstarted: bool = False  # It has ended, and its script never ran on its node.
    notes: Sequence[str] = ()  # What has happened to its script so far, such as reboots.


def describe_end(code: int) -> tuple[int, str]:
    """The status as a shell gives it, and in words. A negative code is a signal's number."""
    if code >= 0:
        return code, f"the script exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return 128 - code, f"the script was killed by {names.get(-code, f'signal {-code}')}"
