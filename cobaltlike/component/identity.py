"""Who is calling, and what that entitles them to."""

import os
import pwd
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from cobaltlike.core.faults import Fault
from cobaltlike.core.text import quoted

MAX_USER = 128


class Role(StrEnum):
    USER = "user"
    ADMIN = "admin"
    COMPONENT = "component"
    NODE = "node"


@dataclass(frozen=True)
class Caller:
    """A proven identity: an account's or a daemon's name, or the address that a call came from."""

    name: str
    roles: frozenset[Role]
    is_daemon: bool = False
    address: str | None = None  # Where it showed a token from.

    @classmethod
    def node(cls, address: str) -> "Caller":
        return cls(address, frozenset({Role.NODE}))

    @property
    def is_admin(self) -> bool:
        return Role.ADMIN in self.roles

    def speaks_for(self, user: str) -> bool:
        return self.is_admin or user == self.name

    def require_job(self, jobid: int | None, owner: str) -> None:
        if not self.speaks_for(owner):
            raise Fault(f"permission denied: job {jobid} belongs to {owner}")

    def acting_as(self, user: str | None) -> str:
        """Check a `user` argument, and return the name to put on record."""
        if user and not self.speaks_for(user):
            raise Fault(f"permission denied: you are {self.name}, not {quoted(user)}")
        if user and len(user) > MAX_USER:
            raise Fault(f"user: {quoted(user)} is over the limit of {MAX_USER} characters")
        return user or self.name


class Accounts:
    """Gives accounts their roles. Admins may do whatever daemons and nodes may."""

    def __init__(self, admins: Iterable[str] = ()) -> None:
        self._admins = frozenset(admins)

    def caller(self, uid: int) -> Caller:
        try:
            return self._caller(pwd.getpwuid(uid).pw_name, uid)
        except KeyError:
            return self._caller(str(uid), uid)

    def named(self, name: str) -> Caller:
        return self._caller(name, uid_of(name))

    def _caller(self, name: str, uid: int | None) -> Caller:
        is_admin = uid in (0, os.geteuid()) or name in self._admins
        return Caller(name, frozenset(Role if is_admin else {Role.USER}))


def uid_of(name: str) -> int | None:
    try:
        return pwd.getpwnam(name).pw_uid
    except KeyError:
        return None
