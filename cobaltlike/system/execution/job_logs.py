"""Adds lines to a job's .cobaltlog, which only the forker can open with the user's rights."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.faults import Unavailable
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.forker_client import ForkerApi
from cobaltlike.system.state import ProcessGroup


@dataclass
class JobLogs:
    """A line is lost if the forker is away, so all that matters must be in the history too."""

    forker: ForkerApi

    async def add(self, group: ProcessGroup, text: str) -> None:
        if group.log:
            script = forker_tasks.script_of(replace(group, script=None), group.since)
            with suppress(Unavailable):
                await self.forker.ask("note", forker_tasks.task_of(group, script), text)
