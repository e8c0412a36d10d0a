"""What the forker is asked to run, and what it says of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """With `relay`, `argv` only relays a script, which its last word names, to a node. It has:

    0  the text of `relay`
    3  a pipe on which to give up, with "node REASON" or "system REASON"
    4  the script's standard input
    5  a pipe with the number of each signal for the script, one to a line; SIGKILL is not passed
       on, but kills the relay
    """

    name: str
    user: str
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


@dataclass(frozen=True)
class Report:
    """A task that has a `status` has ended. `cause` is set if it did not end by itself."""

    started: float | None = None
    ended: float | None = None
    status: int | None = None
    reason: str = ""
    cause: str | None = None
    ran_s: float = 0  # By the monotonic clock.
