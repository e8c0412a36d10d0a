"""Makes the system daemon's parts, and hands each the others that it needs."""

from functools import partial

from cobaltlike.accounting.log import AccountingLog
from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.model.nodes import Node
from cobaltlike.system.access.guests import Guests
from cobaltlike.system.access.node_access import NodeAccess
from cobaltlike.system.access.user_keys import UserKeyRing
from cobaltlike.system.agents.boot_entry import AgentEntry
from cobaltlike.system.agents.inspections import Inspections
from cobaltlike.system.agents.progress import AgentProgress
from cobaltlike.system.agents.reports import Agents
from cobaltlike.system.agents.tasks import AgentTasks
from cobaltlike.system.allocation.assignment import Assignment
from cobaltlike.system.allocation.backfill_windows import BackfillWindows
from cobaltlike.system.allocation.failure_analysis import FailureAnalysis
from cobaltlike.system.allocation.job_location import JobLocator
from cobaltlike.system.allocation.pending import PendingAllocations
from cobaltlike.system.allocation.rack_hosts import RackHosts
from cobaltlike.system.allocation.validation import Validator
from cobaltlike.system.deploy.console_excerpts import ConsoleExcerpts
from cobaltlike.system.deploy.deployer import Deployer
from cobaltlike.system.deploy.predeploy import Predeploy
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution.forker_client import ForkerApi
from cobaltlike.system.execution.host_source import HostSources
from cobaltlike.system.execution.job_logs import JobLogs
from cobaltlike.system.execution.orphans import Orphans
from cobaltlike.system.execution.process_groups import ProcessGroups
from cobaltlike.system.execution.reconciler import GroupReconciler
from cobaltlike.system.healing.liveness import Liveness
from cobaltlike.system.healing.outages import Outages
from cobaltlike.system.healing.power_sync import PowerSync
from cobaltlike.system.healing.quarantine import Quarantines
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.images.managed import ManagedImages
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.leases.leased_hosts import LeasedHosts
from cobaltlike.system.leases.reconciler import LeaseReconciler
from cobaltlike.system.leases.transitions import LeaseTransitions
from cobaltlike.system.networks.attachments import Attachments
from cobaltlike.system.networks.ports import NodePorts
from cobaltlike.system.networks.reconciler import SwitchReconciler
from cobaltlike.system.nodes.accounting import keep_accounts
from cobaltlike.system.nodes.admin_power import AdminPower
from cobaltlike.system.nodes.cleanup import Cleanup
from cobaltlike.system.nodes.dhcp_hosts import DhcpHosts
from cobaltlike.system.nodes.hooks import Hooks
from cobaltlike.system.nodes.inventory import Inventory
from cobaltlike.system.nodes.old_macs import OldMacs
from cobaltlike.system.nodes.reconciler import NodeReconciler
from cobaltlike.system.nodes.removal import Removals
from cobaltlike.system.nodes.user_actions import UserActions
from cobaltlike.system.staging.steps import Staging
from cobaltlike.system.standby.demand import StandbyDemand
from cobaltlike.system.standby.reconciler import StandbyReconciler
from cobaltlike.system.standby.watch import StandbyWatch
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock


