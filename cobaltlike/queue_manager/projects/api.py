"""The queue-manager's methods for projects."""

from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.auth.identity import Role
from cobaltlike.component.rpc.decorators import exposed
from cobaltlike.config.settings import Settings
from cobaltlike.queue_manager.projects.membership import Memberships
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock


class ProjectsApi:
    """Lists and changes projects."""

    def __init__(
        self, db: QueueManagerState, directory: Directory, settings: Settings, clock: Clock
    ) -> None:
        self._db = db
        self._memberships = Memberships(db, directory, clock)

    @exposed(Role.COMPONENT, public=False)
    async def choose_project(self, member: str, project: str | None) -> str | None:
        """The project that this user charges by asking for this one, or for none. Else a fault."""
        return await self._memberships.choose(member, project)
