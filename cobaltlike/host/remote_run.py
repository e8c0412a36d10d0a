"""What the SSH launcher tells the forker about a script that runs on a node."""

from typing import TypedDict

#: Each refused login costs the caller 5 s with sshd, which locks it out once those add up to 15.
PAUSE_AFTER_REFUSAL_S = 6


class RemoteRun(TypedDict):
    """How to reach the node, and where the run is kept there."""

    client: list[str]  # ssh and its options. With a run's own keys, the forker adds -F.
    address: str
    scratch: str
    program: str  # An absolute path, or a name to look up on the node.
    folder: str | None  # The job's working folder.
    lost_after_s: float | None  # None for a node that somebody else will give up.
    reboot_wait_s: float  # How long after a script's end a reboot still counts as its own.
