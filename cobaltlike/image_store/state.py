"""What the image store keeps in its database."""

from msgspec import Struct

from cobaltlike.component.store.store import Store
from cobaltlike.model.managed_images import ManagedImage

MIGRATIONS = (
    """
    CREATE TABLE names (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE versions (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE uploads (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE counters (key TEXT PRIMARY KEY, record TEXT NOT NULL)
    """,
)

#: The counter that every new version exceeds. A restore raises it past those it cannot know of.
VERSION_FLOOR = "version_floor"


class Sharing(Struct, frozen=True, forbid_unknown_fields=True):
    """Who may use an image, besides its owner."""

    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    all: bool = False
    projects: tuple[str, ...] = ()


class ImageName(Struct, frozen=True):
    """A name and its owner. It outlasts its versions, so that their numbers are not used again."""

    name: str
    owner: str
    last_version: int = 0
    sharing: Sharing = Sharing()
    #: Of `sharing.projects`, by name. A later project of the same name is not meant.
    project_ids: dict[str, int] = {}
    #: The others who have asked for it in a job or a reservation, where they go on seeing its name.
    used_by: tuple[str, ...] = ()


class Version(Struct, frozen=True):
    """One version of an image, and the upload that brought its file."""

    image: ManagedImage
    upload: str


class Upload(Struct, frozen=True):
    """What a user has said that they will send. Its file's length is how much has arrived."""

    id: str
    user: str
    name: str
    digest: str
    size: int
    format: str
    needs: int
    touched: float
    by_admin: bool = False
    label: str | None = None  # The version that it became, once it is finished.


class ImageStoreState:
    """The image store's tables and their indexes."""

    def __init__(self, store: Store) -> None:
        self.write = store.write
        self.names = store.table("names", ImageName)
        self.versions = store.table("versions", Version)  # By NAME@VERSION.
        self.uploads = store.table("uploads", Upload)
        self.counters = store.table("counters", int)
        self.names_of_user = self.names.index(lambda name: [name.owner])
        self.versions_of_name = self.versions.index(lambda version: [version.image.name])
        self.versions_of_user = self.versions.index(lambda version: [version.image.owner])
        self.versions_of_digest = self.versions.index(lambda version: [version.image.digest])
        self.uploads_of_user = self.uploads.index(lambda upload: [upload.user])

    def matching(self, label: str) -> list[Version]:
        """The one version for NAME@VERSION, or all for NAME, oldest first."""
        if "@" in label:
            return [self.versions[label]] if label in self.versions else []
        return sorted(self.versions_of_name[label], key=lambda version: version.image.version)

    def latest(self, label: str) -> Version | None:
        return next(reversed(self.matching(label)), None)
