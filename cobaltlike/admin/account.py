"""The daemons' Unix account."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault


class Account(NamedTuple):
    """A Unix account, and ways to act with its rights."""

    name: str
    uid: int
    gid: int

    @classmethod
    def of(cls, settings: Settings) -> "Account":
        """The one that the settings name. Without one, everything runs as the state's owner."""
        if settings.account:
            return cls.named(settings.account)
        uid = settings.state_dir.stat().st_uid if settings.state_dir.exists() else os.geteuid()
        try:
            return cls.named(pwd.getpwuid(uid).pw_name)
        except KeyError:
            return cls(str(uid), uid, os.getegid())

    @classmethod
    def named(cls, name: str) -> "Account":
        try:
            entry = pwd.getpwnam(name)
        except KeyError:
            raise Fault(f"account: there is no user {name!r}; systemd-sysusers adds it") from None
        return cls(name, entry.pw_uid, entry.pw_gid)

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Open files with the account's rights, since it could redirect root through a link."""
        if os.geteuid() == self.uid:
            yield
            return
        if os.geteuid() != 0:
            raise Fault(f"the state is {self.name}'s; run this as root")
        groups = os.getgroups()
        gid = os.getegid()
        os.initgroups(self.name, self.gid)
        os.setegid(self.gid)
        os.seteuid(self.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)

    def become(self) -> None:
        """Take on its ids for good."""
        if os.geteuid() != self.uid:
            os.initgroups(self.name, self.gid)
            os.setgid(self.gid)
            os.setuid(self.uid)

    def may(self, path: os.PathLike[str], mode: int) -> bool:
        with self.acting():
            return os.access(path, mode, effective_ids=True)
