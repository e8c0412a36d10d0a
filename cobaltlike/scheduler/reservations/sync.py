"""Keeps reservations current, and their queues and their nodes' bookings in step with them."""

from functools import partial

from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.model.jobs import Queue, QueueState
from cobaltlike.model.reservations import Booking, Reservation
from cobaltlike.parsing.hostlists import fold
from cobaltlike.planner.machine import Machine
from cobaltlike.scheduler.quotas import report_reservations
from cobaltlike.scheduler.reservations.changes import Reservations
from cobaltlike.scheduler.state import SchedulerState
from cobaltlike.timing.waiting import sleep

_ALL = "reservations"
#: How many reservations get new nodes in one transaction. Calls are answered in between.
_SLICE = 5
_INHERITED = ("mintime_s", "maxtime_s", "maxqueued", "maxuserjobs", "maxrunning", "adminemail")


class ReservationSync:
    """The reconciler for reservations, their queues and their nodes' bookings."""

    def __init__(self, db: SchedulerState, reservations: Reservations) -> None:
        self._db = db
        self._reservations = reservations
        self.reconciler: Reconciler[str] = Reconciler("keeping", db.clock, self._step)
        self._has_bookings = True
        self._of_queue = db.reservations.index(lambda one: [one.queue])
        # What follows from the reservations is kept with the version of their table.
        self._checked_for: tuple[int, Machine] = -1, Machine(())
        self._bookings: tuple[object, dict[str, Booking]] = None, {}
        db.watch(self._changed)

    def poke(self) -> None:
        self.reconciler.poke(_ALL)

    def _changed(self) -> None:
        db = self._db
        if self._has_bookings or db.reservations or db.own_queues or db.user_reservations:
            self.poke()

    async def settle(self) -> None:
        """Sync now, so that a job can be submitted as soon as its reservation has been made."""
        self.poke()
        await self.reconciler.rest(_ALL)

    async def _step(self, key: str) -> float | None:
        db = self._db
        if not db.synced:
            return None
        if any(one.end <= db.clock.seconds() for one in db.reservations.values()):
            await db.write(self._reservations.roll)
        await self._replace_sick_nodes()
        changes = [await self._sync_queue(name) for name in list(db.own_queues)]
        changes.append(await report_reservations(db))
        if await self._sync_bookings() or any(changes):
            await db.catch_up()
        now = db.clock.seconds()
        times = [one.end for one in db.reservations.values()]
        times += [one.start for one in self._of_queue[None] if one.start > now]
        return min(times, default=None)

    async def _replace_sick_nodes(self) -> None:
        """Replace sick nodes. Where that failed, only a change of nodes or reservations helps."""
        version = self._db.reservations.version
        machine = self._db.machine()
        if version == self._checked_for[0] and machine.offers_the_same(self._checked_for[1]):
            return
        names = self._reservations.short_of_nodes()
        for first in range(0, len(names), _SLICE):
            await self._db.write(partial(self._replace_in, names[first : first + _SLICE]))
            await sleep(self._db.clock, 0)
        self._checked_for = version, machine

    def _replace_in(self, names: list[str]) -> None:
        for new in self._reservations.with_healthy_nodes(names):
            old = self._db.reservations[new.name]
            self._db.reservations.put(new.name, new)
            came = fold(set(new.nodes) - set(old.nodes))
            went = fold(set(old.nodes) - set(new.nodes))
            log.info(
                "reservation {name}: {came} replaces {went}", name=new.name, came=came, went=went
            )

    async def _sync_queue(self, name: str) -> bool:
        """Whether the queue had to be changed."""
        owners = sorted(self._of_queue[name], key=lambda one: one.name)
        if not owners:
            return await self._retire(name)
        if owners[0].owner:
            return await self._sync_users_queue(owners[0])
        is_open = not all(one.users for one in owners)
        users = None if is_open else tuple(sorted({u for one in owners for u in one.users or ()}))
        image = owners[0].image
        queue = self._db.queues.get(name)
        if (
            queue
            and queue.state is not QueueState.DEAD
            and (queue.users, queue.image) == (users, image)
        ):
            return False
        await self._db.queue_manager.call("open_reservation_queue", name, users, image)
        return True

    async def _sync_users_queue(self, one: Reservation) -> bool:
        """It has its parent's rules for jobs. In a project's, that goes for who may submit too."""
        db = self._db
        parent = db.queues.get(one.parent_queue or "") or Queue("")
        rules = {name: getattr(parent, name) for name in _INHERITED}
        wanted = Queue(one.own_queue, QueueState.RUNNING, image=one.image or parent.image, **rules)
        if one.users or one.project not in db.projects:
            wanted = replace(wanted, users=one.users or (str(one.owner),))
        else:
            wanted = replace(wanted, users=parent.users, groups=parent.groups)
        queue = db.queues.get(wanted.name)
        if queue and queue.state is not QueueState.DEAD:  # An admin's other changes hold.
            kept = (*_INHERITED, "users", "groups", "image")
            wanted = replace(queue, **{name: getattr(wanted, name) for name in kept})
        if wanted == queue:
            return False
        await db.queue_manager.call("put_reservation_queue", wanted, queue)
        return True

    async def _retire(self, name: str) -> bool:
        """Remove an ended reservation's queue. It stays, dead, until its jobs are gone."""
        db = self._db
        queue = db.queues.get(name)
        if queue is None:
            await db.write(lambda: self._forget(name))
        elif queue.state is QueueState.DEAD and any(job.queue == name for job in db.jobs.values()):
            return False
        else:
            await db.queue_manager.call("retire_reservation_queue", name)
        return True

    def _forget(self, name: str) -> None:
        if not self._of_queue.count(name):
            self._db.own_queues.delete(name)

    async def _sync_bookings(self) -> bool:
        wanted = self._wanted_bookings()
        changes = {
            name: wanted.get(name)
            for name, node in self._db.nodes.items()
            if node.booking != wanted.get(name)
        }
        self._has_bookings = bool(wanted or changes)
        if changes:
            await self._db.system.call("set_bookings", changes)
        return bool(changes)

    def _wanted_bookings(self) -> dict[str, Booking]:
        """Each node's present or next reservation. Maintenance that has begun goes first."""
        table = self._db.reservations
        now = self._db.clock.seconds()
        begun = {one.name for one in self._of_queue[None] if one.start <= now}
        projects = set(self._db.projects)
        if self._bookings[0] != (table.version, begun, projects):
            wanted: dict[str, Booking] = {}
            for one in sorted(table.values(), key=lambda one: (one.name in begun, -one.start)):
                times = one.start - one.lead_s, one.start, one.end
                project = one.project if one.project in projects else None
                booking = Booking(one.name, *times, one.queue, one.image, one.users, project)
                wanted |= dict.fromkeys(one.nodes, booking)
            self._bookings = (table.version, begun, projects), wanted
        return self._bookings[1]
