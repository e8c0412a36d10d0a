"""The jobs: the queue-manager's feed says which have changed, and we fetch their stories."""

from itertools import islice

import msgspec

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.dashboard.daemon_monitor import Link
from cobaltlike.dashboard.view_model import Board
from cobaltlike.model.health import Histogram
from cobaltlike.model.job_timeline import MAX_TIMELINES, JobTimeline
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.timing.waiting import Clock, sleep

_WAIT_BOUNDS_S = (1, 10, 60, 300, 900, 3600, 4 * 3600, 86400, 7 * 86400)
_PAUSE_S = 0.1
_FETCH = "stories"


class Work:
    def __init__(self, clock: Clock, queue_manager: Link, board: Board) -> None:
        self._clock = clock
        self._link = queue_manager
        self._board = board
        self._began = clock.seconds()
        self._stale: dict[int, None] = {}
        self._needs_past = False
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
        self._needs_past = True
        self.fetcher.poke(_FETCH)

    async def _fetch(self, key: str) -> None:
        if self._needs_past:
            await self._fetch_past()
        while jobids := list(islice(self._stale, MAX_TIMELINES)):
            await self._fetch_some(jobids)
            await sleep(self._clock, _PAUSE_S)

    async def _fetch_past(self) -> None:
        self._needs_past = False
        try:
            self._take(await self._ask(None))
        except BaseException:
            self._needs_past = True
            raise

    async def _fetch_some(self, jobids: list[int]) -> None:
        for jobid in jobids:  # Before the call, since they may change again during it.
            del self._stale[jobid]
        try:
            stories = await self._ask(jobids)
        except BaseException:
            self._stale |= dict.fromkeys(jobids)
            raise
        for jobid in set(jobids) - {story.id for story in stories}:
            self._drop(jobid)
        self._take(stories)

    async def _ask(self, jobids: list[int] | None) -> list[JobTimeline]:
        return msgspec.convert(await self._link.call("get_stories", jobids), list[JobTimeline])

    def _take(self, stories: list[JobTimeline]) -> None:
        for story in stories:
            self._board.put("jobs", story.id, story)
            self._note_wait(story)
            if story.state is JobState.DONE:
                self._ended[story.id] = (story.ending or story.events[-1]).time
            else:
                self._ended.pop(story.id, None)  # As after a restore.
        if len(self._ended) >= MAX_TIMELINES:
            for jobid in sorted(self._ended, key=self._ended.__getitem__)[:-MAX_TIMELINES]:
                self._drop(jobid)
            self._board.put("facts", "complete_since", min(self._ended.values()))

    def _note_wait(self, story: JobTimeline) -> None:
        if story.stays and story.id not in self._placed:
            self._placed.add(story.id)
            if (placed := story.stays[0].placed) >= self._began:
                self.waits.observe(max(placed - story.events[0].time - story.held_s, 0))

    def _drop(self, jobid: int) -> None:
        self._board.put("jobs", jobid, None)
        self._ended.pop(jobid, None)
        self._placed.discard(jobid)
