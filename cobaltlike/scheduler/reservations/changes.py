"""Making, changing and releasing reservations. Each of those is a transaction."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.jobs import ACTIVE, JobSummary
from cobaltlike.model.projects import may_use_reservation
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.hostlists import fold, some_of
from cobaltlike.parsing.local_time import as_moment, zone_named
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import counted, natural_key, quoted, suggestion
from cobaltlike.planner.explain import why_too_few
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.scheduler.cobalt_views import reservation_view
from cobaltlike.scheduler.reservations import overlap
from cobaltlike.scheduler.reservations.clashes import Clash
from cobaltlike.scheduler.reservations.notices import Notices
from cobaltlike.scheduler.reservations.specs import (
    READERS,
    own_queue_of,
    read_changes,
    read_new,
    refusal,
)
from cobaltlike.scheduler.state import SchedulerState

MAX_RESERVATIONS = 1000

_LONGEST_CYCLE_S = 366 * 86400


class Reservations:
    """Adds, changes, ends and checks reservations."""

    def __init__(self, db: SchedulerState, notices: Notices) -> None:
        self._db = db
        self._notices = notices
        self._table = db.reservations
        self.view = reservation_view(db.clock)

    def select(self, specs: list[Spec]) -> list[Reservation]:
        found = self.view.select(self._table, specs)
        return sorted(found, key=lambda one: (one.start, one.name))

    def add(self, specs: list[Spec]) -> list[Reservation]:
        return [self._add(spec) for spec in specs]

    def update(self, specs: list[Spec], updates: Spec, caller: Caller) -> list[Reservation]:
        """Its users may only give up a window of a recurring reservation."""
        matches = self.own(specs, caller)
        skips_window = updates.keys() <= {"start", "defer"} and updates.get("defer", True)
        if matches and not (caller.is_admin or skips_window):
            raise Fault("permission denied: only admins may change an admin's reservation")
        return [self._update(reservation, updates, caller) for reservation in matches]

    def release(self, specs: list[Spec], caller: Caller) -> list[Reservation]:
        """A project's leads may release the users' reservations that take of its quota."""
        matches = self.select(specs)
        for one in matches:
            project = self._db.projects.get(one.project or "")
            if not (one.owner and project and caller.name in project.leads):
                _require_own(one, caller)
            if one.cycle_s and not caller.is_admin:
                raise Fault(f"permission denied: {one.name} recurs; you may skip a window")
            if one.owner and not caller.is_admin and (jobs := running_in(self._db.jobs, one)):
                raise refusal(
                    f"job {jobs[0].id} runs in reservation {one.name}",
                    "wait for it or delete it, or give back the other nodes with setres -m -N",
                )
            if one.owner not in (None, caller.name):
                self._notices.tell(one, f"was released by {caller.name}")
            self._table.delete(one.name)
        return matches

    def own(self, specs: list[Spec], caller: Caller) -> list[Reservation]:
        matches = self.select(specs)
        for one in matches:
            _require_own(one, caller)
        return matches

    def require_new(self, name: str) -> None:
        if name in self._table:
            raise refusal(f"Error: a reservation named '{name}' already exists")
        if len(self._table) >= MAX_RESERVATIONS:
            raise refusal(f"there may be {MAX_RESERVATIONS:,} reservations at most")

    def require_project(self, name: str | None) -> None:
        """A misspelt project would leave the reservation open to all."""
        projects = self._db.projects
        if name and projects and name not in projects:
            raise refusal(f"there is no project {quoted(name)}{suggestion(name, projects)}")

    def put(self, reservation: Reservation, override: bool = False) -> Reservation:
        """Store one whose nodes have been chosen, unless it overlaps another."""
        self._require_nodes(reservation, override)
        if reservation.queue and reservation.queue not in self._db.queues:
            self._db.own_queues.put(reservation.queue, True)
        return self._table.put(reservation.name, reservation)

    def roll(self) -> None:
        """Drop those that are over, and move recurring ones on."""
        now = self._db.clock.seconds()
        for reservation in [one for one in self._table.values() if one.end <= now]:
            if reservation.cycle_s:
                self._move_on(reservation, now)
            else:
                self._table.delete(reservation.name)

    def short_of_nodes(self) -> list[str]:
        """The names of the admins' reservations by node count that have a sick node."""
        machine = self._db.machine()
        by_count = (one for one in self._table.values() if one.count and not one.owner)
        return [one.name for one in by_count if unfit(one, machine)]

    def with_healthy_nodes(self, names: Iterable[str]) -> Iterator[Reservation]:
        """These reservations with sick nodes replaced, where a healthy one is available."""
        builder = self._db.builder()
        for one in filter(None, map(self._table.get, names)):
            if one.count and (sick := unfit(one, builder.machine)):
                chosen = overlap.choose_nodes(one, builder, self._ruled_out(one))
                if spares := [name for name in chosen if name not in one.nodes][: len(sick)]:
                    nodes = {*one.nodes, *spares} - set(sick[-len(spares) :])
                    yield replace(one, nodes=tuple(sorted(nodes, key=natural_key)))

    def warnings(self) -> Iterator[str]:
        builder = self._db.builder()
        now = self._db.clock.seconds()
        for one in self.select([{}]):
            nodes = list(filter(None, map(self._db.nodes.get, one.nodes)))
            if one.queue and (out := set(one.nodes) - {n.name for n in nodes if n.in_service}):
                yield f"reservation '{one.name}' has nodes that are out of service: {fold(out)}"
            late = {
                node.allocation.jobid
                for node in nodes
                if node.allocation
                and builder.due_back(node) > max(one.start - one.lead_s, now)
                and not self._is_harmless(node.allocation.jobid, one)
            }
            for jobid in sorted(late):
                yield f"job {jobid} may run into reservation '{one.name}'"
            if one.is_maintenance:
                for other, time in overlap.sharing_nodes(one, self._table.values(), now):
                    yield f"maintenance '{one.name}' overrides {_meeting(one, other, time, now)}"

    def _is_harmless(self, jobid: str, reservation: Reservation) -> bool:
        """Whether a job belongs in the reservation, or will give way to it."""
        job = self._db.jobs.get(int(jobid)) if jobid.isdecimal() else None
        if job is None:
            return False
        is_charged = may_use_reservation(self._db.projects, reservation.project, job.project)
        return job.preemptable or (is_charged and reservation.is_for(job.queue, job.user))

    def _add(self, spec: Spec) -> Reservation:
        values = read_new(spec, self._db.machine())
        self.require_new(values["name"])
        self.require_project(values.get("project"))
        override = values.pop("override", False)
        if values.pop("maintenance", False):
            values["queue"] = None
        elif not values.get("queue"):
            values["queue"] = own_queue_of(values["name"])
        reservation = Reservation(res_id=self._db.next_id("res_id"), **values)
        return self._save(self._with_all_matching(reservation), override)

    def _update(self, old: Reservation, updates: Spec, caller: Caller) -> Reservation:
        given = fields.read(updates, {"start": READERS["start"]}, Code.RESERVATION)
        start = given.get("start")
        is_userres = updates.keys() == {"start"} and _is_cycle_later(old, start)
        if updates.get("defer") or is_userres or not caller.is_admin:
            old = self._defer(old, start)
            updates = {key: updates[key] for key in updates.keys() - {"start", "defer"}}
            if not updates:
                return old
        changes = read_changes(updates, self._db.machine())
        override = changes.pop("override", False)
        new = replace(old, **changes)
        if new.project != old.project:
            self.require_project(new.project)
        if changes.keys() & {"where", "attrs"}:
            new = self._with_all_matching(new)
        new = self._save(new, override)
        if new != old and old.owner not in (None, caller.name):
            self._notices.tell(new, f"was changed by {caller.name}", with_extent=True)
        return new

    def _with_all_matching(self, reservation: Reservation) -> Reservation:
        """With `where` and no count, it takes every node that matches, in service or not."""
        if reservation.count or not reservation.where:
            return reservation
        machine = self._db.machine()
        if why := why_too_few(machine, reservation.attrs, reservation.where, None):
            raise refusal(why)
        return replace(reservation, nodes=tuple(machine.names(suited(reservation, machine))))

    def _save(self, reservation: Reservation, override: bool) -> Reservation:
        now = self._db.clock.seconds()
        builder = self._db.builder()
        self._check(reservation, now)
        if reservation.cycle_s and not reservation.cycle_id:
            reservation = replace(reservation, cycle_id=self._db.next_id("cycle_id"))
        first = next(reservation.windows(now))
        reservation = with_lead(replace(reservation, start=first.start), builder)
        if reservation.count:
            reservation = replace(reservation, nodes=self._choose(reservation, builder))
        return self.put(reservation, override)

    def _check(self, reservation: Reservation, now: float) -> None:
        cycle_s = reservation.cycle_s
        if cycle_s and reservation.owner:
            raise refusal(f"reservation {reservation.name} is a user's own, and cannot recur")
        if cycle_s and cycle_s < reservation.duration_s:
            raise refusal(f"a cycle of {as_words(cycle_s)} is shorter than the duration")
        if cycle_s and cycle_s > _LONGEST_CYCLE_S:
            raise refusal("a cycle may be 366 days at most")
        if not cycle_s and reservation.end <= now:
            raise refusal(f"it would have ended already, at {as_moment(reservation.end, now)}")
        if reservation.queue is None and (reservation.users or reservation.image):
            raise refusal("maintenance runs no jobs, so it takes neither users nor an image")
        try:
            overlap.require_sound_clock(reservation)
        except ValueError as error:
            raise refusal(f"{error}; choose another time of day for the recurrence") from None

    def _require_nodes(self, one: Reservation, override: bool) -> None:
        if not one.nodes:
            raise refusal("name the nodes, or give a count")
        if unknown := set(one.nodes) - self._db.nodes.keys():
            raise refusal(f"there is no node {some_of(unknown)}")
        if override and not one.is_maintenance:
            raise refusal("only maintenance may override other reservations")
        now = self._db.clock.seconds()
        old = self._table.get(one.name)
        others = [o for o in self._table.values() if not _overrides(one, o, override)]
        for other, time in overlap.sharing_nodes(one, others, now):
            if old and any(overlap.sharing_nodes(old, [other], now)):
                continue  # One of the two is maintenance, and has overridden the other before.
            problem = f"reservation '{one.name}' would overlap {_meeting(one, other, time, now)}"
            can_override = _overrides(one, other, override=True)
            hint = "add --override to go first, and its users are told" if can_override else ""
            machine = self._db.machine()
            raise Clash(problem, hint, one, others, machine, machine.mask(one.nodes))

    def _choose(self, reservation: Reservation, builder: RequestBuilder) -> tuple[str, ...]:
        nodes = overlap.choose_nodes(reservation, builder, self._ruled_out(reservation))
        if len(nodes) == reservation.count:
            return tuple(nodes)
        wanted = suited(reservation, builder.machine)
        names = [
            f"'{one.name}'"
            for one in self._overlapping(reservation)
            if builder.machine.mask(one.nodes) & wanted
        ]
        why = f"; it would overlap reservation {', '.join(names)}" if names else ""
        kind = counted(reservation.count or 0, "node")
        if reservation.attrs or reservation.where:
            kind += " with these attributes"
            lack = why_too_few(
                builder.machine, reservation.attrs, reservation.where, reservation.count
            )
            why = f"; {lack}" if lack else why
        problem = f"it needs {kind}, and only {len(nodes)} in service can be had{why}"
        machine = builder.machine
        eligible = wanted & machine.in_service
        raise Clash(problem, "", reservation, self._table.values(), machine, eligible)

    def _ruled_out(self, reservation: Reservation) -> Iterator[str]:
        """The nodes that others have at that time, and those that do not suit it."""
        machine = self._db.machine()
        unsuited = machine.names(machine.in_service & ~suited(reservation, machine))
        return chain(unsuited, *(other.nodes for other in self._overlapping(reservation)))

    def _overlapping(self, reservation: Reservation) -> list[Reservation]:
        now = self._db.clock.seconds()
        return [other for other, _ in overlap.overlapping(reservation, self._table.values(), now)]

    def _defer(self, reservation: Reservation, start: float | None) -> Reservation:
        """Cobalt's clients name the next `start`, by a fixed cycle, and may repeat their call."""
        if not reservation.cycle_s:
            raise refusal(f"{reservation.name} does not recur, so it has no next window")
        if start and abs(start - reservation.start) < reservation.cycle_s / 2:
            return reservation
        return self._move_on(reservation, reservation.end)

    def _move_on(self, reservation: Reservation, after: float) -> Reservation:
        start = next(reservation.windows(after)).start
        res_id = self._db.next_id("res_id")
        moved = replace(reservation, start=start, res_id=res_id)
        return self._table.put(moved.name, with_lead(moved, self._db.builder()))


