"""The daemons' settings, and their defaults."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Struct, field

from cobaltlike.config.console import ConsoleSettings
from cobaltlike.config.head import CallLimits, ForkerSettings
from cobaltlike.config.imaging import (
    ALL_NODES,
    AgentSettings,
    DiskHint,
    Erase,
    ImageStoreSettings,
    Netboot,
    NodeShare,
    StartBy,
    node_share,
)
from cobaltlike.config.mail import MailSettings
from cobaltlike.config.network import Network
from cobaltlike.config.private_networks import NetworkSettings
from cobaltlike.config.reader import Duration, Section, SettingsError, parse, read_text
from cobaltlike.config.reservations import UserReservations
from cobaltlike.config.values import Count, Ip, Name, Period, Port
from cobaltlike.host.sockets import DEFAULT_FOLDER
from cobaltlike.model.nodes import Node
from cobaltlike.parsing import fields
from cobaltlike.parsing.addresses import is_loopback
from cobaltlike.parsing.durations import parse_duration
from cobaltlike.parsing.urls import LOCATOR, url_of

DEFAULT_FILE = Path("/etc/cobaltlike/cobaltlike.yaml")


def _retention(text: str) -> float:
    if 0 < (seconds := parse_duration(text)) < 86400:  # A bare 90 was surely meant as days.
        raise ValueError("this must be a day or more, such as 90d, or 0 to keep everything")
    return seconds


def _protected(text: str) -> int:
    if (jobs := fields.positive(text)) > 500:
        raise ValueError("this must be from 1 to 500")
    return jobs


def _weight(text: str) -> float:
    if not 0 <= (weight := fields.number(text)) <= 100:
        raise ValueError("this must be from 0 to 100")
    return weight


Program = tuple[str, ...]  # Its path, and any arguments.


class Rebuild(StrEnum):
    """When a node's disk is written anew."""

    ALWAYS = "always"
    USER_CHANGE = "user-change"
    IMAGE_CHANGE = "image-change"
    NEVER = "never"

    def applies(self, node: Node, image: str, user: str | None) -> bool:
        if self is Rebuild.NEVER or node.image != image or node.stale:
            return self is not Rebuild.NEVER
        if node.unused:
            return False
        return self is Rebuild.ALWAYS or (self is Rebuild.USER_CHANGE and node.last_user != user)


class Policy(StrEnum):
    """The order among jobs of one score, and who may pass whom."""

    FCFS = "fcfs"
    EASY = "easy"
    EASY_SJBF = "easy-sjbf"
    DEFAULT = "default"


class Pool(Struct, frozen=True):
    """The settings shared by the nodes whose `pool` attribute names this pool."""

    rebuild: Rebuild = Rebuild.ALWAYS
    idle_time_s: Duration = 600
    build_timeout_s: Period = 1800
    boot_timeout_s: Period = 600
    probe_interval_s: Period = 2
    probe: Section | None = None
    launch: Section | None = None
    prologue: Program = ()
    epilogue: Program = ()
    attempts: Count = 2
    test_image: Name = "default"
    retest_after_s: Period = 1800
    lost_after_s: Duration = 600
    start_by: StartBy = StartBy.KEXEC
    erase: Erase = Erase.DISCARD
    disk: DiskHint | None = None
    keep_disks: tuple[DiskHint, ...] = ()
    standby: Annotated[NodeShare, node_share] = ALL_NODES
    standby_time_s: Duration = 12 * 3600
    give_root: bool = True
    allow_kernel_options: bool = True


class Callback(Struct, frozen=True):
    """Where building nodes call node_done_building."""

    address: Ip = "127.0.0.1"
    port: Port = 8260


class HookSettings(Struct, frozen=True):
    """The site's programs that run when nodes are allocated and released."""

    allocate: Program = ()
    release: Program = ()


