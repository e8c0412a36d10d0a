"""Which managed images each user's jobs have had."""

from collections.abc import Collection

from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Table
from cobaltlike.model.roles import images_by_role
from cobaltlike.queue_manager.jobs.job import Job


class UsedImages:
    """A user may know those names for good, so no listing of their jobs needs the image store."""

    def __init__(self, store: Store, jobs: Table[int, Job]) -> None:
        self._names: Table[str, tuple[str, ...]] = store.table("used_images", tuple[str, ...])
        jobs.trigger(self._job_changed)

    def of(self, user: str) -> Collection[str]:
        return self._names.get(user, ())

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        if new and new.digest:  # Without one, nobody has checked that the user may use it.
            known = self.of(new.user)
            names = {image.partition("@")[0] for image in images_by_role(new.image, new.roles)}
            if not names.issubset(known):
                self._names.put(new.user, tuple(sorted(names.union(known))))
