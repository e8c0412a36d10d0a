"""Keeps reservations current, and their queues and their nodes' bookings in step with them."""

from msgspec.structs import asdict

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.core.hostlists import fold
from cobaltlike.core.jobs import QueueState
from cobaltlike.core.reservations import Booking
from cobaltlike.scheduler.books import Books
from cobaltlike.scheduler.reservations import Reservations

_ALL = "reservations"


class Keeper:
    def __init__(self, books: Books, reservations: Reservations) -> None:
        self._books = books
        self._reservations = reservations
        self.reconciler: Reconciler[str] = Reconciler("keeping", books.clock, self._step)
        self._has_bookings = True
        books.watch(self._changed)

    def poke(self) -> None:
        self.reconciler.poke(_ALL)

    def _changed(self) -> None:
        if self._has_bookings or self._books.reservations or self._books.own_queues:
            self.poke()

    async def settle(self) -> None:
        """So that a job can be submitted as soon as its reservation has been made."""
        self.poke()
        await self.reconciler.rest(_ALL)

    async def _step(self, key: str) -> float | None:
        books = self._books
        if not books.synced:
            return None
        if any(one.end <= books.clock.seconds() for one in books.reservations.values()):
            await books.write(self._reservations.roll)
        if any(self._reservations.restaffed()):
            await books.write(self._restaff)
        changes = [await self._keep_queue(name) for name in list(books.own_queues)]
        if await self._keep_bookings() or any(changes):
            await books.catch_up()
        return min((one.end for one in books.reservations.values()), default=None)

    def _restaff(self) -> None:
        for new in self._reservations.restaffed():
            old = self._books.reservations[new.name]
            self._books.reservations.put(new.name, new)
            came = fold(set(new.nodes) - set(old.nodes))
            went = fold(set(old.nodes) - set(new.nodes))
            log.info(
                "reservation {name}: {came} replaces {went}", name=new.name, came=came, went=went
            )

    async def _keep_queue(self, name: str) -> bool:
        books, call = self._books, self._books.queue_manager.call
        queue, spec = books.queues.get(name), {"name": name}
        owners = [one for one in books.reservations.values() if one.queue == name]
        if not owners:
            return await self._retire(name)
        is_open = not all(one.users for one in owners)
        users = None if is_open else tuple(sorted({u for one in owners for u in one.users or ()}))
        fields = {"users": users, "kernel": owners[0].image}
        if queue is None:
            await call("add_queues", [spec | fields | {"state": "running"}])
        elif queue.state is QueueState.DEAD:
            await call("set_queues", [spec], fields | {"state": "running"})
        elif (queue.users, queue.image) != (users, owners[0].image):
            await call("set_queues", [spec], fields)
        else:
            return False
        return True

    async def _retire(self, name: str) -> bool:
        """Its jobs are their owners' to move or delete, so it stays, dead, until they have."""
        books, call = self._books, self._books.queue_manager.call
        if (queue := books.queues.get(name)) is None:
            await books.write(lambda: self._forget(name))
        elif queue.state is not QueueState.DEAD:
            await call("set_queues", [{"name": name}], {"state": "dead"})
        elif not any(job.queue == name for job in books.jobs.values()):
            await call("del_queues", [{"name": name}])
        else:
            return False
        return True

    def _forget(self, name: str) -> None:
        if not any(one.queue == name for one in self._books.reservations.values()):
            self._books.own_queues.delete(name)

    async def _keep_bookings(self) -> bool:
        wanted: dict[str, Booking] = {}
        for one in sorted(self._books.reservations.values(), key=lambda one: -one.start):
            times = one.start - one.lead_s, one.start, one.end
            wanted |= dict.fromkeys(
                one.nodes, Booking(one.name, *times, one.queue, one.image, one.users)
            )
        news = {
            name: asdict(wanted[name]) if name in wanted else None
            for name, node in self._books.nodes.items()
            if node.booking != wanted.get(name)
        }
        self._has_bookings = bool(wanted or news)
        if news:
            await self._books.system.call("set_bookings", news)
        return bool(news)
