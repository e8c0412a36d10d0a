"""What the console daemon keeps in its database. The recorded text itself is in files."""

from msgspec import Struct

from cobaltlike.component.store.store import Store

MIGRATIONS = (
    """
    CREATE TABLE parts (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE excerpts (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE excerpt_lines (key TEXT PRIMARY KEY, record TEXT NOT NULL)
    """,
)

#: For how long parts and excerpts are kept, at most.
KEPT_DAYS = 90


class Owner(Struct, frozen=True):
    """An account. A later one with the same name and another uid is somebody else."""

    name: str
    uid: int | None


class Part(Struct, frozen=True):
    """What one node wrote during one run of a job."""

    id: str  # Random, so that no restored database can mistake another part's file for its own.
    node: str
    jobid: str
    group: int
    owner: Owner
    deploy_began: float
    time: float


class Excerpt(Struct, frozen=True):
    """The last lines of a part, saved when its node failed. The lines have a table of their own."""

    id: str
    node: str
    jobid: str
    owner: Owner
    time: float
    reason: str


class ConsoleState:
    """The console daemon's tables and their indexes."""

    def __init__(self, store: Store) -> None:
        self.write = store.write
        self.parts = store.table("parts", Part)
        self.excerpts = store.table("excerpts", Excerpt)
        self.excerpt_lines = store.archive("excerpt_lines", list[str])
        self.excerpts_of_job = self.excerpts.index(lambda excerpt: [excerpt.jobid])
        self.excerpts_of_user = self.excerpts.index(lambda excerpt: [excerpt.owner.name])
        self._parts_of_node = self.parts.index(lambda part: [part.node])

    def parts_of(self, node: str) -> list[Part]:
        """Oldest first."""
        return sorted(self._parts_of_node[node], key=lambda part: (part.time, part.group))
