"""Which accounting records a change to a reservation gives, and its beginning."""

from cobaltlike.accounting.log import AccountingLog
from cobaltlike.accounting.records import Value
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.model.reservations import Reservation
from cobaltlike.scheduler.state import SchedulerState
from cobaltlike.timing.waiting import Clock

_SCHEDULER = "Scheduler"
#: Kept among the counters for each reservation. It has an `stime` while it is active.
_MARKS = ("ctime", "stime", "active_id")


def keep_accounts(db: SchedulerState, accounting_log: AccountingLog, clock: Clock) -> None:
    accounts = _Accounts(db, accounting_log, clock)
    beginnings: Reconciler[str] = Reconciler("accounting for", clock, accounts.begin_when_due)
    db.reservations.trigger(accounts.changed)
    db.reservations.watch(lambda name, old, new: beginnings.poke(name))
    for name in db.reservations:
        beginnings.poke(name)


class _Accounts:
    def __init__(self, db: SchedulerState, accounting_log: AccountingLog, clock: Clock) -> None:
        self._db = db
        self._accounting_log = accounting_log
        self._clock = clock

    def changed(self, old: Reservation | None, new: Reservation | None) -> None:
        now = self._clock.seconds()
        requester = self._accounting_log.requester or _SCHEDULER
        if old:
            self._begin(old, old.start)  # It may have come due while the scheduler was down.
        if old and new and old.res_id == new.res_id:
            if old.start != new.start:
                self._deactivate(old)
            if _described(old) != _described(new):
                self._record("YA", new, requester)
        else:
            if old and new is None and now < old.end:
                self._record("k", old, requester)
            if old:
                self._finish(old)
            if new:
                self._mark(new, "ctime", now)
                self._mark(new, "active_id", 1)
                self._record("Y", new, requester)
        if new:
            self._begin(new, max(new.start, now))

    async def begin_when_due(self, name: str) -> float | None:
        def begin() -> None:
            if current := self._db.reservations.get(name):
                self._begin(current, current.start)

        one = self._db.reservations.get(name)
        if one is None or self._marked(one, "stime"):
            return None
        if one.start > self._clock.seconds():
            return one.start
        await self._db.write(begin)
        return None

    def _begin(self, one: Reservation, time: float) -> None:
        if one.start <= self._clock.seconds() and not self._marked(one, "stime"):
            self._mark(one, "stime", time)
            self._record("B", one)

    def _deactivate(self, one: Reservation) -> None:
        if self._marked(one, "stime"):
            self._record("K", one, etime=int(min(self._clock.seconds(), one.end)))
            self._db.counters.delete(f"stime {one.name}")
            self._db.next_id(f"active_id {one.name}")

    def _finish(self, one: Reservation) -> None:
        if self._marked(one, "stime"):
            self._record("K", one, etime=int(min(self._clock.seconds(), one.end)))
        self._record("F", one)
        for mark in _MARKS:
            self._db.counters.delete(f"{mark} {one.name}")

    def _record(
        self, kind: str, one: Reservation, requester: str = _SCHEDULER, etime: int | None = None
    ) -> None:
        fields = _described(one) | {mark: self._marked(one, mark) for mark in _MARKS}
        self._accounting_log.record(
            kind, one.res_id, fields | {"requester": requester, "etime": etime}
        )

    def _mark(self, one: Reservation, mark: str, value: float) -> None:
        self._db.counters.put(f"{mark} {one.name}", int(value))

    def _marked(self, one: Reservation, mark: str) -> int | None:
        return self._db.counters.get(f"{mark} {one.name}")


def _described(one: Reservation) -> dict[str, Value]:
    users = ":".join(one.users) if one.users else None
    fields: dict[str, Value] = {
        "name": one.name,
        "queue": one.queue,
        "start": int(one.start),
        "end": int(one.start) + int(one.duration_s),
        "duration": int(one.duration_s),
        "exec_host": ":".join(one.nodes),
        "users": users,
        "authorized_users": users,
        "Resource_List.nodect": len(one.nodes),
        "Resource_List.nproc": len(one.nodes),
    }
    return fields | {"account": one.project} if one.project else fields
