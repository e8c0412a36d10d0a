"""Projects, as the queue-manager keeps and publishes them.

At a site without projects, and in jobs from before the first one, a job's `project` is a free
label. So a name means something only if it is a key of the site's projects.
"""

from collections.abc import Container

from msgspec import Struct


class Project(Struct, frozen=True, gc=False, omit_defaults=True):
    """A group of users whose jobs are counted together."""

    name: str
    members: tuple[str, ...] = ()  # Users.
    groups: tuple[str, ...] = ()  # Unix groups, whose users are members too.
    leads: tuple[str, ...] = ()  # Members who may change the members.
    share: float = 1  # Its weight in fair share, against the other projects'.
    ends: float | None = None  # From this time nobody can charge it.
    id: int = 0  # A later project of the same name has another.

    def has_member(self, user: str, groups: Container[str] = ()) -> bool:
        """`groups` are the Unix groups that the user is in."""
        return user in self.members or any(group in groups for group in self.groups)

    def has_ended(self, now: float) -> bool:
        return self.ends is not None and self.ends <= now


def may_use_reservation(projects: Container[str], its: str | None, charged: str | None) -> bool:
    """Whether a job that is charged to one project may run in a reservation of `its` project."""
    return its is None or its == charged or its not in projects
