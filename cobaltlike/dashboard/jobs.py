"""The jobs: the queue-manager's feed says which have changed, and we fetch their timelines."""

from itertools import islice

import msgspec

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.dashboard.daemon_monitor import DaemonMonitor
from cobaltlike.dashboard.view_model import ViewModel
from cobaltlike.model.health import Histogram
from cobaltlike.model.job_timeline import MAX_TIMELINES, JobTimeline
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.timing.waiting import Clock, sleep

_WAIT_BOUNDS_S = (1, 10, 60, 300, 900, 3600, 4 * 3600, 86400, 7 * 86400)
_PAUSE_S = 0.1
_FETCH = "timelines"


class JobTracker:
    """Keeps the timelines of waiting, running and recent jobs current in the view model."""

    def __init__(self, clock: Clock, queue_manager: DaemonMonitor, view_model: ViewModel) -> None:
        self._clock = clock
        self._monitor = queue_manager
        self._view_model = view_model
        self._began = clock.seconds()
        self._stale: dict[int, None] = {}
        self._needs_history = False
        self._ended: dict[int, float] = {}
        self._placed: set[int] = set()
        self.waits = Histogram.empty(_WAIT_BOUNDS_S)
        self.fetcher: Reconciler[str] = Reconciler("fetching", clock, self._fetch)
        self.jobs = queue_manager.mirror.table("jobs", JobSummary, self._changed)
        queue_manager.on_sync.append(self._synced)

    def _changed(self, jobid: int, *old_and_new: object) -> None:
        self._stale[jobid] = None
        self.fetcher.poke(_FETCH)

    def _synced(self) -> None:
        """Jobs may have come and gone while we were not listening."""
        self._needs_history = True
        self.fetcher.poke(_FETCH)

    async def _fetch(self, key: str) -> None:
        if self._needs_history:
            await self._fetch_history()
        while jobids := list(islice(self._stale, MAX_TIMELINES)):
            await self._fetch_some(jobids)
            await sleep(self._clock, _PAUSE_S)

    async def _fetch_history(self) -> None:
        self._needs_history = False
        try:
            self._take(await self._ask(None))
        except BaseException:
            self._needs_history = True
            raise

    async def _fetch_some(self, jobids: list[int]) -> None:
        for jobid in jobids:  # Before the call, since they may change again during it.
            del self._stale[jobid]
        try:
            timelines = await self._ask(jobids)
        except BaseException:
            self._stale |= dict.fromkeys(jobids)
            raise
        for jobid in set(jobids) - {timeline.id for timeline in timelines}:
            self._drop(jobid)
        self._take(timelines)

    async def _ask(self, jobids: list[int] | None) -> list[JobTimeline]:
        return msgspec.convert(await self._monitor.call("get_timelines", jobids), list[JobTimeline])

    def _take(self, timelines: list[JobTimeline]) -> None:
        for timeline in timelines:
            self._view_model.put("jobs", timeline.id, timeline)
            self._note_wait(timeline)
            if timeline.state is JobState.DONE:
                self._ended[timeline.id] = (timeline.ending or timeline.events[-1]).time
            else:
                self._ended.pop(timeline.id, None)  # As after a restore.
        if len(self._ended) >= MAX_TIMELINES:
            for jobid in sorted(self._ended, key=self._ended.__getitem__)[:-MAX_TIMELINES]:
                self._drop(jobid)
            self._view_model.put("facts", "complete_since", min(self._ended.values()))

    def _note_wait(self, timeline: JobTimeline) -> None:
        if timeline.intervals and timeline.id not in self._placed:
            self._placed.add(timeline.id)
            placed = timeline.intervals[0].placed
            if placed >= self._began:
                self.waits.observe(max(placed - timeline.events[0].time - timeline.held_s, 0))

    def _drop(self, jobid: int) -> None:
        self._view_model.put("jobs", jobid, None)
        self._ended.pop(jobid, None)
        self._placed.discard(jobid)
