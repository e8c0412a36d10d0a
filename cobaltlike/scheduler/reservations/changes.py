"""Making, changing and releasing reservations. Each of those is a transaction."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.fields import optional
from cobaltlike.parsing.hostlists import fold, some_of
from cobaltlike.parsing.local_time import as_moment, zone_named
from cobaltlike.parsing.queries import ANY, Spec
from cobaltlike.parsing.text import counted, natural_key, quoted, suggestion
from cobaltlike.parsing.where import parse_where
from cobaltlike.planner.explain import check_where, why_too_few
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.scheduler.cobalt_views import reservation_view
from cobaltlike.scheduler.reservations import overlap
from cobaltlike.scheduler.state import SchedulerState

MAX_RESERVATIONS = 1000

_LONGEST_CYCLE_S = 366 * 86400
_LAST_INSTANT = 32_000_000_000


def _instant(value: Any) -> float:
    epoch = fields.number(value)
    if not 0 < epoch < _LAST_INSTANT:
        raise ValueError(f"{quoted(value)} is not a time in seconds since 1970")
    return epoch


def _length(value: Any) -> float:
    seconds = fields.seconds(value)
    if seconds < 1:
        raise ValueError("this must be a second or more")
    return seconds


def _zone(value: Any) -> str:
    return str(zone_named(fields.line(value)))


def _where(value: Any) -> str:
    return parse_where(fields.text(value)).text


_READERS: fields.Readers = {
    "start": ("start", _instant),
    "duration": ("duration_s", _length),
    "cycle": ("cycle_s", optional(_length)),
    "timezone": ("zone", optional(_zone)),
    "partitions": ("nodes", optional(fields.colon_set(fields.name), ())),
    "nodecount": ("count", optional(fields.positive)),
    "attrs": ("attrs", optional(fields.attributes, {})),
    "where": ("where", optional(_where, "")),
    "users": ("users", optional(fields.colon_set(fields.account))),
    "project": ("project", optional(fields.line)),
    "kernel": ("image", optional(fields.image)),
    "block_passthrough": ("block_passthrough", optional(fields.flag, False)),
}
_AT_CREATION: fields.Readers = {
    "name": ("name", fields.name),
    "queue": ("queue", optional(fields.name)),
    "maintenance": ("maintenance", optional(fields.flag, False)),
}


class Reservations:
    """Adds, changes, ends and checks reservations."""

    def __init__(self, db: SchedulerState) -> None:
        self._db = db
        self._table = db.reservations
        self.view = reservation_view(db.clock)

    def select(self, specs: list[Spec]) -> list[Reservation]:
        found = self.view.select(self._table, specs)
        return sorted(found, key=lambda one: (one.start, one.name))

    def add(self, specs: list[Spec]) -> list[Reservation]:
        return [self._add(spec) for spec in specs]

    def update(self, specs: list[Spec], updates: Spec, caller: Caller) -> list[Reservation]:
        """Its users may only give up a window of a recurring reservation."""
        matches = self._own(specs, caller)
        if updates.get("defer") or not caller.is_admin:
            given = fields.read(updates, {"start": _READERS["start"]}, Code.RESERVATION)
            start = given.get("start")
            updates = {key: updates[key] for key in updates.keys() - {"start", "defer"}}
            if updates and not caller.is_admin:
                raise Fault("permission denied: only admins may change a reservation")
            matches = [self._defer(reservation, start) for reservation in matches]
            if not updates:
                return matches
        _refuse_unknown(updates, {*_READERS, "defer"})
        changes = fields.read(updates, _READERS, Code.RESERVATION)
        self._check_where(changes)
        if changes.get("nodes"):
            changes = {"count": None, "attrs": {}, "where": ""} | changes
        if updates.get("users") == ANY:
            changes["users"] = None
        changed = (replace(reservation, **changes) for reservation in matches)
        if changes.keys() & {"where", "attrs"}:
            changed = (self._with_all_matching(reservation) for reservation in changed)
        return list(map(self._save, changed))

    def release(self, specs: list[Spec], caller: Caller) -> list[Reservation]:
        matches = self._own(specs, caller)
        for reservation in matches:
            if reservation.cycle_s and not caller.is_admin:
                raise Fault(f"permission denied: {reservation.name} recurs; you may skip a window")
            self._table.delete(reservation.name)
        return matches

    def roll(self) -> None:
        """Drop those that are over, and move recurring ones on."""
        now = self._db.clock.seconds()
        for reservation in [one for one in self._table.values() if one.end <= now]:
            if reservation.cycle_s:
                self._move_on(reservation, now)
            else:
                self._table.delete(reservation.name)

    def short_of_nodes(self) -> list[str]:
        """The names of the reservations by node count that have a sick node."""
        machine = self._db.machine()
        return [one.name for one in self._table.values() if one.count and _unfit(one, machine)]

    def with_healthy_nodes(self, names: Iterable[str]) -> Iterator[Reservation]:
        """These reservations with sick nodes replaced, where a healthy one is available."""
        builder = self._db.builder()
        for one in filter(None, map(self._table.get, names)):
            if one.count and (sick := _unfit(one, builder.machine)):
                healthy = overlap.choose_nodes(one, builder, self._ruled_out(one))
                if set(healthy) - set(one.nodes):
                    nodes = sorted([*healthy, *sick][: one.count], key=natural_key)
                    yield replace(one, nodes=tuple(nodes))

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
                and not self._is_inside(node.allocation.jobid, one)
            }
            for jobid in sorted(late):
                yield f"job {jobid} may run into reservation '{one.name}'"

    def _is_inside(self, jobid: str, reservation: Reservation) -> bool:
        job = self._db.jobs.get(int(jobid)) if jobid.isdecimal() else None
        return job is not None and reservation.is_for(job.queue, job.user)

    def _add(self, spec: Spec) -> Reservation:
        readers = _READERS | _AT_CREATION
        _refuse_unknown(
            {key: value for key, value in spec.items() if value != ANY}, {*readers, "tag"}
        )
        values = fields.read(spec, readers, Code.RESERVATION, ["name", "start", "duration"])
        name = values["name"]
        if name in self._table:
            raise _refusal(f"Error: a reservation named '{name}' already exists")
        if len(self._table) >= MAX_RESERVATIONS:
            raise _refusal(f"there may be {MAX_RESERVATIONS:,} reservations at most")
        if values.pop("maintenance", False):
            values["queue"] = None
        elif not values.get("queue"):
            values["queue"] = fields.read({"name": f"R.{name}"}, readers, Code.RESERVATION)["name"]
        if values.get("nodes") and (values.get("count") or values.get("attrs")):
            raise _refusal("name the nodes, or give a count and attributes, but not both")
        self._check_where(values)
        reservation = Reservation(res_id=self._db.next_id("res_id"), **values)
        return self._save(self._with_all_matching(reservation))

    def _check_where(self, values: dict[str, Any]) -> None:
        if values.get("where") and values.get("nodes"):
            raise _refusal("name the nodes, or choose them with 'where', but not both")
        try:
            check_where(self._db.machine(), values.get("where", ""))
        except ValueError as error:
            raise _refusal(f"where: {error}") from None

    def _with_all_matching(self, reservation: Reservation) -> Reservation:
        """With `where` and no count, it takes every node that matches, in service or not."""
        if reservation.count or not reservation.where:
            return reservation
        machine = self._db.machine()
        if why := why_too_few(machine, reservation.attrs, reservation.where, None):
            raise _refusal(why)
        return replace(reservation, nodes=tuple(machine.names(_suited(reservation, machine))))

    def _save(self, reservation: Reservation) -> Reservation:
        now = self._db.clock.seconds()
        builder = self._db.builder()
        self._check(reservation, now)
        if reservation.cycle_s and not reservation.cycle_id:
            reservation = replace(reservation, cycle_id=self._db.next_id("cycle_id"))
        first = next(reservation.windows(now))
        reservation = self._with_lead(replace(reservation, start=first.start), builder)
        if reservation.count:
            reservation = replace(reservation, nodes=self._choose(reservation, builder))
        self._require_nodes(reservation, now)
        if reservation.queue and reservation.queue not in self._db.queues:
            self._db.own_queues.put(reservation.queue, True)
        return self._table.put(reservation.name, reservation)

    def _check(self, reservation: Reservation, now: float) -> None:
        cycle_s = reservation.cycle_s
        if cycle_s and cycle_s < reservation.duration_s:
            raise _refusal(f"a cycle of {as_words(cycle_s)} is shorter than the duration")
        if cycle_s and cycle_s > _LONGEST_CYCLE_S:
            raise _refusal("a cycle may be 366 days at most")
        if not cycle_s and reservation.end <= now:
            raise _refusal(f"it would have ended already, at {as_moment(reservation.end, now)}")
        if reservation.queue is None and (reservation.users or reservation.image):
            raise _refusal("maintenance runs no jobs, so it takes neither users nor an image")
        try:
            overlap.require_sound_clock(reservation)
        except ValueError as error:
            raise _refusal(f"{error}; choose another time of day for the recurrence") from None

    def _require_nodes(self, reservation: Reservation, now: float) -> None:
        if not reservation.nodes:
            raise _refusal("name the nodes, or give a count")
        if unknown := set(reservation.nodes) - self._db.nodes.keys():
            raise _refusal(f"there is no node {some_of(unknown)}")
        nodes = set(reservation.nodes)
        others = (other for other in self._table.values() if not nodes.isdisjoint(other.nodes))
        for other, time in overlap.overlapping(reservation, others, now):
            shared = fold(set(other.nodes) & set(reservation.nodes))
            raise _refusal(
                f"reservation '{reservation.name}' would overlap reservation '{other.name}' "
                f"on {shared} at {as_moment(time, now)}"
            )

    def _choose(self, reservation: Reservation, builder: RequestBuilder) -> tuple[str, ...]:
        nodes = overlap.choose_nodes(reservation, builder, self._ruled_out(reservation))
        if len(nodes) == reservation.count:
            return tuple(nodes)
        suited = _suited(reservation, builder.machine)
        names = [
            f"'{one.name}'"
            for one in self._overlapping(reservation)
            if builder.machine.mask(one.nodes) & suited
        ]
        why = f"; it would overlap reservation {', '.join(names)}" if names else ""
        kind = counted(reservation.count or 0, "node")
        if reservation.attrs or reservation.where:
            kind += " with these attributes"
            lack = why_too_few(
                builder.machine, reservation.attrs, reservation.where, reservation.count
            )
            why = f"; {lack}" if lack else why
        raise _refusal(f"it needs {kind}, and only {len(nodes)} in service can be had{why}")

    def _ruled_out(self, reservation: Reservation) -> Iterator[str]:
        """The nodes that others have at that time, and those that do not match its `where`."""
        machine = self._db.machine()
        unsuited = machine.names(machine.in_service & ~machine.meeting(reservation.where))
        return chain(unsuited, *(other.nodes for other in self._overlapping(reservation)))

    def _overlapping(self, reservation: Reservation) -> list[Reservation]:
        now = self._db.clock.seconds()
        return [other for other, _ in overlap.overlapping(reservation, self._table.values(), now)]

    def _with_lead(self, reservation: Reservation, builder: RequestBuilder) -> Reservation:
        if reservation.image is None:
            return replace(reservation, lead_s=0)
        leads_s = (builder.costs.lead_s(pool, reservation.image) for pool in builder.machine.pools)
        return replace(reservation, lead_s=max(leads_s, default=0))

    def _defer(self, reservation: Reservation, start: float | None) -> Reservation:
        """Cobalt's clients name the next `start`, by a fixed cycle, and may repeat their call."""
        if not reservation.cycle_s:
            raise _refusal(f"{reservation.name} does not recur, so it has no next window")
        if start and abs(start - reservation.start) < reservation.cycle_s / 2:
            return reservation
        return self._move_on(reservation, reservation.end)

    def _move_on(self, reservation: Reservation, after: float) -> Reservation:
        start = next(reservation.windows(after)).start
        res_id = self._db.next_id("res_id")
        moved = replace(reservation, start=start, res_id=res_id)
        return self._table.put(moved.name, self._with_lead(moved, self._db.builder()))

    def _own(self, specs: list[Spec], caller: Caller) -> list[Reservation]:
        matches = self.select(specs)
        for reservation in matches:
            if not (caller.is_admin or caller.name in (reservation.users or ())):
                raise Fault(f"permission denied: reservation {reservation.name} is not yours")
        return matches


def _suited(reservation: Reservation, machine: Machine) -> int:
    return machine.having(reservation.attrs) & machine.meeting(reservation.where)


def _unfit(reservation: Reservation, machine: Machine) -> list[str]:
    usable = machine.in_service & _suited(reservation, machine)
    fit = machine.mask(reservation.nodes) & usable
    if fit.bit_count() == len(reservation.nodes):
        return []
    names = set(machine.names(fit))
    return [name for name in reservation.nodes if name not in names]


def _refuse_unknown(spec: Spec, known: set[str]) -> None:
    if unknown := spec.keys() - known:
        key = min(unknown)
        raise _refusal(f"a reservation's {quoted(key)} cannot be set{suggestion(key, known)}")


def _refusal(message: str) -> Fault:
    return Fault(message, Code.RESERVATION)
