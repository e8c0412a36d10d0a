"""What jobs have used."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Fault
from cobaltlike.model.job_timeline import RunInterval
from cobaltlike.model.managed_images import PRIVATE, is_managed
from cobaltlike.model.roles import images_by_role, nodes_by_role
from cobaltlike.parsing.local_time import zone_named
from cobaltlike.parsing.text import natural_key, quoted, suggestion
from cobaltlike.queue_manager.history.periods import PERIODS, periods_at
from cobaltlike.queue_manager.history.retention import kept_since
from cobaltlike.queue_manager.history.run_intervals import interval_of
from cobaltlike.queue_manager.history.search import ended_between
from cobaltlike.queue_manager.jobs.job import Job, Run
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.queue_manager.submission.site_mirror import SiteMirror

GROUPS = ("user", "project", "queue", "node", *PERIODS, "image")
MAX_ROWS = 50_000

Labels = tuple[str | None, ...]


class ImageNames:
    """The names of jobs' images, as far as one caller may know them."""

    def __init__(self, site: SiteMirror, caller: Caller) -> None:
        self._site = site
        self._caller = caller
        self._may_know: dict[str, bool] = {}  # Sharing covers all versions, so this is by name.

    async def look_up(self, jobs: Iterable[Job]) -> None:
        others = (job for job in jobs if not self._caller.speaks_for(job.user))
        images = {image for job in others for image in images_by_role(job.image, job.roles)}
        names = {image.partition("@")[0] for image in images if is_managed(image)}
        names -= self._may_know.keys()
        private = self._site.private_images
        hidden = await private.hidden_from(self._caller.name, names) if private else names
        self._may_know |= {name: name not in hidden for name in names}

    def shown(self, job: Job, image: str) -> str:
        """For a job that has been looked up."""
        if not is_managed(image) or self._caller.speaks_for(job.user):
            return image
        return image if self._may_know[image.partition("@")[0]] else PRIVATE


async def usage(
    db: QueueManagerState,
    since: float,
    until: float,
    by: list[str],
    now: float,
    timezone: str | None,
    images: ImageNames,
) -> list[dict[str, Any]]:
    """A row for each group, and last the total, which also says how far back history goes."""
    if unknown := set(by) - set(GROUPS):
        name = min(unknown)
        raise Fault(f"usage cannot be added up by {quoted(name)}{suggestion(name, GROUPS)}")
    if since >= until:
        raise Fault("the period must begin before it ends")
    try:
        zone = zone_named(timezone)
    except ValueError as error:
        raise Fault(f"timezone: {error}") from None
    tally = _Tally(since, min(until, now), by, zone, images)
    # One of these may reach history while we read that.
    present = {job.id: job for job in db.jobs.values() if job.runs}
    await tally.add(list(present.values()))
    async for jobs in ended_between(db, since, math.inf):
        await tally.add([job for job in jobs if job.runs and job.id not in present])
    return [*tally.rows(), tally.total.report() | {"kept_since": kept_since(db)}]


@dataclass(slots=True)
class _Sum:
    """In node seconds."""

    jobs: int = 0
    building: float = 0
    running: float = 0
    requeued: float = 0
    last_job: int | None = None

    def add(self, jobid: int, nodes: int, building: float, running: float, requeued: float) -> None:
        self.jobs += jobid != self.last_job
        self.last_job = jobid
        self.building += nodes * building
        self.running += nodes * running
        self.requeued += nodes * requeued

    def report(self) -> dict[str, Any]:
        parts = {"running": self.running, "building": self.building, "requeued": self.requeued}
        seconds = {"node": sum(parts.values()), **parts}
        return {"jobs": self.jobs} | {f"{k}_hours": round(s / 3600, 6) for k, s in seconds.items()}


class _Tally:
    def __init__(
        self, since: float, until: float, by: list[str], zone: tzinfo | None, images: ImageNames
    ) -> None:
        self.total = _Sum()
        self._since = since
        self._until = until
        self._by = list(dict.fromkeys(by))
        self._zone = zone
        self._images = images
        self._of_part = [name for name in self._by if name != "node"]
        self._periods = [name for name in self._by if name in PERIODS]
        self._sums: defaultdict[Labels, _Sum] = defaultdict(_Sum)

    async def add(self, jobs: Sequence[Job]) -> None:
        if "image" in self._by:
            await self._images.look_up(jobs)
        for job in jobs:
            if job.submitted < self._until:
                for run in filter(None, (*job.earlier, job.run)):
                    self._add(job, run)
            if len(self._sums) > MAX_ROWS:
                advice = "take a shorter period, or add up by less"
                raise Fault(f"that gives more than the limit of {MAX_ROWS:,} rows; {advice}")

    def rows(self) -> list[dict[str, Any]]:
        if not self._by:
            return []
        rows = []
        for labels, amounts in self._sums.items():
            named = dict(zip([*self._of_part, "node"], labels, strict=False))
            rows.append({name: named[name] for name in self._by} | amounts.report())
        return sorted(rows, key=lambda row: [natural_key(row[name] or "") for name in self._by])

    def _add(self, job: Job, run: Run) -> None:
        interval = interval_of(job, run)
        project = job.project if run.project is None else run.project or None
        named = {"user": job.user, "project": project, "queue": job.queue}
        for periods, begin, end in self._parts_of(interval):
            named.update(periods)
            ready = min(max(interval.started or end, begin), end)
            times_s = (0, 0, end - begin) if interval.requeued else (ready - begin, end - ready, 0)
            self.total.add(job.id, len(interval.nodes), *times_s)
            for named["image"], nodes in self._nodes_by_image(job, run):
                labels = tuple([named[name] for name in self._of_part])
                if "node" in self._by:
                    for node in nodes:
                        self._sums[(*labels, node)].add(job.id, 1, *times_s)
                else:
                    self._sums[labels].add(job.id, len(nodes), *times_s)

    def _parts_of(self, interval: RunInterval) -> Iterator[tuple[dict[str, str], float, float]]:
        """What of a run is within the period, cut where a wanted month, day or hour ends."""
        begin = max(interval.placed, self._since)
        end = min(interval.ended or math.inf, self._until)
        while begin < end:
            periods, cut = periods_at(begin, self._periods, self._zone)
            yield periods, begin, min(cut, end)
            begin = cut

    def _nodes_by_image(self, job: Job, run: Run) -> list[tuple[str | None, Sequence[str]]]:
        """Leased hosts have no image of ours."""
        if "image" not in self._by or run.provider:
            return [(None, run.location)]
        images = (self._images.shown(job, image) for image in images_by_role(job.image, job.roles))
        parts = list(nodes_by_role(job.roles, run.location).values())[:-1]
        rest = run.location[sum(map(len, parts)) :]  # The roles may have changed since this run.
        return list(zip(images, [*parts, rest], strict=True))
