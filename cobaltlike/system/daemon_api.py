"""The system daemon's typed calls for our other daemons, and its periodic methods."""

import signal
from collections.abc import Iterator
from contextlib import suppress

from cobaltlike.agent.protocol import Report, Task
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.base import Component
from cobaltlike.component.log import log
from cobaltlike.component.private_images import PrivateImages
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.rpc.decorators import automatic, exposed
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.drivers.boot import BootError
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.demand import QueueDemand
from cobaltlike.model.health import FORKER_TIMEOUT_S, Outage
from cobaltlike.model.jobs import Placement
from cobaltlike.model.leases import Lease
from cobaltlike.model.nodes import Node
from cobaltlike.model.process_groups import Cause, GroupSummary
from cobaltlike.model.requests import CheckedRequest, ResourceRequest, RunReply, RunRequest
from cobaltlike.model.reservations import Booking
from cobaltlike.parsing.hostlists import fold
from cobaltlike.system.deploy.counts import count_deploys
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution.forker_client import ForkerApi
from cobaltlike.system.leases.reconciler import SWEEP_S
from cobaltlike.system.nodes.bookings import BookedNodes
from cobaltlike.system.nodes.history import NodeHistories
from cobaltlike.system.state import ProcessGroup
from cobaltlike.system.wiring import Wiring
from cobaltlike.timing.waiting import Clock, within


