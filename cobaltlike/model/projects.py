"""Projects, as the queue-manager keeps and publishes them."""

from msgspec import Struct


class Project(Struct, frozen=True, gc=False, omit_defaults=True):
    """A group of users whose jobs are counted together."""

    name: str
    members: tuple[str, ...] = ()  # Users.
    groups: tuple[str, ...] = ()  # Unix groups, whose users are members too.
    leads: tuple[str, ...] = ()  # Members who may change the members.
    share: float = 1  # Its weight in fair share, against the other projects'.
    ends: float | None = None  # From this time nobody can charge it.
