"""The scheduler's methods for reservations."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from twisted.internet.defer import DeferredLock

from cobaltlike.accounting.log import AccountingLog
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.log import log
from cobaltlike.component.rpc.decorators import automatic, exposed
from cobaltlike.component.store.store import Store
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.queries import ANY, Spec, keys_of
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.scheduler.reservations.accounting import keep_accounts
from cobaltlike.scheduler.reservations.changes import Reservations
from cobaltlike.scheduler.reservations.clashes import Clash
from cobaltlike.scheduler.reservations.notices import Notices
from cobaltlike.scheduler.reservations.self_service import SelfService
from cobaltlike.scheduler.reservations.specs import refusal
from cobaltlike.scheduler.reservations.sync import ReservationSync
from cobaltlike.scheduler.reservations.unused import UnusedReservations
from cobaltlike.scheduler.state import SchedulerState


class ReservationsApi:
    """Makes, lists, changes and ends reservations, and says when nodes are free for one."""

    def __init__(
        self,
        db: SchedulerState,
        store: Store,
        deciding: DeferredLock,
        accounting_log: AccountingLog,
    ) -> None:
        self._db = db
        self._deciding = deciding
        self._accounting_log = accounting_log
        self._notices = Notices(db, store)
        self._reservations = Reservations(db, self._notices)
        self._sync = ReservationSync(db, self._reservations)
        self._unused = UnusedReservations(db, self._notices)
        self._searcher = store.another_worker()
        workers = store.another_worker(), self._searcher
        self._self_service = SelfService(
            db, self._reservations, self._notices, deciding, accounting_log, *workers
        )
        keep_accounts(db, accounting_log, db.clock)

    def stop(self) -> None:
        for part in (self._sync, self._unused, self._notices):
            part.reconciler.stop()

    @exposed(Role.USER)
    async def add_reservations(
        self, specs: list[Spec], user: str | None = None, *, caller: Caller
    ) -> list[Spec]:
        """Reserve `partitions`, or a `nodecount` with `where`. One that overlaps is refused.

        A user may add one at a time, within the site's bounds, from the nodes of its `queue`.
        """
        keys = keys_of([*specs, dict.fromkeys(["res_id", "resource_list"])])
        if caller.is_admin:
            await self._require_images(specs)
            added = await self._write(user, partial(self._reservations.add, specs))
        elif len(specs) > 1:
            raise refusal("a user makes one reservation in each call")
        else:
            added = [await self._self_service.add(spec, caller.name) for spec in specs]
        return await self._settled("made", user, added, keys)

    @exposed(Role.USER)
    async def get_reservations(self, specs: list[Spec]) -> list[Spec]:
        """The matching reservations. A recurring one has its present or next `start`."""
        return self._report(self._reservations.select(specs), keys_of(specs))

    @exposed(Role.USER)
    async def set_reservations(
        self, specs: list[Spec], updates: Spec, user: str | None = None, *, caller: Caller
    ) -> list[Spec]:
        """Change the matching reservations. With `defer`, which their users may, skip a window.

        A user may change one that they have made.
        """
        keys = keys_of(specs)
        matches = self._reservations.own(specs, caller)
        if caller.is_admin:
            await self._require_images([updates])
        if caller.is_admin or updates.get("defer") or not any(one.owner for one in matches):
            update = partial(self._reservations.update, specs, updates, caller)
            changed = await self._write(user, update)
        elif len(matches) > 1:
            raise refusal("a user changes one reservation in each call")
        else:
            changed = [await self._self_service.change(matches[0], updates)]
        return await self._settled("changed", user, changed, keys)

    @exposed(Role.USER)
    async def del_reservations(
        self, specs: list[Spec], user: str | None = None, *, caller: Caller
    ) -> list[Spec]:
        """End the matching reservations. Owners may, and users of an admin's unless it recurs."""
        keys = keys_of(specs)
        released = await self._write(user, partial(self._reservations.release, specs, caller))
        return await self._settled("released", user, released, keys)

    @exposed(Role.USER)
    async def release_reservations(
        self, specs: list[Spec], user: str | None = None, *, caller: Caller
    ) -> list[Spec]:
        """End the matching reservations. Their running jobs go on. Users may end their own."""
        for one in self._reservations.select(specs):
            if not (caller.is_admin or one.owner):
                raise Fault(f"permission denied: an admin made reservation {one.name}; see userres")
        return await self.del_reservations(specs, user, caller=caller)

    @exposed(Role.USER)
    async def get_free_times(
        self, spec: Spec, user: str | None = None, *, caller: Caller
    ) -> dict[str, Any]:
        """When this user could start the reservation that `spec` describes, from its `start` on.

        The reply has `starts`, a list of periods with their `first` and `last` start. It looks
        `until` a time. `refusal` says why the user may not reserve this at any time, or is nil.
        """
        is_bound = not caller.is_admin or user != caller.name
        return await self._self_service.free_times(spec, str(user), is_bound)

    @exposed(Role.USER)
    async def get_reservation_notices(self, user: str | None = None) -> list[dict[str, Any]]:
        """What others have lately done to your reservations: its `time`, `name` and `text`."""
        return [
            {"time": one.time, "name": one.reservation, "text": one.text}
            for one in self._notices.of(str(user))
        ]

    @exposed(Role.USER)
    async def check_reservations(self) -> str:
        """A line for each thing that may keep a reservation from having its nodes."""
        await self._db.catch_up()
        return "".join(f"Warning: {warning}\n" for warning in self._reservations.warnings())

    @exposed(Role.USER)
    async def get_next_res_id(self) -> int:
        """The id that the next reservation, or the next window of one, will get."""
        return self._db.counters.get("res_id", 0) + 1

    @exposed(Role.USER)
    async def get_next_cycle_id(self) -> int:
        """The id that the next recurring reservation will get."""
        return self._db.counters.get("cycle_id", 0) + 1

    @exposed(Role.ADMIN)
    async def set_res_id(self, id_num: int) -> None:
        """Raise the next reservation id."""
        await self._db.write(lambda: self._db.skip_to("res_id", id_num))

    @exposed(Role.ADMIN)
    async def set_cycle_id(self, id_num: int) -> None:
        """Raise the next cycle id."""
        await self._db.write(lambda: self._db.skip_to("cycle_id", id_num))

    @exposed(Role.ADMIN)
    async def force_res_id(self, id_num: int) -> None:
        """Set the next reservation id, even to one that has been used."""
        await self._db.write(lambda: self._db.skip_to("res_id", id_num, force=True))

    @exposed(Role.ADMIN)
    async def force_cycle_id(self, id_num: int) -> None:
        """Set the next cycle id, even to one that has been used."""
        await self._db.write(lambda: self._db.skip_to("cycle_id", id_num, force=True))

    @automatic(period=15)
    async def keep_reservations(self) -> None:
        """Replace the sick nodes of users' reservations, and compare the rest with what is due."""
        self._sync.poke()
        self._notices.poke()
        await self._self_service.replace_nodes()

    async def _write(
        self, user: str | None, transaction: Callable[[], list[Reservation]]
    ) -> list[Reservation]:
        try:
            async with self._deciding:
                await self._db.catch_up()
                return await self._db.write(self._accounting_log.on_behalf_of(user, transaction))
        except Clash as clash:
            now = self._db.clock.seconds()
            raise await self._searcher.run(partial(clash.with_advice, now)) from None

    async def _settled(
        self, verb: str, user: str | None, changed: list[Reservation], keys: list[str]
    ) -> list[Spec]:
        for one in changed:
            log.info("reservation {name} {verb} by {user}", name=one.name, verb=verb, user=user)
        if any(one.is_maintenance for one in changed):
            with suppress(Unavailable):  # The change is stored, and this is tried again.
                await self._self_service.replace_nodes()
        await self._sync.settle()
        return self._report(changed, keys)

    async def _require_images(self, specs: list[Spec]) -> None:
        for image in {
            str(spec["kernel"]) for spec in specs if spec.get("kernel") not in (None, "", ANY)
        }:
            known = await self._db.system.call("list_images")
            if image not in known:
                raise Fault(
                    f"there is no image {quoted(image)}{suggestion(image, known)}", Code.RESERVATION
                )

    def _report(self, reservations: list[Reservation], keys: list[str]) -> list[Spec]:
        return self._reservations.view.report(reservations, keys, lambda user: True)