def with_lead(reservation: Reservation, builder: RequestBuilder) -> Reservation:
    if reservation.image is None:
        return replace(reservation, lead_s=0)
    leads_s = (builder.costs.lead_s(pool, reservation.image) for pool in builder.machine.pools)
    return replace(reservation, lead_s=max(leads_s, default=0))


def running_in(jobs: Mapping[int, JobSummary], reservation: Reservation) -> list[JobSummary]:
    """For a reservation whose queue is its own."""
    return [job for job in jobs.values() if job.queue == reservation.queue and job.state in ACTIVE]


def suited(reservation: Reservation, machine: Machine) -> int:
    """The nodes that it could have, in service or not."""
    nodes = machine.having(reservation.attrs) & machine.meeting(reservation.where)
    if reservation.parent_queue:
        nodes &= machine.in_queue(reservation.parent_queue)
        nodes &= machine.booting_by(reservation.boot_methods)
        nodes &= machine.with_room_for(reservation.disk_needed)
    return nodes


def unfit(reservation: Reservation, machine: Machine) -> list[str]:
    usable = machine.in_service & suited(reservation, machine)
    fit = machine.mask(reservation.nodes) & usable
    if fit.bit_count() == len(reservation.nodes):
        return []
    names = set(machine.names(fit))
    return [name for name in reservation.nodes if name not in names]


