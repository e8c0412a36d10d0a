"""What service-location stores."""

from msgspec import Struct

MIGRATIONS = (
    """
    CREATE TABLE services (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE tokens (key TEXT PRIMARY KEY, record TEXT NOT NULL)
    """,
    "CREATE TABLE expiries (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
)


class Registration(Struct, frozen=True, gc=False):
    """A daemon's address, and when it last registered."""

    name: str
    location: str
    stamp: float


class Token(Struct, frozen=True, gc=False):
    """A user's token. Only its digest is stored."""

    digest: str
    user: str
    label: str | None
    created: float
    expires: float
    revoked: float | None = None
    uid: int | None = None  # Release 0.1.0 stored none. `Tokens.record_uids` fills those in.

    @property
    def id(self) -> str:
        return self.digest[:10]

    @property
    def ends(self) -> float:
        return self.revoked or self.expires

    def state(self, now: float) -> str:
        return "revoked" if self.revoked else "expired" if now >= self.expires else "valid"
