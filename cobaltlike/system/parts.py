"""The system daemon's collaborators, each given those that it works with."""

from cobaltlike.component.ledger import Ledger
from cobaltlike.component.peer import Peer
from cobaltlike.component.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.core.vigil import Vigil
from cobaltlike.core.waiting import Clock
from cobaltlike.system.access import Access
from cobaltlike.system.accounting import keep_accounts
from cobaltlike.system.audit import Audit
from cobaltlike.system.bench import Bench
from cobaltlike.system.books import Books
from cobaltlike.system.callbacks import Callbacks
from cobaltlike.system.catalog import ImageCatalog
from cobaltlike.system.crew import Crew
from cobaltlike.system.drains import Drains
from cobaltlike.system.errands import Errands
from cobaltlike.system.forker_link import ForkerLine
from cobaltlike.system.groups import Groups
from cobaltlike.system.hardware import Hardware
from cobaltlike.system.holds import Holds
from cobaltlike.system.hooks import Hooks
from cobaltlike.system.inventory import Inventory
from cobaltlike.system.leases import Leases
from cobaltlike.system.manual_power import ManualPower
from cobaltlike.system.node_driver import NodeDriver
from cobaltlike.system.orphans import Orphans
from cobaltlike.system.outages import Outages
from cobaltlike.system.runs import Runs
from cobaltlike.system.tenancy import Tenancy
from cobaltlike.system.track_record import TrackRecord
from cobaltlike.system.validation import Validator
from cobaltlike.system.watch import Watch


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
