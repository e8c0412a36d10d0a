"""Who may charge which project, and which one a job gets if it names none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cobaltlike.component.auth.directory import Directory
from cobaltlike.faults import Code, Fault
from cobaltlike.model.projects import Project
from cobaltlike.parsing.local_time import as_moment
from cobaltlike.parsing.text import quoted
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock

_LISTED = 10


@dataclass
class Memberships:
    """Answers from the stored projects and the host's groups. It may raise Unavailable."""

    db: QueueManagerState
    directory: Directory
    clock: Clock
    is_required: bool = False  # Whether a user who is in no project is refused.

    def is_project(self, name: str | None) -> bool:
        return name in self.db.projects

    async def projects_of(self, user: str) -> list[Project]:
        """Those that the user is a member of, by name, whether or not they have ended."""
        groups = await self._groups_of(user, self.db.projects.values())
        own = (one for one in self.db.projects.values() if one.has_member(user, groups))
        return sorted(own, key=lambda one: one.name)

    async def refusal(self, user: str, name: str) -> str | None:
        """Why the user may not charge this project. None if they may, or if it is only a label."""
        groups = await self._groups_of(user, filter(None, [self.db.projects.get(name)]))
        project, now = self.db.projects.get(name), self.clock.seconds()
        if project is None:
            return None
        if not project.has_member(user, groups):
            return f"{user} is not a member of project {name}"
        if project.has_ended(now):
            return f"project {name} ended at {as_moment(project.ends or now, now)}"
        return None

    async def choose(self, user: str, name: str | None, wanted: Sequence[str] = ()) -> str | None:
        """The project that is charged if the user asks for `name`. Raises Fault if they may not.

        Without a name, that is the first of `wanted` that they may charge, or else their default.
        """
        if not self.db.projects:
            return name
        if name is None:
            return await self._unnamed(user, wanted)
        problem = await self.refusal(user, name)
        if name not in self.db.projects:
            problem = f"there is no project {quoted(name)}"
        if problem:
            own = await self.open_to(user)
            choice = f"may charge {_listed(own)}" if own else "has no project to charge"
            raise Fault(f"{problem}; {user} {choice}", Code.VALIDATION)
        return name

    async def open_to(self, user: str) -> list[str]:
        """The names of the projects that the user may charge."""
        own = await self.projects_of(user)
        return [one.name for one in own if not one.has_ended(self.clock.seconds())]

    async def default_of(self, user: str) -> str | None:
        """The project that the user has chosen, or else the only one that they may charge."""
        chosen = self.db.default_projects.get(user)
        if chosen and await self._may_charge(user, chosen):
            return chosen
        names = await self.open_to(user)
        return names[0] if len(names) == 1 else None

    async def _unnamed(self, user: str, wanted: Sequence[str]) -> str | None:
        for name in wanted:
            if await self._may_charge(user, name):
                return name
        if default := await self.default_of(user):
            return default
        own = await self.projects_of(user)
        if names := [one.name for one in own if not one.has_ended(self.clock.seconds())]:
            advice = "name one with -A, or choose with 'cobaltlike projects default NAME'"
            raise Fault(f"{user} may charge {_listed(names)}; {advice}", Code.VALIDATION)
        if own:  # It has ended, which must not free its members from its quota.
            return await self.choose(user, own[0].name)
        if self.is_required:
            raise Fault(f"{user} is in no project; ask a lead or an admin", Code.VALIDATION)
        return None

    async def _may_charge(self, user: str, name: str) -> bool:
        return not await self.refusal(user, name) and self.is_project(name)

    async def _groups_of(self, user: str, projects: Iterable[Project]) -> frozenset[str]:
        """The user's Unix groups, as far as they decide about these projects."""
        groups = {group for one in projects if user not in one.members for group in one.groups}
        return await self.directory.groups_among(user, sorted(groups))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + (", ..." if names[_LISTED:] else "")