class SystemCore(Component):
    """What runs jobs. `System` adds the public methods, which are adapters over the same parts."""

    def __init__(
        self,
        clock: Clock,
        store: Store,
        settings: Settings,
        drivers: Drivers,
        forker: ForkerApi,
        queue_manager: Peer,
        image_store: Peer,
        console: Peer,
        pin: str,
    ) -> None:
        super().__init__(clock, store)
        self._parts = Wiring(
            clock, store, settings, drivers, forker, queue_manager, image_store, console, pin
        )
        self._forker = forker
        self._default_walltime_s = settings.queue_manager.default_walltime_s
        db = self._parts.db
        self._booked = BookedNodes(db, clock)
        self._histories = NodeHistories(store, db, clock)
        self.parts = (self._booked, self._histories)
        count_deploys(db, self.counts, clock)
        if settings.system.agent:
            self.private_images = PrivateImages(
                clock, image_store, db.fingerprints, self._images_of
            )
        self.feed.publish(db.nodes, Node.summary)
        self.feed.publish(db.images)
        self.feed.publish(db.inspections)
        self.feed.publish(self._parts.catalog.entries)
        self.feed.publish(db.leases, Lease.summary)
        self.feed.publish(db.groups, ProcessGroup.summary)

    def _images_of(self, user: str) -> Iterator[str]:
        yield from self._parts.managed.owned_by(user)
        for group in self._parts.db.groups.values():
            if group.user == user and group.digest:
                yield from group.images

    def start(self) -> None:
        self.keep_running(self._forker.stay_connected(self._parts.runs.task_ended))
        self.keep_running(self._parts.accounting_log.keep_writing())
        super().start()

    def stop(self) -> None:
        self._parts.stop()
        super().stop()

    def outages(self) -> list[Outage]:
        parts = self._parts
        of_head = parts.catalog.outage or parts.nodes.outage(), parts.runs.outage()
        of_store = parts.managed.outage or next(parts.agent_progress.outages(), None)
        return [
            *filter(None, [*of_head, of_store]),
            *parts.outages.report(),
            *parts.liveness.outages(),
            *parts.switches.outages(),
        ]

    @exposed(Role.USER, public=False)
    async def check_forker(self) -> bool:
        """Whether the forker answers, for those who cannot reach its socket."""
        try:
            await within(self.clock, FORKER_TIMEOUT_S, self._forker.ask("names"))
        except (Unavailable, TimeoutError):
            return False
        return True

    # For the scheduler

    @exposed(Role.COMPONENT, public=False)
    async def allocate_nodes(self, placements: list[Placement]) -> list[int]:
        """Allocate the nodes that the scheduler chose. Returns the jobs that they still suit."""
        return await self.store.write(lambda: self._parts.pending.allocate_placements(placements))

    @exposed(Role.COMPONENT, public=False)
    async def release_allocations(self, jobids: list[str]) -> None:
        """Release the nodes that are allocated to these jobs, unless a process group has them."""
        await self.store.write(lambda: self._parts.pending.release_jobs(jobids))

    @exposed(Role.COMPONENT, public=False)
    async def set_bookings(self, bookings: dict[str, Booking | None]) -> None:
        """Note each node's next reservation, for which it is predeployed and is no spare."""

        def book() -> None:
            self._parts.inventory.book(bookings)
            self._booked.mark()

        await self.store.write(book)

    @exposed(Role.COMPONENT, public=False)
    async def set_protected_starts(self, starts: dict[str, float]) -> None:
        """Note for a minute when waiting jobs need these idle nodes, for get_backfill_windows."""
        self._parts.backfill_windows.note(starts, among=self._parts.db.nodes)

    @exposed(Role.COMPONENT, public=False)
    async def set_queue_demand(self, demand: QueueDemand) -> None:
        """Note for a minute which managed images the waiting jobs want, and on which nodes."""
        self._parts.standby.take_queue(demand)

    @exposed(Role.COMPONENT, public=False)
    async def list_images(self) -> list[str]:
        """Every name by which an image of either kind can be asked for."""
        managed = await self._parts.managed.all()
        names = {name for image in managed for name in (image.name, image.label)}
        return [*await self._parts.catalog.names(), *sorted(names)]

    @exposed(Role.COMPONENT, public=False, audited=False)
    async def hidden_images(self, viewer: str | None, names: list[str]) -> list[str]:
        """As the image store's. While that is away, the entry images are still not hidden."""
        private = self.private_images
        return sorted(await private.hidden_from(viewer, names)) if private else []

    # For the image store and the agents

    @exposed(Role.COMPONENT, public=False)
    async def get_entry_images(self) -> list[str]:
        """The names of the entry images."""
        return await self._parts.catalog.names()

    @exposed(Role.COMPONENT, public=False, audited=False)
    async def may_download(self, token: str, digest: str, address: str) -> bool:
        """Whether the agent with this token, at this address, is to write this image now."""
        return await self._parts.agents.may_download(token, digest, address)

    @exposed(Role.NODE, public=False)
    async def poll_agent_task(self, report: Report, *, caller: Caller) -> Task | None:
        """Take an agent's report, and give it its task. agent/protocol.py has the rules."""
        return await self._parts.agents.poll(report, caller.name)

    # For the console daemon

    @exposed(Role.COMPONENT, public=False)
    async def report_panic(self, node: str, time: float) -> None:
        """End the wait for a node whose console showed a kernel panic at this time."""
        await self._parts.deployer.take_panic(node, time)

    # For the queue-manager

    @exposed(Role.COMPONENT, public=False)
    async def check_requests(self, requests: list[ResourceRequest]) -> list[CheckedRequest]:
        """Each job's node count and exact image. A fault if one of them could never run."""
        return await self._parts.validator.check(requests)

    @exposed(Role.COMPONENT, public=False)
    async def allocate_named_nodes(self, jobid: int, names: list[str], for_s: float) -> bool:
        """Allocate the nodes that an admin or another scheduler chose. False if one is taken."""
        allocate, until = self._parts.pending.allocate_until, self.clock.seconds() + for_s
        return await self.store.write(lambda: allocate(names, until, str(jobid)))

    @exposed(Role.COMPONENT, public=False)
    async def start_run(self, request: RunRequest) -> RunReply:
        """Get a run's hosts ready, and then start its script. A repeated call adds nothing."""
        return await self._parts.groups.start(request)

    @exposed(Role.COMPONENT, public=False)
    async def find_run(self, key: str) -> GroupSummary | None:
        """How the run with this key stands or ended, even if it is reaped."""
        group = self._parts.groups.find(key)
        return group.summary() if group else None

    @exposed(Role.COMPONENT, public=False)
    async def set_run_walltime(self, key: str, walltime_s: float) -> None:
        """Give the run with this key so much time in all."""
        await self._parts.runs.extend(self._parts.groups.with_key(key), walltime_s)

    @exposed(Role.COMPONENT, public=False)
    async def stop_run(self, key: str, force: bool, reason: str) -> None:
        """End the run with this key, by SIGTERM or with `force` by SIGKILL."""
        groups, number = self._parts.groups, signal.SIGKILL if force else signal.SIGTERM
        await self.store.write(lambda: groups.signal(groups.with_key(key), number, reason))

    @exposed(Role.COMPONENT, public=False)
    async def evict_run(
        self, key: str, force: bool, reason: str, cause: Cause, grace_s: float | None = None
    ) -> None:
        """As stop_run, for a job that is pre-empted or requeued. `grace_s` replaces the site's."""
        await self.store.write(lambda: self._parts.groups.evict(key, force, reason, cause, grace_s))

    @exposed(Role.COMPONENT, public=False)
    async def reap_run(self, key: str, is_requeued: bool = False) -> None:
        """Take back the hosts of the run with this key, if it has ended."""
        groups = self._parts.groups
        for group in await self.store.write(lambda: groups.reap(groups.with_key(key))):
            if is_requeued:
                await self._parts.job_logs.add(group, "the job is requeued, and will start anew")
            else:
                await self._parts.job_logs.add_ending(group)

    @exposed(Role.COMPONENT, public=False)
    async def log_deletion(
        self, user: str, uid: int | None, path: str, umask: int, reason: str = ""
    ) -> None:
        """Say in this log file that its job was deleted while it waited."""
        await self._parts.job_logs.add_deletion(user, uid, path, umask, reason)

    # Periodic methods

    @automatic(period=30)
    async def drive_builds(self) -> None:
        """Take up builds, releases, tests and hooks, and hold each node to its deadline."""
        self._parts.nodes.poke_all()
        self._parts.standby.poke_all()
        self._parts.hooks.poke()
        self._parts.switches.poke_all()

    @automatic(period=30)
    async def drive_leases(self) -> None:
        """Take up each lease that is not over."""
        self._parts.leases.poke_all()

    @automatic(period=SWEEP_S)
    async def release_orphaned_leases(self) -> None:
        """Ask each allocator what it holds for us, and give back what no lease accounts for."""
        self._parts.leases.sweep_all()

    @automatic(period=30)
    async def confirm_outages(self) -> None:
        """Test a healthy node in each long outage, which may be no more than a few dead nodes."""
        if self._parts.outages.report():
            await self.store.write(self._parts.quarantines.call_witnesses)

    @automatic(period=5)
    async def watch_boot_folder(self) -> None:
        """While the boot folder is away, look whether it is back."""
        if self._parts.catalog.outage:
            await self._parts.catalog.names()

    @automatic(period=5)
    async def watch_image_store(self) -> None:
        """While the image store is away, look whether it is back."""
        if self._parts.managed.outage:
            with suppress(Unavailable):
                await self._parts.managed.all()

    @automatic(period=3600)
    async def forget_removed_images(self) -> None:
        """Drop the statistics of managed images that are gone."""
        stats = self._parts.image_stats
        if tried := stats.managed_images():
            with suppress(Unavailable):
                gone = tried - {image.label for image in await self._parts.managed.all()}
                await self.store.write(lambda: stats.forget(gone))

    @automatic(period=3600)
    async def follow_settings(self) -> None:
        """Note which images each node can start."""
        await self.store.write(self._parts.inventory.follow_settings)

    @automatic(period=60)
    async def notice_changed_images(self) -> None:
        """Look at every image, and keep the agent's boot entry current."""
        await self._parts.catalog.names()
        if not self._parts.catalog.outage:  # A file in its empty mount point would hide that.
            try:
                await self._parts.agent_entry.install()
            except BootError as error:
                raise Fault(str(error)) from None

    @automatic(period=1)
    async def audit_hardware(self) -> None:
        """Every `audit_interval`, compare real power and links with the database."""
        await self._parts.power_sync.run_if_due()

    @automatic(period=30)
    async def drive_process_groups(self) -> None:
        """Take up each group, learn whether its script has ended, and hold it to its walltime."""
        self._parts.runs.poke_all()
        with suppress(Unavailable):
            await self._parts.runs.clear_spool()

    @automatic(period=1)
    async def notice_clock_jumps(self) -> None:
        """Begin every wait again when the clock has been set."""
        if self._parts.deadlines.have_moved():
            log.warn("the clock has jumped, so builds, leases and graces get their time anew")
            self._parts.nodes.poke_all()
            self._parts.runs.poke_all()

    @automatic(period=1)
    async def expire_holds(self) -> None:
        """Free nodes that were placed for a job that never came."""
        pending = self._parts.pending
        if expired := pending.expired():
            await self.store.write(lambda: pending.release(pending.expired()))
            log.info("the allocation of {nodes} ran out", nodes=fold(node.name for node in expired))

    @automatic(period=3600)
    async def prune_reaped(self) -> None:
        """Forget all but the latest of the process groups that were reaped."""
        await self._parts.db.prune_reaped()

    @automatic(period=5)
    async def collect_orphans(self) -> None:
        """End the groups whose job is gone."""
        with suppress(Unavailable):
            await self._parts.orphans.collect()
