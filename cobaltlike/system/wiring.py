"""The system daemon's collaborators, each given those that it works with."""

from cobaltlike.accounting.log import AccountingLog
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.system.allocation.assignment import Assignment
from cobaltlike.system.allocation.backfill_windows import BackfillWindows
from cobaltlike.system.allocation.holds import Allocations
from cobaltlike.system.allocation.validation import Validator
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution.forker_client import Forker
from cobaltlike.system.execution.node_access import NodeAccess
from cobaltlike.system.execution.orphans import Orphans
from cobaltlike.system.execution.process_groups import ProcessGroups
from cobaltlike.system.execution.reconciler import GroupReconciler
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.leases.reconciler import LeaseReconciler
from cobaltlike.system.leases.transitions import LeaseTransitions
from cobaltlike.system.nodes.accounting import keep_accounts
from cobaltlike.system.nodes.admin_power import AdminPower
from cobaltlike.system.nodes.bench import Bench
from cobaltlike.system.nodes.callbacks import Callbacks
from cobaltlike.system.nodes.hooks import Hooks
from cobaltlike.system.nodes.inventory import Inventory
from cobaltlike.system.nodes.liveness import Liveness
from cobaltlike.system.nodes.outages import Outages
from cobaltlike.system.nodes.power_sync import PowerSync
from cobaltlike.system.nodes.reconciler import NodeReconciler
from cobaltlike.system.nodes.user_actions import UserActions
from cobaltlike.system.state import SystemState
from cobaltlike.timing.clock_jumps import ClockJumpDetector
from cobaltlike.timing.waiting import Clock


class Wiring:
    def __init__(
        self,
        clock: Clock,
        store: Store,
        settings: Settings,
        drivers: Drivers,
        forker: Forker,
        queue_manager: Peer,
    ) -> None:
        own = settings.system
        db = self.db = SystemState(store)
        self.inventory = Inventory(db, drivers.power, own.pools, clock)
        catalog = ImageCatalog(db, drivers.boot, clock)
        self.validator = Validator(db, catalog, drivers, queue_manager, own.min_walltime_s)
        self.drains = BackfillWindows(clock)
        self.holds = Allocations(db, self.drains, settings, clock)
        jumps = ClockJumpDetector(clock)
        record, outages = ImageStats(db, jumps), Outages(db, drivers.power, own, clock)
        bench = self.bench = Bench(db, drivers, record, catalog, outages, own, clock, jumps)
        self.callbacks = Callbacks(bench)
        self.manual = AdminPower(bench)
        self.audit = PowerSync(bench)
        self.hooks = Hooks(bench)
        assignment = Assignment(bench, self.hooks)
        watch = self.watch = Liveness(bench, settings.scheduler.locality)
        self.nodes = NodeReconciler(bench, watch, self.manual)
        tenancy = LeaseTransitions(bench)
        self.leases = LeaseReconciler(bench, tenancy, settings)
        self.groups = ProcessGroups(db, self.holds, assignment, tenancy, clock)
        self.runs = GroupReconciler(
            bench, forker, assignment, watch, self.leases, str(settings.run_dir)
        )
        self.access = NodeAccess(bench, self.groups, tenancy)
        self.errands = UserActions(bench, self.groups, self.validator)
        self.orphans = Orphans(db, self.groups, queue_manager, own.orphan_grace_s, clock)
        self.accounting_log = AccountingLog(clock, store, settings, "system-")
        keep_accounts(db, self.accounting_log, clock)

    def stop(self) -> None:
        for each in (
            self.nodes.reconciler,
            self.hooks.reconciler,
            self.runs.driver,
            self.runs.tidier,
            self.leases.driver,
            self.leases.sweeper,
        ):
            each.stop()
