"""The queue-manager's methods for projects."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.rpc.decorators import automatic, exposed
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.projects import Project
from cobaltlike.model.quotas import Holder
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import counted
from cobaltlike.queue_manager.projects import changes
from cobaltlike.queue_manager.projects.holds import ProjectHolds
from cobaltlike.queue_manager.projects.membership import Memberships
from cobaltlike.queue_manager.quotas.changes import quota_fields
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.queue_manager.submission.site_mirror import SiteMirror
from cobaltlike.queue_manager.submission.validation import Validations
from cobaltlike.timing.waiting import Clock


class ProjectsApi:
    """Lists and changes projects."""

    def __init__(
        self,
        db: QueueManagerState,
        memberships: Memberships,
        validations: Validations,
        site: SiteMirror,
        clock: Clock,
    ) -> None:
        self._db = db
        self._memberships = memberships
        self._validations = validations
        self._site = site
        self._clock = clock
        self.holds = ProjectHolds(db, memberships, clock)

    @exposed(Role.USER)
    async def get_projects(self, user: str | None = None) -> list[Spec]:
        """All projects, with their quotas. `is_member` and `is_default` are about the user."""
        own = {one.name for one in await self._memberships.projects_of(str(user))}
        default = await self._memberships.default_of(str(user))
        return [
            self._report(project) | {"is_member": name in own, "is_default": name == default}
            for name, project in sorted(self._db.projects.items())
        ]

    @exposed(Role.ADMIN)
    async def add_project(self, name: str, spec: Spec) -> Spec:
        """Add a project, with `members`, Unix `groups`, `leads`, a `share`, `ends` and a quota.

        The reply is the project, with `warnings`.
        """
        return await self._change(name, spec, partial(changes.add, self._db, name, spec))

    @exposed(Role.USER)
    async def set_project(self, name: str, updates: Spec, *, caller: Caller) -> Spec:
        """Change a project. Its leads may change only its members and groups.

        Beside the keys of add_project there are `add_members`, `remove_members`, `add_groups` and
        `remove_groups`. Waiting jobs whose users may no longer charge it are held.
        """

        def permitted() -> Project:
            project = changes.named(self._db, name)
            changes.require_may_change(project, updates, caller, self._clock.seconds())
            return project

        permitted()
        return await self._change(
            name, updates, lambda new: changes.change(self._db, permitted(), updates, new)
        )

    @exposed(Role.ADMIN)
    async def del_project(self, name: str) -> None:
        """Remove a project that has no waiting jobs and no reservations."""
        changes.named(self._db, name)
        try:
            reservations = await self._site.reservations_of(name)
        except Fault as fault:
            raise Unavailable(f"cannot tell whether {name} has reservations: {fault}") from None
        if reservations:
            problem = f"project {name} has {counted(len(reservations), 'reservation')}"
            raise Fault(f"{problem}, such as {reservations[0]}; release them first")
        await self._validations.wait_for_open()

        def remove() -> None:
            changes.named(self._db, name)
            if jobs := self.holds.waiting(name):
                problem = f"project {name} has {counted(len(jobs), 'waiting job')}"
                raise Fault(f"{problem}; 'qselect -A {name}' lists them for qalter -A or qdel")
            changes.remove(self._db, name)

        await self._db.write(remove)

    @exposed(Role.USER)
    async def set_default_project(self, name: str, user: str | None = None) -> None:
        """Choose the project that a user's jobs are charged to if they name none."""
        member = str(user)
        changes.named(self._db, name)
        await self._memberships.choose(member, name)
        defaults = self._db.default_projects
        await self._db.write(lambda: defaults.put(member, changes.named(self._db, name).name))

    @exposed(Role.COMPONENT, public=False)
    async def choose_project(self, user: str, project: str | None) -> str | None:
        """The project that this user charges by asking for this one, or for none. Else a fault."""
        return await self._memberships.choose(user, project)

    @exposed(Role.COMPONENT, public=False)
    async def project_ids(self, member: str | None) -> dict[str, int]:
        """The ids of a user's projects, or of all, by their names."""
        own = self._memberships.projects_of
        projects = self._db.projects.values() if member is None else await own(member)
        return {one.name: one.id for one in projects}

    @automatic(period=30)
    async def check_members(self) -> None:
        """Hold the waiting jobs of users who have left a project's Unix groups."""
        for name in self._db.projects:
            self.holds.reconciler.poke(name)

    async def _change(
        self, name: str, spec: Spec, transaction: Callable[[dict[str, str]], None]
    ) -> Spec:
        """This answers when the change holds for the waiting jobs too."""
        defaults, warnings = await self._look_up(name, spec)
        before = {job.id for job in self.holds.waiting(name) if job.missing}
        await self._db.write(lambda: transaction(defaults))
        await self._validations.wait_for_open()  # They may have seen the members as they were.
        await self.holds.settle(name)
        if held := [
            job for job in self.holds.waiting(name) if job.missing and job.id not in before
        ]:
            warnings.append(f"this holds {counted(len(held), 'waiting job')}: {held[0].missing}")
        for one in [o for o in self._db.user_reservations.values() if o.project == name]:
            if await self._memberships.refusal(str(one.owner), name):
                problem = f"{one.owner}'s reservation {one.name} is still charged to {name}"
                warnings.append(f"{problem}; 'releaseres {one.name}' ends it")
        return self._report(changes.named(self._db, name)) | {"warnings": warnings}

    async def _look_up(self, name: str, spec: Spec) -> tuple[dict[str, str], list[str]]:
        """New default projects for the users in a spec, and warnings of unknown names.

        As in Slurm, a user's first project becomes their default, and a second changes nothing.
        """
        values = changes.read_changes(spec)
        directory = self._memberships.directory

        def names(*keys: str) -> list[str]:
            return sorted({name for key in keys for name in values.get(key, ())})

        users = names("members", "add_members", "leads")
        warnings = [f"there is no user {one}" for one in users if not await directory.user(one)]
        for group in names("groups", "add_groups"):
            if not await directory.has_group(group):
                warnings.append(f"there is no group {group}")
        own = {user: await self._memberships.open_to(user) or [name] for user in users}
        return {user: first for user, (first, *more) in own.items() if not more}, warnings

    def _report(self, project: Project) -> dict[str, Any]:
        lists = {key: list(getattr(project, key)) for key in ("members", "groups", "leads")}
        terms = {"share": project.share, "ends": project.ends}
        terms["has_ended"] = project.has_ended(self._clock.seconds())
        quota = quota_fields(self._db, Holder("project", project.name))
        return {"name": project.name, **lists, **terms, **quota}