class SystemSettings(Struct, frozen=True):
    """The `system` section of the settings."""

    min_walltime_s: Duration = 900
    hold_time_s: Period = 300
    kill_grace_s: Duration = 60
    launch_timeout_s: Period = 600
    orphan_grace_s: Duration = 300
    script_timeout_s: Period = 300
    staging_timeout_s: Period = 600
    audit_interval_s: Duration = 300
    callback: Callback = Callback()
    agent: AgentSettings | None = None
    netboot: Netboot | None = None
    networks: NetworkSettings = NetworkSettings()
    boot: tuple[Section, ...] = ()
    hooks: HookSettings = HookSettings()
    power: dict[str, Section] = {}
    pools: dict[str, Pool] = {}
    providers: dict[str, Section] = {}

    def pool(self, name: str) -> Pool:
        """A pool's settings. For an unknown name they are the default's, which only estimates use.

        The system daemon acts on no such pool, since `require_pools` keeps it from starting.
        """
        return self.pools.get(name) or self.pools.get("default") or Pool()


class QueueManagerSettings(Struct, frozen=True):
    """The queue manager's section of the settings."""

    default_walltime_s: Period = 3600
    max_requeues: int = 3
    require_project: bool = False
    preempt_grace_s: Duration = 60
    keep_history_s: Annotated[float, _retention] = 0


class AccountingSettings(Struct, frozen=True):
    """The `accounting` section of the settings."""

    folder: Path | None = None
    resource_name: Name = "NOTSET"


class SchedulerSettings(Struct, frozen=True):
    """The `scheduler` section of the settings."""

    policy: Policy = Policy.DEFAULT
    protected_jobs: Annotated[int, _protected] | None = None
    fair_share: Annotated[float, _weight] = 1
    half_life_s: Period = 7 * 86400
    locality: tuple[str, ...] = ("switch", "rack")
    user_reservations: UserReservations = UserReservations()


class DashboardSettings(Struct, frozen=True):
    """The `dashboard` section of the settings."""

    listen: Ip = "127.0.0.1"
    port: Port = 8270

    @property
    def is_local(self) -> bool:
        return is_loopback(self.listen)

    def url(self, network: Network | None) -> str:
        if self.is_local or network is None:
            return f"{url_of(self.listen, self.port).replace('https', 'http', 1)}/"
        return f"{url_of(network.endpoint(LOCATOR).host, self.port)}/"


class Settings(Struct, frozen=True):
    """The whole settings file."""

    run_dir: Path = Path(DEFAULT_FOLDER)
    state_dir: Path = Path("/var/lib/cobaltlike")
    account: str | None = None
    admins: tuple[str, ...] = ()
    log_level: Literal["error", "warn", "info", "debug"] = "info"
    system: SystemSettings = field(default_factory=SystemSettings)
    queue_manager: QueueManagerSettings = QueueManagerSettings()
    scheduler: SchedulerSettings = SchedulerSettings()
    image_store: ImageStoreSettings = ImageStoreSettings()
    console: ConsoleSettings = field(default_factory=ConsoleSettings)
    accounting: AccountingSettings = AccountingSettings()
    mail: MailSettings = MailSettings()
    forker: ForkerSettings = ForkerSettings()
    calls: CallLimits = CallLimits()
    network: Network | None = None
    dashboard: DashboardSettings | None = DashboardSettings()

    @property
    def dhcp_hosts_file(self) -> Path:
        return self.state_dir / "dhcp-hosts"

    def required_dashboard(self) -> DashboardSettings:
        if self.dashboard is None:
            raise SettingsError("the settings switch the dashboard off: 'dashboard' is empty")
        if not (self.dashboard.is_local or self.network):
            problem = "dashboard.listen is not on loopback, so it needs TLS and tokens"
            raise SettingsError(f"{problem}; 'cobaltlike init' sets them up")
        return self.dashboard


def parse_settings(text: str, file: Path) -> Settings:
    try:
        return parse(text, file).read(Settings)
    except RecursionError:
        raise SettingsError(f"{file}: an alias refers to itself") from None


def load_settings(file: Path) -> Settings:
    return parse_settings(read_text(file), file)
