"""Outside allocators behind one interface. Found through the entry point `cobaltlike.provider`.

A provider lives in a worker process, so it may block. That process may be killed at any moment,
and the next one carries on from a `handle` or a `tag` alone. The system daemon imports the class
for `Settings`, `requires` and `check`, so a provider's module imports its library only when used.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, ClassVar, Protocol

from msgspec import Struct

from cobaltlike.parsing.fields import Scalar

#: The forker's tasks whose names begin with this are a provider's, and the daemon leaves them be.
TASK_PREFIX = "lease-"


class Unreachable(Exception):
    """The allocator did not answer. What was asked may or may not have happened."""


class Refused(Exception):
    """The allocator or the provider has refused a request. Asking again would not help."""


class Site(Struct, frozen=True):
    """What a provider needs to know about this installation."""

    #: Letters, digits and hyphens. Each of our tags begins with it, and nobody else's does.
    prefix: str
    #: Where the allocator can end a lease by itself, it does so this long after the last `renew`.
    keepalive_s: float
    folder: str  # The provider's own, which outlives the daemon.
    run_dir: str  # Where the forker's socket is.


class LeaseRequest(Struct, frozen=True):
    """What a job asks for. All but `tag` and `user` is a user's text."""

    tag: str
    user: str
    nodes: int
    walltime_s: float
    cwd: str = "/"
    name: str | None = None
    project: str | None = None
    attrs: dict[str, Scalar] = {}


class LeaseStatus(StrEnum):
    """Whether a lease is awaited, usable or over."""

    PENDING = "pending"
    ACTIVE = "active"
    GONE = "gone"  # The allocator has said that the lease is over, or that it knows of none.


class LeaseReport(Struct, frozen=True):
    """What a provider reports about one lease."""

    standing: LeaseStatus
    reason: str = ""  # In the allocator's words: what it waits for, or why it is gone.
    hosts: tuple[str, ...] = ()
    env: dict[str, str] = {}  # For the job's script.
    through: tuple[str, ...] = ()  # A command that runs the script there; see forker/task.py.
    final: bool = False  # It is gone because the request can never be met.


class Provider(Protocol):
    """The driver for one kind of outside allocator.

    Made as `Provider(settings, site)`. Each method may raise Unreachable or Refused.

    One whose leases have a `through` command also sets `runs_scripts = True` in its class.
    One whose hosts take no SSH logins sets `has_logins = False`, so that no job stages files there.
    """

    #: A struct, read from the provider's part of the settings file.
    Settings: ClassVar[type[Any]]
    #: Each module that it imports, with the requirement by which pip installs it.
    requires: ClassVar[Mapping[str, str]]

    @staticmethod
    def check(settings: Any, request: LeaseRequest) -> int:
        """How many nodes the request counts as. Raises Refused for a bad one. Does no I/O."""

    def request(self, request: LeaseRequest) -> str:
        """Ask for a lease that bears the request's tag, and return its handle without waiting."""

    def poll(self, handle: str) -> LeaseReport:
        """The lease's state. Asking does not renew it."""

    def renew(self, handle: str) -> None:
        """Tell the allocator that the lease is still wanted. Does nothing if it is gone."""

    def extend(self, handle: str, walltime_s: float) -> None:
        """Let the lease last so long in all. Returns once the allocator has agreed."""

    def release(self, handle: str) -> None:
        """Begin to end the lease, unless it is gone. `poll` tells when it is."""

    def find_ours(self) -> dict[str, str]:
        """The tag of each lease that is not gone and bears our prefix, by its handle."""

    def control(self, handle: str, action: str, arguments: list[str]) -> dict[str, Any]:
        """Do something that only this kind of lease can. Raises Refused for an unknown action."""
