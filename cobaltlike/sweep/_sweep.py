"""What can be done with a sweep file."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from cobaltlike.parsing.text import printable
from cobaltlike.sweep._combinations import plans_of
from cobaltlike.sweep._daemons import Daemons
from cobaltlike.sweep._file import SweepFile, name_of
from cobaltlike.sweep._images import with_pinned_images
from cobaltlike.sweep._inputs import Inputs
from cobaltlike.sweep._journal import Journal
from cobaltlike.sweep._report import Report
from cobaltlike.sweep._run import SweepRun
from cobaltlike.sweep._status import SweepStatus

_POLL_S = 0.2


class Sweep:
    """A sweep file, which can be run, inspected and cancelled.

    Each method reads the file anew, and raises a Fault for a mistake in it.

    `server` is the folder of the daemons' sockets or their URL; by default, COBALTLIKE_SERVER.
    """

    def __init__(
        self, file: str | os.PathLike[str], server: str | os.PathLike[str] | None = None
    ) -> None:
        self._path = Path(file)
        self._server = os.fspath(server) if server else None

    def run(self, on_progress: Callable[[Report], object] | None = None) -> Report:
        """Submit what is not done, and wait. If this is interrupted, the submitted jobs go on."""
        return self._run(on_progress, None)

    def redo(self, where: str, on_progress: Callable[[Report], object] | None = None) -> Report:
        """Set aside the results of the rows that match, as in "size=2 or node=n7", and then run."""
        return self._run(on_progress, where)

    def _run(self, on_progress: Callable[[Report], object] | None, redo: str | None) -> Report:
        file = SweepFile(self._path)
        daemons = Daemons(self._server)
        inputs = Inputs(file.folder)
        plans = plans_of(file, daemons.attributes, inputs)
        for section, problem in inputs.problems:
            section.fail(problem)
        journal = Journal.of(file.folder, file.name)
        with journal.locked(file.name):
            plans = with_pinned_images(plans, daemons, journal)
            run = SweepRun(file, plans, inputs, journal, daemons)
            return run.run(on_progress or (lambda report: None), redo)

    def status(self) -> Report:
        """The sweep's present state. Changes nothing."""
        file = SweepFile(self._path)
        daemons = Daemons(self._server)
        inputs = Inputs(file.folder)
        plans = plans_of(file, daemons.attributes, inputs)
        problems = dict.fromkeys(printable(problem) for _, problem in inputs.problems)
        journal = Journal.of(file.folder, file.name)
        plans = with_pinned_images(plans, daemons, journal)
        return SweepStatus(file, plans, journal, daemons).report(*problems)

    def cancel(self) -> list[int]:
        """Stop any run of it, and delete its jobs. Returns their ids once they have ended."""
        journal = Journal.of(self._path.absolute().parent.resolve(), name_of(self._path))
        daemons = Daemons(self._server)
        journal.cancel()
        jobids = {job["jobid"] for job in daemons.live_jobs(journal).values()}
        daemons.delete(jobids)
        while jobids & {job["jobid"] for job in daemons.live_jobs(journal).values()}:
            time.sleep(_POLL_S)
        return sorted(jobids)
