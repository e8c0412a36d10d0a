"""The queue-manager's API."""

from typing import Any

from msgspec.structs import replace

from cobaltlike.accounting.log import AccountingLog
from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.base import Component
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.rpc.decorators import automatic, exposed, query
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.arrays import JobName
from cobaltlike.model.job_timeline import JobTimeline
from cobaltlike.model.jobs import ACTIVE, JobSummary, Placement, Queue
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import printable
from cobaltlike.queue_manager.accounting import keep_accounts
from cobaltlike.queue_manager.cobalt_views import JOBS, NEW_JOBS
from cobaltlike.queue_manager.execution.placements import Placements
from cobaltlike.queue_manager.execution.preemption import PreemptionApi
from cobaltlike.queue_manager.execution.reconciler import JobReconciler
from cobaltlike.queue_manager.execution.system_client import SystemClient
from cobaltlike.queue_manager.history import retention, search, usage
from cobaltlike.queue_manager.history.counts import count_endings
from cobaltlike.queue_manager.history.timelines import timelines
from cobaltlike.queue_manager.jobs.bulk_updates import BulkUpdates, Edit
from cobaltlike.queue_manager.jobs.deletion_log import DeletionLog
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.jobs.keepalive import Keepalives
from cobaltlike.queue_manager.jobs.listing import Listing
from cobaltlike.queue_manager.jobs.updates import JobUpdates
from cobaltlike.queue_manager.mail.outbox import MailOutbox
from cobaltlike.queue_manager.projects.api import ProjectsApi
from cobaltlike.queue_manager.projects.membership import Memberships
from cobaltlike.queue_manager.queues.api import QueuesApi
from cobaltlike.queue_manager.queues.queues import Queues
from cobaltlike.queue_manager.quotas.api import QuotasApi
from cobaltlike.queue_manager.records.document import job_record
from cobaltlike.queue_manager.records.hardware import HardwareRecorder
from cobaltlike.queue_manager.requests.resubmission import Resubmissions
from cobaltlike.queue_manager.reservations import ReservationsApi
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.queue_manager.submission.site_mirror import SiteMirror
from cobaltlike.queue_manager.submission.submissions import Submissions
from cobaltlike.queue_manager.submission.validation import Validations
from cobaltlike.timing.waiting import Clock

_IMMEDIATE_S = 10


