"""Tells users what an admin or the scheduler has done to their reservations."""

from functools import partial

from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Table
from cobaltlike.model.reservations import DAY_S, Notice, Reservation
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.scheduler.reservations import overlap
from cobaltlike.scheduler.state import SchedulerState

#: For each user. A further one takes the place of the oldest.
KEPT_NOTICES = 100

_SHOWN_S = 3 * DAY_S  # After the end of the window that a notice is about.
_ALL = "notices"


class Notices:
    """Stores each notice in the transaction that causes it, and then has it mailed."""

    def __init__(self, db: SchedulerState, store: Store) -> None:
        self._db = db
        self._table: Table[int, Notice] = store.table("notices", Notice)
        self._last_key = max(self._table, default=0)
        self.reconciler: Reconciler[str] = Reconciler("sending", db.clock, self._step)
        self._table.watch(lambda *change: self.poke())
        db.reservations.trigger(self._maintenance_changed)

    def poke(self) -> None:
        self.reconciler.poke(_ALL)

    def of(self, user: str) -> list[Notice]:
        """The oldest first."""
        return [self._table[key] for key in self._keys_of(user)]

    def tell(
        self, one: Reservation, news: str, with_extent: bool = False, about: float = 0
    ) -> None:
        """Part of a transaction. `news` follows the reservation's name, and is `about` a time."""
        now = self._db.clock.seconds()
        text = f"reservation {one.name} {news}"
        if with_extent:
            period = f"from {one.shown(one.start)} to {one.shown(one.end)}"
            text += f"; it now has {some_of(one.nodes)} {period}"
        expires = max(one.end, about + one.duration_s, now) + _SHOWN_S
        for user in dict.fromkeys(filter(None, [one.owner, *(one.users or ())])):
            self._last_key += 1
            self._table.put(self._last_key, Notice(now, user, one.name, text, expires))
            for key in self._keys_of(user)[:-KEPT_NOTICES]:
                self._table.delete(key)

    def _keys_of(self, user: str) -> list[int]:
        return sorted(key for key, notice in self._table.items() if notice.user == user)

    def _maintenance_changed(self, old: Reservation | None, new: Reservation | None) -> None:
        table = self._db.reservations
        before, after = self._losses_to(old), self._losses_to(new)
        for name, (news, time) in after.items():
            if before.get(name) != after[name]:
                self.tell(table[name], news, about=time)
        if old and self._db.clock.seconds() < old.end:
            for name in before.keys() - after.keys():
                self.tell(table[name], f"no longer loses nodes to maintenance {old.name}")

    def _losses_to(self, one: Reservation | None) -> dict[str, tuple[str, float]]:
        """For each reservation that maintenance overrides: what it loses first, and when."""
        if one is None or not one.is_maintenance:
            return {}
        losses = {}
        others = self._db.reservations.values()
        for other, time in overlap.sharing_nodes(one, others, self._db.clock.seconds()):
            start, end = next(one.windows(time))
            nodes = some_of(set(one.nodes) & set(other.nodes))
            period = f"from {other.shown(start)} to {other.shown(end)}"
            losses[other.name] = f"loses {nodes} to maintenance {one.name} {period}", start
        return losses

    async def _step(self, _: str) -> None:
        for key, notice in sorted(self._table.items()):
            if not notice.is_mailed:
                subject = f"Cobalt: Reservation {notice.reservation}/{notice.user} has changed"
                body = f"Your {notice.text}.\n"
                await self._db.queue_manager.call("mail_user", notice.user, subject, body)
                await self._db.write(partial(self._mark_mailed, key))
                log.info("told {user}: {text}", user=notice.user, text=notice.text)
            elif notice.expires <= self._db.clock.seconds():
                await self._db.write(partial(self._table.delete, key))

    def _mark_mailed(self, key: int) -> None:
        if key in self._table:
            self._table.put(key, replace(self._table[key], is_mailed=True))
