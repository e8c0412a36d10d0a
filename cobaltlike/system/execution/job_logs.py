"""Adds lines to a job's .cobaltlog, which only the forker can open with the user's rights."""

import os
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.faults import Unavailable
from cobaltlike.forker.task import ForkerTask
from cobaltlike.host import job_log
from cobaltlike.model.process_groups import SYSTEM_FAILURE, Cause
from cobaltlike.parsing.text import printable
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.forker_client import ForkerApi
from cobaltlike.system.state import ProcessGroup

_CAUSES = {Cause.SIGNAL: job_log.DELETED, Cause.WALLTIME: job_log.TIMED_OUT}


@dataclass
class JobLogs:
    """A line is lost if the forker is away, so all that matters must be in the history too."""

    forker: ForkerApi

    async def add(self, group: ProcessGroup, text: str) -> None:
        if group.log:
            script = forker_tasks.script_of(replace(group, script=None), group.since)
            await self._note(forker_tasks.task_of(group, script), text)

    async def add_ending(self, group: ProcessGroup) -> None:
        """Cobalt's lines for a job's last run. Its shepherd has written those of a success."""
        if group.cause is None and group.exit_status == 0:
            return
        lines = [_CAUSES.get(group.cause, job_log.CUT_SHORT)] if group.cause else []
        lines.append(job_log.completed(group.exit_status or SYSTEM_FAILURE, group.cause is None))
        await self.add(group, "\n".join(lines))

    async def add_deletion(
        self, user: str, uid: int | None, log: str, umask: int, reason: str = ""
    ) -> None:
        """Cobalt's lines for a job that was deleted before it had a process group."""
        task = ForkerTask("", user, [], {}, None, None, None, None, log, umask, [], 0, 0, uid=uid)
        lines = [printable(reason), job_log.DELETED, job_log.completed(SYSTEM_FAILURE, False)]
        await self._note(task, "\n".join(filter(None, lines)))

    async def _note(self, task: ForkerTask, text: str) -> None:
        if task.log != os.devnull:
            with suppress(Unavailable):
                await self.forker.ask("note", task, text)
