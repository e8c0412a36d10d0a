"""The queue-manager's methods for quotas."""

from cobaltlike.component.auth.directory import Directory
from cobaltlike.config.settings import Settings
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock


class QuotasApi:
    """Reports and changes quotas."""

    def __init__(
        self, db: QueueManagerState, directory: Directory, settings: Settings, clock: Clock
    ) -> None:
        self._db = db
