"""Users make and change their own reservations, and ask when nodes are free for one."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from twisted.internet.defer import DeferredLock

from cobaltlike.accounting.log import AccountingLog
from cobaltlike.component.threads import Worker
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.requests import CheckedRequest, ResourceRequest
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import counted, natural_key, quoted, suggestion
from cobaltlike.planner.explain import why_too_few
from cobaltlike.planner.machine import Machine
from cobaltlike.scheduler.quotas import require_quota
from cobaltlike.scheduler.reservations import bounds, overlap
from cobaltlike.scheduler.reservations.changes import (
    Reservations,
    running_in,
    suited,
    unfit,
    with_lead,
)
from cobaltlike.scheduler.reservations.notices import Notices
from cobaltlike.scheduler.reservations.placement import Placement, require_enough_nodes
from cobaltlike.scheduler.reservations.specs import own_queue_of, read_changes, read_new, refusal
from cobaltlike.scheduler.state import SchedulerState

#: Whom a user may name in one reservation.
MAX_USERS = 100

_FOR_ADMINS = {
    "cycle_s": "that recurs",
    "maintenance": "for maintenance",
    "override": "that overrides",
}


@dataclass
class SelfService:
    """Holds a user's reservation to the site's bounds, its queue's rules and the plan."""

    db: SchedulerState
    reservations: Reservations
    notices: Notices
    deciding: DeferredLock
    accounting_log: AccountingLog
    worker: Worker
    searcher: Worker  # For mere questions, so that whoever is `deciding` waits for none.

    def __post_init__(self) -> None:
        self._by_count = self.db.reservations.index(lambda one: [bool(one.owner and one.count)])
        self._maintenance = self.db.reservations.index(lambda one: [one.is_maintenance])

    async def add(self, spec: Spec, owner: str) -> Reservation:
        bounds.require_allowed(self.db)
        wanted = await self._with_project(await self._described(spec, owner))
        async with self.deciding:
            await self.db.catch_up()
            self._require_name(wanted)
            bounds.require_few_left_jobs(self.db, wanted)
            bounds.require_start(self.db, wanted)
            return await self._store(None, await self._placed(wanted))

    async def change(self, old: Reservation, updates: Spec) -> Reservation:
        """Giving a part back is always allowed. Anything else is checked like a new reservation."""
        await self.db.catch_up()
        changes = _without_admins_fields(read_changes(updates, self.db.machine()))
        wanted = replace(old, **changes)
        if changes.keys() & {"where", "attrs", "count"}:
            wanted = self._with_all_matching(wanted)
        if wanted.image != old.image:
            wanted = await self._with_image(wanted)
        if (wanted.users, wanted.project) != (old.users, old.project) or not _is_part(wanted, old):
            wanted = await self._with_project(wanted)
        async with self.deciding:
            await self.db.catch_up()
            self._require_times(wanted, old)
            busy = self._require_room_for_jobs(wanted)
            if not _is_part(wanted, old):
                wanted = await self._placed(wanted)
            elif wanted.count:
                wanted = self._with_fewer_nodes(wanted, busy)
            if left := busy - set(wanted.nodes):
                raise refusal(f"jobs run in reservation {old.name} on {some_of(left)}")
            return await self._store(old, wanted)

    async def free_times(self, spec: Spec, user: str, is_bound: bool) -> dict[str, Any]:
        """If the user may not reserve it at all, the starts still say when the nodes are free."""
        given = {"start": self.db.clock.seconds(), "name": "free"} | spec
        wanted = replace(await self._described(given, user), name="", queue="")
        wanted = replace(wanted, start=max(wanted.start, self.db.clock.seconds()))
        if not is_bound:
            self.reservations.require_project(wanted.project)
        problem = None
        try:
            if is_bound:
                bounds.require_allowed(self.db)
                wanted = await self._with_project(wanted)
                self._require_bounds(wanted)
                bounds.require_start(self.db, wanted)
        except Unavailable:
            raise
        except Fault as fault:
            problem = str(fault)
        require_enough_nodes(wanted, self.db.machine())
        placement = Placement(self.db, wanted, with_rules=is_bound and not problem)
        starts = [period._asdict() for period in await self.searcher.run(placement.starts)]
        return {"starts": starts, "until": placement.until, "refusal": problem}

    async def replace_nodes(self) -> None:
        """Move reservations by count off sick nodes and maintenance, where that delays nobody."""
        db = self.db
        if not (db.synced and self._by_count.count(True)):
            return
        machine = db.machine()
        for name in [one.name for one in self._by_count[True] if self._lost_nodes(one, machine)]:
            async with self.deciding:
                old = db.reservations.get(name)
                if (
                    old
                    and old.owner
                    and old.count
                    and (lost := self._lost_nodes(old, db.machine()))
                ):
                    placement = Placement(db, old, with_rules=False)
                    new = await self.worker.run(partial(placement.with_spares, lost))
                    if new != old:
                        await db.write(partial(self._move, old, new))

    def _lost_nodes(self, one: Reservation, machine: Machine) -> list[str]:
        overriding = overlap.sharing_nodes(one, self._maintenance[True], self.db.clock.seconds())
        taken = {name for other, _ in overriding for name in other.nodes}
        return [*unfit(one, machine), *taken.intersection(one.nodes)]

    def _move(self, old: Reservation, new: Reservation) -> None:
        if self.db.reservations.get(old.name) == old:
            self.reservations.put(new)
            went = some_of(set(old.nodes) - set(new.nodes))
            self.notices.tell(new, f"was moved off {went}", with_extent=True)

    async def _described(self, spec: Spec, owner: str) -> Reservation:
        """The reservation that a spec asks for. Its `queue` is the one whose nodes it takes."""
        await self.db.catch_up()
        values = _without_admins_fields(read_new(spec, self.db.machine()))
        queue = own_queue_of(values["name"])
        parent = values.pop("queue", None)
        parent = "default" if parent in (None, queue) else parent
        if parent not in self.db.queues:
            hint = suggestion(parent, self.db.queues) or "; name one with -q"
            raise refusal(f"there is no queue {quoted(parent)} to take the nodes from{hint}")
        if self.db.queues[parent].only_leases:
            raise refusal(f"queue {parent} only leases its hosts, and those cannot be reserved")
        wanted = Reservation(res_id=0, owner=owner, parent_queue=parent, queue=queue, **values)
        return await self._with_image(self._with_all_matching(wanted))

    def _with_all_matching(self, wanted: Reservation) -> Reservation:
        """With `where` and no count, it takes every node of its queue that matches."""
        machine = self.db.machine()
        if wanted.where and not wanted.count:
            among = machine.in_queue(str(wanted.parent_queue)) & machine.in_service
            if why := why_too_few(machine, wanted.attrs, wanted.where, None, among):
                raise refusal(why)
            return replace(wanted, nodes=tuple(machine.names(among & suited(wanted, machine))))
        if not (wanted.count or wanted.nodes):
            raise refusal("name the nodes, or give a count")
        return wanted

    async def _with_image(self, wanted: Reservation) -> Reservation:
        """The image is looked up as for a job of the owner's, and keeps that version."""
        wanted = replace(wanted, boot_methods=(), disk_needed=0)
        if wanted.image:
            request = ResourceRequest(1, 0, str(wanted.owner), wanted.image)
            (reply,) = await self.db.system.call("check_requests", [request])
            if found := msgspec.convert(reply, CheckedRequest).image:
                needs = {"boot_methods": found.boot_methods, "disk_needed": found.disk_needed}
                wanted = replace(wanted, image=found.image, **needs)
        return with_lead(wanted, self.db.builder())

    async def _with_project(self, wanted: Reservation) -> Reservation:
        """One that names a project and no users is for its members. Any other is for its users."""
        if wanted.users or wanted.project not in self.db.projects:
            users = dict.fromkeys([str(wanted.owner), *(wanted.users or ())])
            wanted = replace(wanted, users=tuple(users))
        if len(wanted.users or ()) > MAX_USERS:
            raise refusal(f"a user's reservation may name {MAX_USERS} users at most", "use -A")
        manager = self.db.queue_manager
        await manager.call(
            "check_queue_members", wanted.parent_queue, wanted.users or [wanted.owner]
        )
        project = await manager.call("choose_project", wanted.owner, wanted.project)
        for guest in (wanted.users or ())[1:] if project in self.db.projects else ():
            await manager.call("choose_project", guest, project)  # Or they could not submit to it.
        return replace(wanted, project=project)

    async def _placed(self, wanted: Reservation) -> Reservation:
        self._require_bounds(wanted)
        require_enough_nodes(wanted, self.db.machine())
        return await self.worker.run(Placement(self.db, wanted).placed)

    def _with_fewer_nodes(self, wanted: Reservation, busy: set[str]) -> Reservation:
        lost = set(self._lost_nodes(wanted, self.db.machine()))
        best = sorted(wanted.nodes, key=lambda name: (name not in busy, name in lost))
        return replace(wanted, nodes=tuple(sorted(best[: wanted.count], key=natural_key)))

    def _require_bounds(self, wanted: Reservation) -> None:
        if wanted.parent_queue not in self.db.queues:
            raise refusal(f"queue {wanted.parent_queue} has been removed")
        bounds.require_bounds(self.db, wanted, wanted.count or len(wanted.nodes))

    def _require_name(self, wanted: Reservation) -> None:
        """Its queue must be its own, or the user would gain another's nodes or jobs."""
        db = self.db
        self.reservations.require_new(wanted.name)
        queue = wanted.own_queue
        if (
            (queue in db.queues and queue not in db.own_queues)
            or db.machine().in_queue(queue)
            or any(one.queue == queue for one in db.reservations.values())
            or any(job.queue == queue and job.user != wanted.owner for job in db.jobs.values())
        ):
            raise refusal(f"queue {queue} is in use", "choose another name")

    def _require_times(self, wanted: Reservation, old: Reservation) -> None:
        now = self.db.clock.seconds()
        if wanted.start != old.start:
            if old.start <= now:
                raise refusal(f"reservation {old.name} has begun, so its start cannot change")
            bounds.require_start(self.db, wanted)
        if wanted.end <= now:
            raise refusal(f"it would have ended already, at {wanted.shown(wanted.end)}")

    def _require_room_for_jobs(self, wanted: Reservation) -> set[str]:
        """Returns the nodes on which its jobs run. Those stay reserved, so that they count."""
        builder = self.db.builder()
        old = self.db.reservations.get(wanted.name, wanted)
        busy: set[str] = set()
        for job in running_in(self.db.jobs, wanted):
            nodes = [self.db.nodes[name] for name in job.location if name in old.nodes]
            due = max(map(builder.due_back, nodes), default=0)
            if wanted.end < min(due, old.end):
                raise refusal(f"job {job.id} may run in it until {wanted.shown(due)}")
            busy.update(node.name for node in nodes)
        if len(busy) > (wanted.count or len(wanted.nodes)):
            raise refusal(f"jobs run in reservation {wanted.name} on {counted(len(busy), 'node')}")
        return busy

    async def _store(self, old: Reservation | None, new: Reservation) -> Reservation:
        def store() -> Reservation:
            if self.db.reservations.get(new.name) != old:
                raise refusal(f"reservation {new.name} has just changed; try again")
            numbered = new if old else replace(new, res_id=self.db.next_id("res_id"))
            require_quota(self.db, numbered)
            return self.reservations.put(numbered)

        return await self.db.write(self.accounting_log.on_behalf_of(new.owner, store))


def _without_admins_fields(values: dict[str, Any]) -> dict[str, Any]:
    for field, kind in _FOR_ADMINS.items():
        if values.pop(field, None):
            raise Fault(f"permission denied: only admins may make a reservation {kind}")
    return values


def _is_part(new: Reservation, old: Reservation) -> bool:
    """Whether it takes no node, and no time, that the old one does not have."""
    if (new.image, new.project) != (old.image, old.project):
        return False
    if new.count and (new.attrs, new.where) != (old.attrs, old.where):
        return False
    has_fewer = (new.count or 0) <= len(old.nodes) and set(new.nodes) <= set(old.nodes)
    return has_fewer and old.start <= new.start and new.end <= old.end
