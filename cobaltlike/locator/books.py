"""What service-location stores."""

from msgspec import Struct

MIGRATIONS = (
    """
    CREATE TABLE services (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE tokens (key TEXT PRIMARY KEY, record TEXT NOT NULL)
    """,
)


class Service(Struct, frozen=True, gc=False):
    name: str
    location: str
    stamp: float


class Token(Struct, frozen=True, gc=False):
    digest: str
    user: str
    label: str | None
    created: float
    expires: float
    revoked: float | None = None

    @property
    def id(self) -> str:
        return self.digest[:10]

    @property
    def ends(self) -> float:
        return self.revoked or self.expires

    def state(self, now: float) -> str:
        return "revoked" if self.revoked else "expired" if now >= self.expires else "valid"
