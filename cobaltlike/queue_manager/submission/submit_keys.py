"""The keys that make a submission safe to repeat."""

from cobaltlike.component.store.tables import Archive


class SubmitKeys:
    """The id of the job that each of a user's keys has made.

    Our clients make keys in ascending order, so most new ones are known as new without a look at
    the disk.
    """

    def __init__(self, archive: Archive[str, int]) -> None:
        self._archive = archive
        self._greatest: dict[str, str] = {}  # By user. No stored key is greater.

    def find(self, user: str, key: str) -> int | None:
        stored = f"{user} {key}"
        return None if stored > self._greatest_of(user) else self._archive.get(stored)

    def add(self, user: str, key: str, jobid: int) -> None:
        stored = f"{user} {key}"
        self._greatest[user] = max(stored, self._greatest_of(user))
        self._archive.put(stored, jobid)

    def forget(self, user: str, key: str, jobid: int) -> None:
        if self.find(user, key) == jobid:
            self._archive.delete(f"{user} {key}")

    def _greatest_of(self, user: str) -> str:
        if user not in self._greatest:
            self._greatest[user] = self._archive.key_before(f"{user}!") or ""  # "!" follows " ".
        return self._greatest[user]