def _require_own(one: Reservation, caller: Caller) -> None:
    """Raise Fault unless it is the caller's: as its owner, or as a user of an admin's."""
    entitled = (one.owner,) if one.owner else one.users or ()
    if not (caller.is_admin or caller.name in entitled):
        raise Fault(f"permission denied: reservation {one.name} is not yours")


def _overrides(one: Reservation, other: Reservation, override: bool) -> bool:
    return one.is_maintenance and not other.is_maintenance and (override or bool(other.owner))


def _meeting(one: Reservation, other: Reservation, time: float, now: float) -> str:
    shared = fold(set(other.nodes) & set(one.nodes))
    return f"reservation '{other.name}' on {shared} at {as_moment(time, now)}"


def _is_cycle_later(reservation: Reservation, start: float | None) -> bool:
    """Whether `start` is what Cobalt's userres sends, which says nothing else of its purpose.

    It adds the cycle to the start that it saw. In a repeated call, that was the window before.
    """
    if not (reservation.cycle_s and start):
        return False
    seen = [reservation.start]
    if reservation.keeps_local_time:
        zone = zone_named(reservation.zone)
        seen.append(reservation.wall_start(-1).replace(tzinfo=zone).timestamp())
    return any(abs(earlier + reservation.cycle_s - start) < 1 for earlier in seen)
