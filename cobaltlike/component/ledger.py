"""Cobalt's daily accounting logs."""

from cobaltlike.component.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.core.waiting import Clock


class Ledger:
    def __init__(self, clock: Clock, store: Store, settings: Settings, prefix: str) -> None:
        pass

    async def keep_writing(self) -> None:
        pass
