"""The queue-manager's methods for queues."""

from cobaltlike.component.auth.identity import Role
from cobaltlike.component.rpc.decorators import exposed, query
from cobaltlike.model.jobs import Queue
from cobaltlike.parsing.queries import Spec
from cobaltlike.queue_manager.cobalt_views import QUEUES
from cobaltlike.queue_manager.jobs.updates import JobUpdates
from cobaltlike.queue_manager.queues.queues import Queues
from cobaltlike.queue_manager.state import QueueManagerState


class QueuesApi:
    """Lists and changes queues."""

    def __init__(self, db: QueueManagerState, queues: Queues, jobs: JobUpdates) -> None:
        self._db = db
        self._queues = queues
        self._jobs = jobs

    @exposed(Role.COMPONENT, public=False)
    async def find_queue(self, name: str) -> Queue | None:
        """The queue of this name, if there is one."""
        return self._db.queues.get(name)

    @exposed(Role.COMPONENT, public=False)
    async def open_reservation_queue(
        self, name: str, users: tuple[str, ...] | None, image: str | None
    ) -> None:
        """Make or update the queue that a reservation has to itself."""
        await self._db.write(lambda: self._queues.open_for_reservation(name, users, image))

    @exposed(Role.COMPONENT, public=False)
    async def retire_reservation_queue(self, name: str) -> None:
        """Remove such a queue. While it has jobs, which are their owners' to move, it is dead."""
        await self._db.write(lambda: self._queues.retire(name))

    @exposed(Role.ADMIN)
    @query(QUEUES, with_key=True)
    async def add_queues(self, specs: list[Spec], user: str | None = None) -> list[Queue]:
        """Add queues, which are stopped unless the spec has another `state`."""
        return await self._db.write(lambda: self._queues.add(specs))

    @exposed(Role.USER)
    @query(QUEUES)
    async def get_queues(self, specs: list[Spec]) -> list[Queue]:
        """The matching queues."""
        return self._queues.select(specs)

    @exposed(Role.ADMIN)
    @query(QUEUES)
    async def set_queues(
        self, specs: list[Spec], updates: Spec, user: str | None = None
    ) -> list[Queue]:
        """Change the matching queues. Nil or "*" lifts a restriction."""
        return await self._db.write(lambda: self._queues.update(specs, updates))

    @exposed(Role.ADMIN)
    @query(QUEUES)
    async def del_queues(
        self, specs: list[Spec], force: bool | None = False, user: str | None = None
    ) -> list[Queue]:
        """Remove the matching queues: empty ones, or with `force` their jobs too."""

        def remove() -> list[Queue]:
            queues, jobs = self._queues.remove(specs, bool(force))
            self._jobs.delete(jobs, False, str(user))
            return queues

        return await self._db.write(remove)
