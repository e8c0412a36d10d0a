"""The system daemon's collaborators, each given those that it works with."""

from cobaltlike.accounting.log import Ledger
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.system.allocation.assignment import Crew
from cobaltlike.system.allocation.backfill_windows import Drains
from cobaltlike.system.allocation.holds import Holds
from cobaltlike.system.allocation.validation import Validator
from cobaltlike.system.drivers import Hardware
from cobaltlike.system.execution.forker_client import ForkerLine
from cobaltlike.system.execution.node_access import Access
from cobaltlike.system.execution.orphans import Orphans
from cobaltlike.system.execution.process_groups import Groups
from cobaltlike.system.execution.reconciler import Runs
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.images.stats import TrackRecord
from cobaltlike.system.leases.reconciler import Leases
from cobaltlike.system.leases.transitions import Tenancy
from cobaltlike.system.nodes.accounting import keep_accounts
from cobaltlike.system.nodes.admin_power import ManualPower
from cobaltlike.system.nodes.bench import Bench
from cobaltlike.system.nodes.callbacks import Callbacks
from cobaltlike.system.nodes.hooks import Hooks
from cobaltlike.system.nodes.inventory import Inventory
from cobaltlike.system.nodes.liveness import Watch
from cobaltlike.system.nodes.outages import Outages
from cobaltlike.system.nodes.power_sync import Audit
from cobaltlike.system.nodes.reconciler import NodeDriver
from cobaltlike.system.nodes.user_actions import Errands
from cobaltlike.system.state import Books
from cobaltlike.timing.clock_jumps import Vigil
from cobaltlike.timing.waiting import Clock


class Parts:
    def __init__(
        self,
        clock: Clock,
        store: Store,
        settings: Settings,
        hardware: Hardware,
        forker: ForkerLine,
        queue_manager: Peer,
    ) -> None:
        own = settings.system
        books = self.books = Books(store)
        self.inventory = Inventory(books, hardware.power, own.pools, clock)
        catalog = ImageCatalog(books, hardware.boot, clock)
        self.validator = Validator(books, catalog, hardware, queue_manager, own.min_walltime_s)
        self.drains = Drains(clock)
        self.holds = Holds(books, self.drains, settings, clock)
        vigil = Vigil(clock)
        record, outages = TrackRecord(books, vigil), Outages(books, hardware.power, own, clock)
        bench = self.bench = Bench(books, hardware, record, catalog, outages, own, clock, vigil)
        self.callbacks = Callbacks(bench)
        self.manual = ManualPower(bench)
        self.audit = Audit(bench)
        self.hooks = Hooks(bench)
        crew = Crew(bench, self.hooks)
        watch = self.watch = Watch(bench, settings.scheduler.locality)
        self.nodes = NodeDriver(bench, watch, self.manual)
        tenancy = Tenancy(bench)
        self.leases = Leases(bench, tenancy, settings)
        self.groups = Groups(books, self.holds, crew, tenancy, clock)
        self.runs = Runs(bench, forker, crew, watch, self.leases, str(settings.run_dir))
        self.access = Access(bench, self.groups, tenancy)
        self.errands = Errands(bench, self.groups, self.validator)
        self.orphans = Orphans(books, self.groups, queue_manager, own.orphan_grace_s, clock)
        self.ledger = Ledger(clock, store, settings, "system-")
        keep_accounts(books, self.ledger, clock)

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
