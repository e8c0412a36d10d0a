"""Who is calling, and what that entitles them to."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from cobaltlike.component.auth.directory import Directory, User, user_with_uid
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted

MAX_USER = 128


class Role(StrEnum):
    """The kind of caller that a method is open to."""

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
    """Gives accounts their roles. Admins may do whatever daemons and nodes may.

    Root and the daemons' own account are looked up once, here, so that their calls never wait
    for a directory server.
    """

    def __init__(self, admins: Iterable[str] = ()) -> None:
        self._own = {uid: _name_of(uid, user_with_uid(uid)) for uid in (0, os.geteuid())}
        self._admins = frozenset([*admins, *self._own.values()])

    def named(self, name: str) -> Caller:
        return Caller(name, frozenset(Role if name in self._admins else {Role.USER}))

    def with_uid(self, uid: int) -> Caller:
        """The caller with this uid. Most have no roles, and the uid as a name, until `look_up`."""
        return self.named(self._own[uid]) if uid in self._own else Caller(str(uid), frozenset())

    async def look_up(self, directory: Directory, caller: Caller) -> Caller:
        """Give a caller from `with_uid` its name and roles. Raises Unavailable."""
        uid = int(caller.name)
        return self.named(_name_of(uid, await directory.user_with_uid(uid)))


def _name_of(uid: int, user: User | None) -> str:
    return user.name if user else str(uid)
