"""The public keys that users have added, which log in to the nodes of their later jobs."""

from collections.abc import Callable
from dataclasses import dataclass

from cobaltlike.component.auth.directory import Directory
from cobaltlike.faults import Fault
from cobaltlike.parsing.public_keys import PublicKey
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import quoted
from cobaltlike.system.state import SystemState, UserKeys

MAX_KEYS = 20

Keys = dict[str, PublicKey]  # By fingerprint.


@dataclass
class UserKeyRing:
    """Lists and changes one user's keys. Each method returns them as they then are."""

    db: SystemState
    directory: Directory

    async def describe(self, user: str) -> list[Spec]:
        return _shown(self._keys(user, await self._uid(user)))

    async def add(self, user: str, lines: list[str]) -> list[Spec]:
        try:
            added = {key.fingerprint: key for key in map(PublicKey.parse, lines)}
        except ValueError as error:
            raise Fault(str(error)) from None

        def with_added(keys: Keys) -> Keys:
            if len(keys | added) > MAX_KEYS:
                raise Fault(f"that would be over the limit of {MAX_KEYS} keys for each user")
            return keys | added

        return await self._change(user, with_added)

    async def remove(self, user: str, fingerprints: list[str]) -> list[Spec]:
        def without(keys: Keys) -> Keys:
            if unknown := set(fingerprints) - keys.keys():
                raise Fault(f"you have no key with the fingerprint {quoted(min(unknown))}")
            return {name: key for name, key in keys.items() if name not in fingerprints}

        return await self._change(user, without)

    async def _change(self, user: str, change: Callable[[Keys], Keys]) -> list[Spec]:
        uid = await self._uid(user)

        def transaction() -> list[Spec]:
            keys = change(self._keys(user, uid))
            self.db.user_keys.put(user, UserKeys(uid, tuple(key.line for key in keys.values())))
            return _shown(keys)

        return await self.db.write(transaction)

    def _keys(self, user: str, uid: int | None) -> Keys:
        return {
            key.fingerprint: key for key in map(PublicKey.parse, self.db.public_keys(user, uid))
        }

    async def _uid(self, user: str) -> int | None:
        account = await self.directory.user(user)
        return account.uid if account else None


def _shown(keys: Keys) -> list[Spec]:
    return [
        {"fingerprint": name, "type": key.type, "comment": key.comment, "key": key.line}
        for name, key in keys.items()
    ]