class Wiring:
    """All parts of the system daemon, for its API to call."""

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
        self.managed = ManagedImages(image_store if settings.system.agent else None, clock)
        self.agent_entry = AgentEntry(drivers.boot, settings.system, pin)
        self.db = SystemState(store)
        self.deadlines = Deadlines(clock)
        self.updates = Updates(self.db, clock)
        self.job_logs = JobLogs(forker)
        self._consoles = ConsoleExcerpts(self.db, console, self.job_logs)
        self._old_macs = OldMacs(store, self.db, drivers.boot, clock)
        self._wire_nodes(settings, drivers, clock)
        self._wire_allocation(settings, drivers, queue_manager, clock)
        self._wire_execution(settings, drivers, forker, queue_manager, clock)
        directory = Directory(clock, store.another_worker)
        self.guests = Guests(self.db, self.groups, directory, clock)
        self.user_keys = UserKeyRing(self.db, directory)
        self.accounting_log = AccountingLog(clock, store, settings, "system-")
        keep_accounts(self.db, self.accounting_log, clock)

    def stop(self) -> None:
        for each in (
            self.nodes,
            self.hooks,
            self.runs,
            self.leases,
            self.standby,
            self.switches,
            self._dhcp_hosts,
            self._old_macs,
        ):
            each.reconciler.stop()
        self.runs.tidier.stop()
        self.leases.sweeper.stop()

    def _wire_nodes(self, settings: Settings, drivers: Drivers, clock: Clock) -> None:
        db, updates, deadlines, own = self.db, self.updates, self.deadlines, settings.system
        ports = NodePorts(drivers.switches)
        self.inventory = Inventory(db, drivers.power, drivers.boot.loaders, ports, own, clock)
        self.switches = SwitchReconciler(db, drivers.switches, own.networks, clock)
        self._dhcp_hosts = DhcpHosts(db, drivers.boot, settings, clock)
        self.catalog = ImageCatalog(db, drivers.boot, self.managed, own, clock)
        stats = self.image_stats = ImageStats(db, deadlines)
        outages = self.outages = Outages(db, drivers.power, clock)
        quarantines = Quarantines(db, updates, self.catalog, stats, outages, own, deadlines, clock)
        self.quarantines = quarantines
        consoles, locality = self._consoles, settings.scheduler.locality
        demand = self.demand = StandbyDemand(db, own, clock)
        standby_watch = StandbyWatch(db, updates, quarantines, own, deadlines, clock)
        self.standby = StandbyReconciler(db, demand, self.managed, stats, own, deadlines, clock)
        self.deployer = Deployer(
            db, updates, drivers, stats, outages, demand, consoles, own, deadlines, clock
        )
        self.liveness = Liveness(
            db, updates, drivers, quarantines, consoles, own, locality, deadlines, clock
        )
        self.inspections = Inspections(db, updates, self.inventory.with_learnt_ports, own, clock)
        self.agent_progress = AgentProgress(db, updates, self.deployer, own, deadlines, clock)
        self.agents = Agents(
            db=db,
            updates=updates,
            drivers=drivers,
            deployer=self.deployer,
            tasks=AgentTasks(db, self.managed, self.agent_entry, own),
            progress=self.agent_progress,
            inspections=self.inspections,
            liveness=self.liveness,
            standby_watch=standby_watch,
            outages=outages,
            settings=own,
            clock=clock,
        )
        self.removals = Removals(db, clock)
        self.admin_power = AdminPower(db, drivers.power, clock)
        self.power_sync = PowerSync(db, updates, drivers, own.audit_interval_s, clock)
        self.hooks = Hooks(db, drivers.scripts, own.hooks, clock)
        self.nodes = NodeReconciler(
            db=db,
            updates=updates,
            deployer=self.deployer,
            agent_progress=self.agent_progress,
            inspections=self.inspections,
            predeploy=Predeploy(
                updates, self.catalog, self.managed, stats, quarantines, own, clock
            ),
            liveness=self.liveness,
            standby_watch=standby_watch,
            cleanup=Cleanup(
                updates, drivers, stats, outages, demand, quarantines, own, deadlines, clock
            ),
            quarantines=quarantines,
            admin_power=self.admin_power,
            settings=own,
            deadlines=deadlines,
            clock=clock,
        )

    def _wire_allocation(
        self, settings: Settings, drivers: Drivers, queue_manager: Peer, clock: Clock
    ) -> None:
        db, own = self.db, settings.system
        self.validator = Validator(
            db, self.catalog, drivers, queue_manager, own.min_walltime_s, own.agent is not None
        )
        self.pending = PendingAllocations(db, own.hold_time_s, self.deadlines, clock)
        self.backfill_windows = BackfillWindows(clock)
        self.job_locator = JobLocator(db, self.pending, self.backfill_windows, settings, clock)
        attachments = Attachments(db, own.networks)
        assignment = Assignment(
            db, self.image_stats, self.hooks, self.demand, attachments, own, clock
        )
        analyser = partial(
            FailureAnalysis, db, assignment, self.image_stats, self.outages, self.quarantines, own
        )
        self._rack = RackHosts(
            db=db,
            updates=self.updates,
            drivers=drivers,
            catalog=self.catalog,
            managed=self.managed,
            pending=self.pending,
            assignment=assignment,
            liveness=self.liveness,
            quarantines=self.quarantines,
            analyser=analyser,
            settings=own,
            deadlines=self.deadlines,
            clock=clock,
        )

    def _wire_execution(
        self,
        settings: Settings,
        drivers: Drivers,
        forker: ForkerApi,
        queue_manager: Peer,
        clock: Clock,
    ) -> None:
        db, deadlines, own, providers = self.db, self.deadlines, settings.system, drivers.providers
        transitions = LeaseTransitions(db, providers, deadlines, clock)
        self.leases = LeaseReconciler(db, providers, transitions, settings, deadlines, clock)
        leased = LeasedHosts(providers, transitions, self.leases, deadlines)
        sources = HostSources(self._rack, leased)
        self.groups = ProcessGroups(db, sources, own.kill_grace_s, own.staging_timeout_s, clock)
        logs = self.job_logs
        self.runs = GroupReconciler(
            db=db,
            updates=self.updates,
            sources=sources,
            forker=forker,
            staging=Staging(self.updates, sources, drivers, forker, logs, deadlines, clock),
            logs=logs,
            run_dir=str(settings.run_dir),
            launch_timeout_s=own.launch_timeout_s,
            deadlines=deadlines,
            clock=clock,
        )
        self.access = NodeAccess(self.groups, sources, drivers, clock)
        self.user_actions = UserActions(db, self.groups, self.catalog, drivers, own, clock)
        self.orphans = Orphans(db, self.groups, queue_manager, own.orphan_grace_s, clock)
        db.nodes.watch(self._node_changed)

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        for number in self._rack.groups_waiting_for(new) if new else ():
            self.runs.reconciler.poke(number)
