"""How many connections one listener keeps open."""

from collections import Counter
from collections.abc import Hashable

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Unavailable

MAX_PER_CALLER = 256
MAX_IN_ALL = 8192


class ConnectionLimits:
    """Counts a listener's open connections, for each caller and in all.

    A connection counts against its address until it has shown a token. Admins' do not count.
    """

    def __init__(self) -> None:
        self._holders: dict[Hashable, str] = {}
        self._counts: Counter[str] = Counter()

    def take(self, connection: Hashable, caller: Caller) -> None:
        """Count a connection for this caller. If refused, it counts as before until it closes."""
        if caller.is_admin:
            self.leave(connection)
            return
        if self._holders.get(connection) == caller.name:
            return
        if self._counts[caller.name] >= MAX_PER_CALLER:
            raise Unavailable(f"{caller.name} has the limit of {MAX_PER_CALLER} connections open")
        if connection not in self._holders and len(self._holders) >= MAX_IN_ALL:
            raise Unavailable(f"the daemon has the limit of {MAX_IN_ALL:,} connections open")
        self.leave(connection)
        self._holders[connection] = caller.name
        self._counts[caller.name] += 1

    def leave(self, connection: Hashable) -> None:
        if (name := self._holders.pop(connection, None)) is not None:
            self._counts[name] -= 1
            if not self._counts[name]:
                del self._counts[name]