class QueueManager(Component):
    """Owns the jobs, from submission to history, and the queues."""

    name = "queue-manager"
    implementation = "cqm"

    def __init__(
        self,
        clock: Clock,
        store: Store,
        settings: Settings,
        system_peer: Peer,
        scheduler: Peer,
        image_store: Peer | None,
    ):
        super().__init__(clock, store)
        system = SystemClient(system_peer)
        db = self._db = QueueManagerState(store)
        directory = Directory(clock, store.another_worker)
        self._queues = Queues(db, directory, settings)
        self._listing = Listing(db, scheduler, clock, settings.scheduler)
        allow_root = settings.forker.allow_root
        self._runs = JobReconciler(db, system, settings, clock)
        site = SiteMirror(clock, self._runs.mirror, scheduler, image_store, db.used_images.of)
        self._site = site
        self._runs.nodes = site.nodes
        self.private_images = site.private_images
        members = Memberships(db, directory, clock, settings.queue_manager.require_project)
        checks = Validations(system, site, self._queues, settings.system, clock, members)
        self._projects = ProjectsApi(db, members, checks, site, clock)
        self._validations = checks
        self._submissions = Submissions(db, self._queues, checks, directory, allow_root, clock)
        site.on_node = HardwareRecorder(db, self._runs.mirror, site.nodes).node_changed
        self._resubmissions = Resubmissions(db, self._submissions, system, clock)
        self._jobs = JobUpdates(db, self._queues, self._listing, system, checks, clock)
        self._bulk = BulkUpdates(db, self._jobs, self._listing)
        self._system = system
        self._keepalives = Keepalives(db, self._jobs, clock)
        self._placements = Placements(db, system, site, clock)
        self._settings = settings
        self._mail = MailOutbox(db, store, settings, clock)
        self._deletion_log = DeletionLog(db, system_peer, clock)
        self._accounting_log = AccountingLog(clock, store, settings, "")
        keep_accounts(db, self._accounting_log, clock)
        count_endings(db, self.counts)
        self.parts = (
            QueuesApi(db, self._queues, self._jobs),
            PreemptionApi(db, self._jobs, clock),
            self._projects,
            QuotasApi(db, directory, members, settings, clock),
            ReservationsApi(db, self._queues, self._mail),
        )
        self.feed.publish(db.queues)
        self.feed.publish(db.usage)
        self.feed.publish(db.projects)
        self.feed.publish(db.quotas)
        self.feed.publish(db.charges)
        self.feed.publish(db.user_reservations)
        self.feed.publish(db.jobs, Job.summary)

    def start(self) -> None:
        self.keep_running(self._runs.mirror.follow())
        self.keep_running(self._accounting_log.keep_writing())
        self.keep_running(self._mail.keep_sending())
        self.keep_running(self._deletion_log.keep_writing())
        super().start()

    def stop(self) -> None:
        self._runs.reconciler.stop()
        self._keepalives.reconciler.stop()
        self._projects.holds.reconciler.stop()
        super().stop()

    @exposed(Role.USER)
    @query(NEW_JOBS, with_key=True)
    async def add_jobs(
        self, specs: list[Spec], fields: list[str] | None = None, *, caller: Caller
    ) -> list[Job]:
        """Submit all of these jobs, or none. A `submit_key` seen before gives the earlier job.

        A spec with an `array`, such as "1-100%4", makes a job for each index, with consecutive
        ids; the reply has the first. A job with a `keepalive` needs `renew_jobs`. With `fields`,
        the reply has only those and `jobid`.
        """
        jobs = await self._submissions.submit(specs, caller)
        is_off = self._settings.mail.server is None
        return [replace(job, unmailed=True) if is_off and job.notify else job for job in jobs]

    @exposed(Role.USER)
    async def resubmit_job(
        self, job: JobName, submit_key: str, updates: Spec | None = None, *, caller: Caller
    ) -> Spec:
        """Submit an ended job again, or of an array such as "1000[]" those that did not complete.

        `updates` may set `queue`, `walltime`, `project` and `user_hold`. A `submit_key` seen before
        gives the earlier job. The reply has the new `jobid`, and `array_size` and `message`, which
        may be nil.
        """
        return await self._resubmissions.resubmit(job, submit_key, updates or {}, caller)

    @exposed(Role.USER)
    @query(JOBS)
    async def get_jobs(self, specs: list[Spec], *, caller: Caller) -> list[Job]:
        """The matching jobs that have not ended.

        A queued job shows as `maxrun_hold` while a limit on running jobs keeps it from starting.
        """
        return await self._listing.report(specs, caller.speaks_for)

    @exposed(Role.USER, public=False)
    async def get_job_columns(self, specs: list[Spec], *, caller: Caller) -> Any:
        """As get_jobs, in blocks of jobs that have a list of values for each key."""
        return await self._listing.columns(specs, caller.speaks_for)

    @exposed(Role.USER)
    @query(JOBS)
    async def renew_jobs(self, specs: list[Spec], *, caller: Caller) -> list[Job]:
        """Keep the matching jobs alive, and list them.

        A job with a `keepalive` is deleted when so many seconds pass without this call. Time in
        which the queue-manager is down does not count.
        """
        self._keepalives.renew(jobs := self._jobs.own(specs, caller))
        return list(map(self._listing.shown, jobs))

    @exposed(Role.USER)
    @query(JOBS)
    async def set_jobs(
        self, specs: list[Spec], updates: Spec, user: str | None = None, *, caller: Caller
    ) -> list[Job]:
        """Change the matching jobs. One that has started comes back from a hold as it was.

        Of a running job, an admin may change `score` and `dep_frac`, and raise `walltime`.
        """
        altered = await self._jobs.alter(specs, updates, caller, str(user))
        return list(map(self._listing.shown, altered))

    @exposed(Role.USER)
    async def adjust_job_scores(
        self, specs: list[Spec], score: str | float, user: str | None = None, *, caller: Caller
    ) -> list[int]:
        """Set the matching jobs' scores, or add text such as "+5" or "-5". Returns their ids.

        Users may only lower the scores of their own jobs.
        """
        return await self.store.write(lambda: self._jobs.rescore(specs, score, caller, str(user)))

    @exposed(Role.ADMIN)
    async def set_jobid(self, jobid: int, user: str | None = None) -> bool:
        """Raise the id that the next job gets."""
        await self.store.write(lambda: self._db.skip_to_job_id(jobid))
        return True

    @exposed(Role.ADMIN)
    async def define_user_utility_functions(self, user: str | None = None) -> None:
        """Does nothing: a queue's `policy` is a formula, in force as soon as it is set."""

    @exposed(Role.USER)
    @query(JOBS)
    async def del_jobs(
        self,
        specs: list[Spec],
        force: bool | None = False,
        user: str | None = None,
        reason: str | None = None,
        *,
        caller: Caller,
    ) -> list[Job]:
        """Delete the matching jobs. A running one gets SIGTERM, or with `force` SIGKILL.

        Anybody can read the `reason`.
        """
        delete = self._jobs.delete_matching
        return await self.store.write(lambda: delete(specs, bool(force), caller, str(user), reason))

    @exposed(Role.USER, public=False)
    async def delete_each(
        self, names: list[JobName], force: bool, reason: str | None = None, *, caller: Caller
    ) -> list[list[Spec] | str]:
        """As del_jobs for each job or array, in one commit. Each gives its jobs, or a refusal."""
        return await self._bulk.delete(names, force, caller, reason)

    @exposed(Role.USER, public=False)
    async def alter_each(self, edits: list[Edit], *, caller: Caller) -> list[list[Spec] | str]:
        """As set_jobs for each job or array, in one commit. Each gives its jobs, or a refusal."""
        with self._validations.open() as validation:
            return await self._bulk.alter(edits, validation, caller)

    @exposed(Role.COMPONENT)
    @query(JOBS)
    async def run_jobs(
        self,
        specs: list[Spec],
        nodelist: list[str],
        user: str | None = None,
        resid: dict[str, int] | None = None,
        walltime: float | str | None = None,
    ) -> list[Job]:
        """Start the one matching job on these nodes. It keeps its own walltime."""
        jobs = self._listing.select(specs, lambda user: True)
        if len(jobs) > 1:
            raise Fault(f"{len(jobs)} jobs match, and cannot share nodes", Code.CANNOT_RUN)
        return [
            await self._placements.place_named(j, nodelist, (resid or {}).get(str(j.id)))
            for j in jobs
        ]

    @exposed(Role.COMPONENT, public=False)
    async def start_jobs(self, placements: list[Placement], queues: list[Queue]) -> list[int]:
        """As run_jobs, for jobs whose nodes are allocated already. Returns those that have them."""
        return await self.store.write(lambda: self._placements.place_all(placements, queues))

    @exposed(Role.USER)
    @query(JOBS)
    async def get_history(
        self, specs: list[Spec], limit: int = 100, before: int | None = None
    ) -> list[Job]:
        """Any job by its `jobid`; else the matches among the `limit` ended ones `before` an id.

        Those are the latest of the spec's `user` and `queue`: by id, or by their end if its
        `latest_by` is "endtime".
        """
        return await search.search(self._db, specs, limit, before)

    @exposed(Role.USER)
    async def get_record(self, jobid: int, *, caller: Caller) -> dict[str, Any]:
        """What your job ran, on which hardware and images, and how it went, as one document."""
        return await job_record(self._db, self.clock, jobid, caller)

    @exposed(Role.USER)
    async def get_usage(
        self, since: float, until: float, by: list[str], zone: str | None = None, *, caller: Caller
    ) -> list[dict[str, Any]]:
        """What jobs used between two epoch times, `by` user, project, queue, node, month or image.

        `by` also takes day and hour. These and months are of the time `zone`, or of the head's.
        Others' private images are one row.
        A row has its group, `jobs`, and `node_hours`, which is the sum of `running_hours`,
        `building_hours` and `requeued_hours`. The last row is the total. Its `kept_since` is the
        time from which history is complete, or nil if no job was ever dropped.
        """
        images = usage.ImageNames(self._site, caller)
        return await usage.usage(self._db, since, until, by, self.clock.seconds(), zone, images)

    @exposed(Role.USER, public=False)
    async def get_timelines(self, jobids: list[int] | None = None) -> list[JobTimeline]:
        """These jobs with their timelines, or else the latest that ended."""
        return await timelines(self._db, jobids)

    @exposed(Role.COMPONENT, public=False)
    async def check_job(self, spec: Spec) -> JobSummary:
        """The job that add_jobs would make for the spec's `user`. Nothing is stored."""
        user = Caller(str(spec.get("user")), frozenset({Role.USER}))
        return (await self._submissions.check(spec, user)).summary()

    @exposed(Role.COMPONENT, public=False)
    async def extend_run(self, jobid: int, walltime_s: float, user: str | None = None) -> None:
        """Give a running job so much time in all, if its queue allows."""
        await self._jobs.extend(jobid, walltime_s, str(user))

    @exposed(Role.COMPONENT, public=False)
    async def lease_job(self, job: JobSummary, queue: Queue) -> None:
        """Start a queued job on a lease from its queue's provider."""
        await self.store.write(lambda: self._placements.lease(job, queue))

    @exposed(Role.COMPONENT, public=False)
    async def decline_job(self, jobid: int, reason: str) -> None:
        """End a waiting job that asked to run now or not at all."""
        await self.store.write(lambda: self._jobs.decline(jobid, printable(reason)[:500]))

    @exposed(Role.COMPONENT, public=False)
    async def find_active_jobs(self, jobids: list[int]) -> list[int]:
        """Those of these jobs that have nodes."""
        jobs = filter(None, map(self._db.jobs.get, jobids))
        return [job.id for job in jobs if job.state in ACTIVE]

    @exposed(Role.COMPONENT, public=False)
    async def jobs_with_image(self, image: str) -> list[int]:
        """The jobs that have this image and have not ended, with those that are being submitted."""
        await self._validations.wait_for_open()
        return [
            job.id
            for job in self._db.jobs.values()
            if job.image == image or (job.roles and any(one.image == image for one in job.roles))
        ]

    @automatic(period=30)
    async def drive_jobs(self) -> None:
        """Compare each job that has nodes with its process group, and take the next step."""
        self._runs.poke_all()
        self._keepalives.poke()

    @automatic(period=5)
    async def release_runnable_jobs(self) -> None:
        """Release the jobs that were held for an image or a provider which is back."""
        await self._jobs.release_runnable()

    @automatic(period=3600)
    async def prune_history(self) -> None:
        """Forget the jobs that ended longer ago than history is kept."""
        await retention.prune(self._db, self._settings, self.clock.seconds())

    @automatic(period=5)
    async def expire_immediate_jobs(self) -> None:
        """Decline those that the scheduler has neither started nor declined, nor pre-empts for."""
        for job in self._db.immediate[True]:
            is_late = abs(self.clock.seconds() - job.events[-1].time) >= _IMMEDIATE_S
            if is_late and not await self._listing.has_estimate(job.id):
                await self.decline_job(job.id, f"no scheduler started it within {_IMMEDIATE_S}s")
