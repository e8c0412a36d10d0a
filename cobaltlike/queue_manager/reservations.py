"""The queue-manager's methods for the scheduler, about the reservations that users make."""

from dataclasses import dataclass

from cobaltlike.component.auth.identity import Role
from cobaltlike.component.rpc.decorators import exposed
from cobaltlike.faults import Code
from cobaltlike.model.jobs import Queue
from cobaltlike.parsing import fields
from cobaltlike.queue_manager.mail.outbox import MailOutbox
from cobaltlike.queue_manager.queues.queues import Queues
from cobaltlike.queue_manager.state import QueueManagerState


@dataclass
class ReservationsApi:
    """Checks who may use a queue, keeps the reservations' queues, and mails their owners."""

    db: QueueManagerState
    queues: Queues
    mail: MailOutbox

    @exposed(Role.COMPONENT, public=False)
    async def check_queue_members(self, queue: str, users: list[str]) -> None:
        """A fault unless the queue is open to each of these users."""
        await self.queues.require_members((queue, user) for user in users)

    @exposed(Role.COMPONENT, public=False)
    async def put_reservation_queue(self, queue: Queue, seen: Queue | None) -> None:
        """Make or update the queue of a user's reservation, unless it is no longer as `seen`."""
        fields.read({"name": queue.name}, {"name": ("name", fields.name)}, Code.QUEUE)

        def put() -> None:
            if self.db.queues.get(queue.name) == seen:
                self.db.queues.put(queue.name, queue)

        await self.db.write(put)

    @exposed(Role.COMPONENT, public=False)
    async def mail_user(self, name: str, subject: str, body: str) -> None:
        """Queue a mail to a user's account, if the site has a mail server."""
        await self.db.write(lambda: self.mail.tell(name, subject, body))
