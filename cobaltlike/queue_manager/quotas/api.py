"""The queue-manager's methods for quotas."""

from typing import Any

from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.rpc.decorators import exposed
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.quotas import EVERY_USER, Holder
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing import fields
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.planner.usage_history import UsageHistory
from cobaltlike.queue_manager.projects.membership import Memberships
from cobaltlike.queue_manager.quotas.changes import QUOTA_KEYS, quota_fields, set_quota
from cobaltlike.queue_manager.quotas.charges import keep_charges, replace_reservations
from cobaltlike.queue_manager.quotas.checks import quota_use
from cobaltlike.queue_manager.quotas.report import quota_report
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock


class QuotasApi:
    """Reports and changes quotas."""

    def __init__(
        self,
        db: QueueManagerState,
        directory: Directory,
        memberships: Memberships,
        settings: Settings,
        clock: Clock,
    ) -> None:
        self._db = db
        self._directory = directory
        self._memberships = memberships
        self._half_life_s = settings.scheduler.half_life_s
        self._clock = clock
        keep_charges(db, clock)

    @exposed(Role.USER)
    async def get_quotas(self, whose: str | None = None, *, caller: Caller) -> list[dict[str, Any]]:
        """What you, or another user, and each of your projects have used, with the fair share.

        "*" gives the default quota, every user who has a quota or has had jobs, and every project.
        A row's `nodes`, `jobs` and `node_hours` each have `used`, `limit` and `left`.
        """
        db = self._db
        if whose == EVERY_USER.name:
            holders = self._everyone()
        else:
            name = await self._known(whose) if whose and whose != caller.name else caller.name
            projects = await self._memberships.projects_of(name)
            holders = [Holder("user", name), *(Holder("project", one.name) for one in projects)]
        use = quota_use(db, self._clock.seconds())
        history = UsageHistory(db.usage, self._half_life_s, db.projects)
        return [quota_report(db, use, history, holder) for holder in holders]

    @exposed(Role.ADMIN)
    async def set_quotas(self, users: list[str], updates: Spec) -> list[Spec]:
        """Change these users' quotas, or with "*" the default. Returns the quotas in force.

        The keys are `max_nodes`, `max_jobs`, `node_hours`, `period` and `max_preemptable_nodes`.
        Nil lifts a limit, and "default" makes it follow the default again.
        """
        if unknown := updates.keys() - set(QUOTA_KEYS):
            key = min(unknown)
            raise Fault(f"a quota has no {quoted(key)}{suggestion(key, QUOTA_KEYS)}")
        holders = [
            EVERY_USER if name == EVERY_USER.name else Holder("user", await self._known(name))
            for name in dict.fromkeys(users)
        ]

        def change() -> list[Spec]:
            for holder in holders:
                set_quota(self._db, holder, updates)
            return [{"user": one.name} | quota_fields(self._db, one) for one in holders]

        return await self._db.write(change)

    @exposed(Role.COMPONENT, public=False)
    async def set_user_reservations(self, reservations: list[Reservation]) -> None:
        """Take these as all the reservations that count against quotas."""
        db = self._db
        await db.write(lambda: replace_reservations(db, reservations, self._clock.seconds()))

    async def _known(self, user: str) -> str:
        """One whose account is gone is still known by a quota or by what was charged."""
        name = fields.read({"user": user}, {"user": ("name", fields.account)}, Code.GENERAL)["name"]
        key = Holder("user", name).key
        if key in self._db.quotas or key in self._db.charges or await self._directory.user(name):
            return user
        raise Fault(f"there is no user {quoted(user)}")

    def _everyone(self) -> list[Holder]:
        db = self._db
        keys = (key.split(" ", 1) for key in [*db.quotas, *db.charges])
        named = [*keys, *db.jobs_held_by.labels()]
        users = {name for kind, name, *_ in named if kind == "user"}
        users.update(one.owner for one in db.user_reservations.values())
        return [
            *(Holder("user", name) for name in sorted(users)),
            *(Holder("project", name) for name in sorted(db.projects)),
        ]
